//! Certificates and keys in PEM form, and the listening end's settings that are made from them.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::{InconsistentKeys, ServerConfig};

use crate::rotating::read;
use crate::{Cause, Error};

pub type Chain = Vec<CertificateDer<'static>>;

/// The certificates in a file, for a client to trust.
pub fn read_authorities(path: &Path) -> Result<Chain, Error> {
    certificates(&read(path)?, "it").map_err(|cause| Error::about(&[path.into()], cause))
}

/// `file` is what to call the text in an error.
pub fn certificates(text: &str, file: &str) -> Result<Chain, Cause> {
    let all = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Chain, _>>();
    let all = all.ok().filter(|all| !all.is_empty());
    Ok(all.ok_or_else(|| format!("{file} holds no certificate in PEM form, or a damaged one"))?)
}

pub fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring has no post-quantum algorithms, but needs only a C compiler")]
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn server_config(
    certificate: &str,
    key: &str,
    clients: Arc<dyn ClientCertVerifier>,
    protocol: &str,
) -> Result<ServerConfig, Cause> {
    let chain = certificates(certificate, "the certificate's file")?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| "the key's file holds no unencrypted private key in PEM form")?;
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    match builder.with_client_cert_verifier(clients).with_single_cert(chain, key) {
        Ok(mut config) => {
            config.alpn_protocols = vec![protocol.into()];
            Ok(config)
        }
        Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
            Err("the key is not that of the first certificate".into())
        }
        Err(error) => Err(error.into()),
    }
}
