//! Sends spans to an OTLP receiver, as the standard `OTEL_*` variables direct.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{ExporterBuildError, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::resource::{EnvResourceDetector, TelemetryResourceDetector};
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, SpanData, SpanExporter};
use tonic::transport::{Certificate, ClientTlsConfig};
use tracing::{info, warn};

/// A receiver that is down must not hold up the exit for long.
const FLUSH_LIMIT: Duration = Duration::from_secs(2);

/// Empty while tracing is off.
pub(crate) static TRACER: OnceLock<SdkTracer> = OnceLock::new();

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("OTEL_TRACES_EXPORTER is {0:?}; it must be otlp or none")]
    Exporter(String),
    #[error("the OTLP protocol {0:?} is not supported, only grpc (usually on port 4317)")]
    Protocol(String),
    #[error("cannot read the OTLP receiver's certificate {0}: {1}")]
    Certificate(String, std::io::Error),
    #[error(transparent)]
    Settings(#[from] ExporterBuildError),
}

/// Sends what is left when dropped, which must be while the runtime that it was started in still runs.
pub struct Exporter(SdkTracerProvider);

impl Exporter {
    /// `None` unless the variables name an exporter or an endpoint. `service` is the default name.
    pub fn start(service: &'static str) -> Result<Option<Self>, ExportError> {
        if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Ok(None);
        }
        match variable("OTEL_TRACES_EXPORTER").map(|name| name.to_lowercase()).as_deref() {
            Some("otlp") => {}
            None if otlp_setting("ENDPOINT").is_some() => {}
            None | Some("none") => return Ok(None),
            Some(other) => return Err(ExportError::Exporter(other.into())),
        }
        if let Some(other) = otlp_setting("PROTOCOL").filter(|name| !name.eq_ignore_ascii_case("grpc")) {
            return Err(ExportError::Protocol(other));
        }
        let otlp =
            opentelemetry_otlp::SpanExporter::builder().with_tonic().with_tls_config(tls()?).build()?;
        let exporter = Reporting { otlp, is_failing: AtomicBool::new(false) };
        let provider = SdkTracerProvider::builder().with_resource(resource(service));
        let provider = provider.with_batch_exporter(exporter).build();
        TRACER.get_or_init(|| provider.tracer("reprise"));
        Ok(Some(Self(provider)))
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        let _late = self.0.shutdown_with_timeout(FLUSH_LIMIT);
    }
}

/// Later sources win.
fn resource(service: &'static str) -> Resource {
    Resource::builder_empty()
        .with_service_name(service)
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_detectors(&[Box::new(TelemetryResourceDetector), Box::new(EnvResourceDetector::new())])
        .with_attributes(variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
        .build()
}

/// For an `https` endpoint.
fn tls() -> Result<ClientTlsConfig, ExportError> {
    let Some(path) = otlp_setting("CERTIFICATE") else {
        let mut system = rustls::RootCertStore::empty();
        system.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        return Ok(ClientTlsConfig::new().trust_anchors(system.roots));
    };
    let authority = std::fs::read(&path).map_err(|cause| ExportError::Certificate(path, cause))?;
    Ok(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)))
}

fn otlp_setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// The standard reads an empty variable as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Logs when spans begin to be lost, and when that ends.
#[derive(Debug)]
struct Reporting {
    otlp: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for Reporting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.otlp.export(batch).await;
        match (&outcome, self.is_failing.swap(outcome.is_err(), Relaxed)) {
            (Err(error), false) => warn!(%error, "cannot export traces; serving goes on"),
            (Ok(()), true) => info!("exporting traces again"),
            _ => {}
        }
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
