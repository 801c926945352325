//! Writes root certificates as a JKS file. Java reads no PEM file, and every version reads JKS.

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

const MAGIC: u32 = 0xfeed_feed;
const VERSION: u32 = 2;
const TRUSTED_CERTIFICATE: u32 = 2;

/// The password of Java's own trust store. It only keys a checksum, and hides nothing.
const PASSWORD: &str = "changeit";
/// The text that the format puts between the password and the data, for that checksum.
const SALT: &[u8] = b"Mighty Aphrodite";

/// Encodes the certificates of a PEM bundle. All numbers in the format are big-endian.
pub(crate) fn encode(bundle: &str) -> Vec<u8> {
    let certificates: Vec<_> =
        CertificateDer::pem_slice_iter(bundle.as_bytes()).flatten().collect();
    let mut store = Vec::new();
    for number in [MAGIC, VERSION, certificates.len() as u32] {
        store.extend(number.to_be_bytes());
    }
    for (position, certificate) in certificates.iter().enumerate() {
        let creation_time = 0_u64;
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        push_text(&mut store, &format!("root-{position}"));
        store.extend(creation_time.to_be_bytes());
        push_text(&mut store, "X.509");
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend_from_slice(certificate);
    }

    let password: Vec<u8> = PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let checksum = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password, SALT, &store].concat());
    store.extend(checksum.as_ref());
    store
}

fn push_text(store: &mut Vec<u8>, text: &str) {
    store.extend((text.len() as u16).to_be_bytes());
    store.extend(text.as_bytes());
}
