//! The parts of an X.509 certificate that webpki keeps to itself, also from version 1, which it does not read.

use rustls::pki_types::SubjectPublicKeyInfoDer;
use yasna::{ASN1Result, BERReader, BERReaderSeq, Tag, tags::TAG_UTCTIME};

const COMMON_NAME: &[u64] = &[2, 5, 4, 3];
const ALTERNATIVE_NAMES: &[u64] = &[2, 5, 29, 17];
const PURPOSES: &[u64] = &[2, 5, 29, 37];
const SERVING: &[u64] = &[1, 3, 6, 1, 5, 5, 7, 3, 1];

pub(super) struct Certificate {
    pub fields: Fields,
    /// The bytes that the issuer signed.
    pub signed: Vec<u8>,
    /// Like [`Fields::issuer`], DER without its outer tag, as webpki compares them.
    pub algorithm: Vec<u8>,
    pub signature: Vec<u8>,
}

pub(super) struct Fields {
    pub is_version_1: bool,
    pub issuer: Vec<u8>,
    /// The time is given in seconds since 1970.
    pub not_before: i64,
    pub not_after: i64,
    pub common_names: Vec<String>,
    pub key: SubjectPublicKeyInfoDer<'static>,
    pub has_alternative_names: bool,
    pub may_serve: bool,
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Option<Self> {
        let read = |parts: &mut BERReaderSeq<'_, '_>| {
            let signed = parts.next().read_der()?;
            let algorithm = parts.next().read_tagged_der()?.value().to_vec();
            let (signature, _) = parts.next().read_bitvec_bytes()?;
            let fields = yasna::parse_der(&signed, |signed| signed.read_sequence(Fields::read))?;
            Ok(Self { fields, signed, algorithm, signature })
        };
        yasna::parse_der(der, |whole| whole.read_sequence(read)).ok()
    }
}

impl Fields {
    fn read(parts: &mut BERReaderSeq<'_, '_>) -> ASN1Result<Self> {
        let version = parts.read_optional(|part| part.read_tagged(Tag::context(0), |version| version.read_u8()))?;
        let _serial = parts.next().read_der()?;
        let _algorithm = parts.next().read_der()?;
        let issuer = parts.next().read_tagged_der()?.value().to_vec();
        let (not_before, not_after) =
            parts.next().read_sequence(|ends| Ok((time(ends.next())?, time(ends.next())?)))?;
        let mut fields = Self {
            is_version_1: version.is_none(),
            issuer,
            not_before,
            not_after,
            common_names: common_names(parts.next())?,
            key: parts.next().read_der()?.into(),
            has_alternative_names: false,
            may_serve: true,
        };
        // In version 1, anything after the key is an error.
        if !fields.is_version_1 {
            parts.read_optional(|part| {
                part.read_tagged(Tag::context(3), |list| {
                    list.read_sequence_of(|extension| extension.read_sequence(|parts| fields.read_extension(parts)))
                })
            })?;
        }
        Ok(fields)
    }

    fn read_extension(&mut self, parts: &mut BERReaderSeq<'_, '_>) -> ASN1Result<()> {
        let kind = parts.next().read_oid()?;
        let _is_critical = parts.read_optional(|part| part.read_bool())?;
        let value = parts.next().read_bytes()?;
        self.has_alternative_names |= kind.components() == ALTERNATIVE_NAMES;
        if kind.components() == PURPOSES {
            let purposes = yasna::parse_der(&value, |list| list.collect_sequence_of(|purpose| purpose.read_oid()))?;
            self.may_serve &= purposes.iter().any(|purpose| purpose.components() == SERVING);
        }
        Ok(())
    }
}

fn time(reader: BERReader<'_, '_>) -> ASN1Result<i64> {
    if reader.lookahead_tag()? == TAG_UTCTIME {
        Ok(reader.read_utctime()?.datetime().unix_timestamp())
    } else {
        Ok(reader.read_generalized_time()?.datetime().unix_timestamp())
    }
}

fn common_names(subject: BERReader<'_, '_>) -> ASN1Result<Vec<String>> {
    let mut names = Vec::new();
    let mut read_attribute = |parts: &mut BERReaderSeq<'_, '_>| {
        let kind = parts.next().read_oid()?;
        let value = parts.next().read_tagged_der()?;
        if kind.components() == COMMON_NAME {
            names.push(String::from_utf8_lossy(value.value()).to_ascii_lowercase());
        }
        Ok(())
    };
    subject.read_sequence_of(|group| group.read_set_of(|attribute| attribute.read_sequence(&mut read_attribute)))?;
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_changed_byte_or_cut_makes_the_reader_panic() {
        let mut params = rcgen::CertificateParams::new(["gpu.test".to_owned()]).unwrap();
        params.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ClientAuth];
        let der = params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().der().to_vec();
        let fields = Certificate::parse(&der).unwrap().fields;
        assert!(fields.has_alternative_names && !fields.may_serve && !fields.is_version_1);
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
