//! Certificates for tests.

use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// Writes `NAME.pem`, and a certificate and key from it for a client and for a server.
pub fn make_authority(folder: &Path, name: &str) {
    let write = |file: String, text: String| std::fs::write(folder.join(file), text).unwrap();
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    write(format!("{name}.pem"), authority.pem());
    for role in ["client", "server"] {
        let (params, key) =
            (CertificateParams::new(["127.0.0.1".into()]).unwrap(), KeyPair::generate().unwrap());
        write(format!("{name}-{role}.pem"), params.signed_by(&key, &authority).unwrap().pem());
        write(format!("{name}-{role}.key"), key.serialize_pem());
    }
}
