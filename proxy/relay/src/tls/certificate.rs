//! Reads the parts of an X.509 certificate that webpki does not expose, including in version 1, which it rejects.

use rustls::pki_types::SubjectPublicKeyInfoDer;
use x509_parser::{
    asn1_rs::Any,
    nom::Parser,
    oid_registry::{OID_X509_EXT_EXTENDED_KEY_USAGE, OID_X509_EXT_SUBJECT_ALT_NAME},
    prelude::{ExtendedKeyUsage, FromDer, X509CertificateParser},
};

const INTEGER_TAG: u8 = 2;

pub(super) struct Certificate<'a> {
    pub is_version_1: bool,
    /// The issuer's name as webpki compares it: DER without the outer tag.
    pub issuer: Vec<u8>,
    /// The start of validity. Both times are in seconds since 1970.
    pub not_before: i64,
    pub not_after: i64,
    pub common_names: Vec<String>,
    pub key: SubjectPublicKeyInfoDer<'a>,
    pub has_alternative_names: bool,
    /// The extended key usage, if there is one, allows server authentication.
    pub may_serve: bool,
    /// The bytes that the issuer signed.
    pub signed: &'a [u8],
    /// The signature's algorithm, in the same form as `issuer`.
    pub algorithm: &'a [u8],
    pub signature: Vec<u8>,
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        let (rest, parsed) = X509CertificateParser::new().with_deep_parse_extensions(false).parse(der).ok()?;
        // Version 1 has no version field, so it starts with the serial number.
        let is_version_1 = contents(parsed.tbs_certificate.as_ref())?.starts_with(&[INTEGER_TAG]);
        // Only extensions may follow the key, and not in version 1, where nothing would check the critical ones.
        let has_unique_ids = parsed.issuer_uid.is_some() || parsed.subject_uid.is_some();
        if !rest.is_empty() || has_unique_ids || (is_version_1 && !parsed.extensions().is_empty()) {
            return None;
        }
        // The parser does not keep the bytes of the algorithm, which follow the signed part.
        let (signed, after_signed) = contents(der)?.split_at_checked(parsed.tbs_certificate.as_ref().len())?;
        let mut may_serve = true;
        for extension in parsed.iter_extensions().filter(|it| it.oid == OID_X509_EXT_EXTENDED_KEY_USAGE) {
            may_serve &= ExtendedKeyUsage::from_der(extension.value).ok()?.1.server_auth;
        }
        let common_names = parsed.subject.iter_common_name().map(|name| String::from_utf8_lossy(name.as_slice()));
        Some(Self {
            is_version_1,
            issuer: contents(parsed.issuer.as_raw())?.to_vec(),
            not_before: parsed.validity.not_before.timestamp(),
            not_after: parsed.validity.not_after.timestamp(),
            common_names: common_names.map(|name| name.to_ascii_lowercase()).collect(),
            key: parsed.subject_pki.raw.into(),
            has_alternative_names: parsed.iter_extensions().any(|it| it.oid == OID_X509_EXT_SUBJECT_ALT_NAME),
            may_serve,
            signed,
            algorithm: contents(after_signed)?,
            signature: parsed.signature_value.data.to_vec(),
        })
    }
}

/// Returns the first DER value in `der`, without its tag and length.
fn contents(der: &[u8]) -> Option<&[u8]> {
    Some(Any::from_der(der).ok()?.1.data)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_changed_byte_or_cut_makes_the_reader_panic() {
        let mut params = rcgen::CertificateParams::new(["gpu.test".to_owned()]).unwrap();
        params.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ClientAuth];
        let der = params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().der().to_vec();
        let read = Certificate::parse(&der).unwrap();
        assert!(read.has_alternative_names && !read.may_serve && !read.is_version_1);
        for at in 0..der.len() {
            assert!(Certificate::parse(&der[..at]).is_none());
            for byte in 0..=u8::MAX {
                let mut changed = der.clone();
                changed[at] = byte;
                Certificate::parse(&changed);
            }
        }
    }
}
