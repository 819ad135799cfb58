//! An OTLP receiver, built on OpenTelemetry's own definitions.

use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value as AnyValue;
use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Server, ServerTlsConfig};
use tonic::{Request, Response, Status};

pub struct Receiver {
    pub url: String,
    received: Received,
    _runtime: Runtime,
}

#[derive(Clone, Default)]
struct Received(Arc<Mutex<Vec<Request<ExportTraceServiceRequest>>>>);

#[tonic::async_trait]
impl TraceService for Received {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.0.lock().unwrap().push(request);
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

impl Receiver {
    pub fn start(tls: Option<ServerTlsConfig>) -> Self {
        let (runtime, received) = (Runtime::new().unwrap(), Received::default());
        let port = runtime.block_on(async { TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap() });
        let (scheme, mut server) = match tls {
            Some(tls) => ("https", Server::builder().tls_config(tls).unwrap()),
            None => ("http", Server::builder()),
        };
        let url = format!("{scheme}://{}", port.local_addr().unwrap());
        runtime
            .spawn(server.add_service(TraceServiceServer::new(received.clone())).serve_with_incoming(port));
        Self { url, received, _runtime: runtime }
    }

    /// Each with the name of its service.
    pub fn spans(&self) -> Vec<(String, Span)> {
        let requests = self.received.0.lock().unwrap();
        let groups = requests.iter().flat_map(|request| &request.get_ref().resource_spans);
        let spans = groups.flat_map(|group| {
            let service = attribute(&group.resource.as_ref().unwrap().attributes, "service.name");
            let spans = group.scope_spans.iter().flat_map(|scope| &scope.spans);
            spans.map(move |span| (service.as_str().unwrap().to_owned(), span.clone()))
        });
        spans.collect()
    }

    /// All that has come, headers included.
    pub fn dump(&self) -> String {
        format!("{:?}", self.received.0.lock().unwrap())
    }
}

pub fn attribute(attributes: &[KeyValue], name: &str) -> Value {
    fn plain(value: &AnyValue) -> Value {
        match value {
            AnyValue::StringValue(text) => json!(text),
            AnyValue::IntValue(number) => json!(number),
            AnyValue::DoubleValue(number) => json!(number),
            AnyValue::ArrayValue(array) => array.values.iter().flat_map(|it| &it.value).map(plain).collect(),
            other => panic!("{other:?}"),
        }
    }
    let found = attributes.iter().find(|attribute| attribute.key == name);
    found.and_then(|found| found.value.as_ref()?.value.as_ref()).map_or(Value::Null, plain)
}
