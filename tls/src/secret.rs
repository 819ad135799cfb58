//! Turns shared secrets into mutual TLS, so that no secret crosses the network and nothing does so in clear.
//!
//! Each secret is the seed of a certificate authority. A process makes a key of its own, and has every one of
//! its authorities vouch for it. Two processes therefore trust each other if they share any one secret.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, Issuer, KeyPair, PKCS_ED25519,
};
use rustls::pki_types::PrivatePkcs8KeyDer;

use crate::Cause;

/// What every such certificate is made out to.
pub const NAME: &str = "reprise-cluster";
/// A handshake lets anyone test guesses at leisure.
const MIN_LENGTH: usize = 32;
const MAX_SECRETS: usize = 8;
/// What comes before the seed in an Ed25519 key's PKCS #8 form (RFC 8410).
const KEY_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// The authorities, our chain of certificates and our key, in PEM form.
pub fn credentials(text: &str) -> Result<[String; 3], Cause> {
    let (voucher, voucher_key) = (authority("reprise process"), KeyPair::generate_for(&PKCS_ED25519)?);
    let key = KeyPair::generate_for(&PKCS_ED25519)?;
    let own = CertificateParams::new([NAME.into()])?;
    let mut chain = own.signed_by(&key, &Issuer::from_params(&voucher, &voucher_key))?.pem();
    let mut authorities = String::new();
    for secret in secrets(text)? {
        let seed = blake3::derive_key("reprise cluster secret 1", secret.as_bytes());
        let root_key = PrivatePkcs8KeyDer::from([KEY_PREFIX, &seed].concat());
        let root_key = KeyPair::from_pkcs8_der_and_sign_algo(&root_key, &PKCS_ED25519)?;
        let name = blake3::hash(root_key.public_key_raw()).to_hex();
        let root = CertifiedIssuer::self_signed(authority(&name[..16]), root_key)?;
        authorities += &root.pem();
        chain += &voucher.signed_by(&voucher_key, &root)?.pem();
    }
    Ok([authorities, chain, key.serialize_pem()])
}

fn authority(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// One a line. Prose is refused, or a stray remark would become a secret that is easy to guess.
fn secrets(text: &str) -> Result<Vec<&str>, String> {
    let lines = (1..).zip(text.lines().map(str::trim));
    let secrets = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).map(
        |(number, line)| match line.len() >= MIN_LENGTH && line.bytes().all(|byte| byte.is_ascii_graphic()) {
            true => Ok(line),
            false => Err(format!(
                "line {number} must be {MIN_LENGTH} or more printable ASCII characters without spaces, as \
                 `openssl rand -hex 32` makes"
            )),
        },
    );
    match secrets.collect::<Result<Vec<_>, _>>()? {
        secrets if (1..=MAX_SECRETS).contains(&secrets.len()) => Ok(secrets),
        secrets => Err(format!("it holds {} secrets, and must hold 1 to {MAX_SECRETS}", secrets.len())),
    }
}
