//! The local certificate authority. Nothing trusts it unless it is told to.

use std::{
    error::Error,
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use jiff::{Timestamp, ToSpan, tz::Offset};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;

use super::TlsError;
use crate::platform::{self, Readers};

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    path: PathBuf,
    pem: String,
}

impl Authority {
    /// Reads the key and certificate in `folder`, making them on first use.
    pub fn open(folder: &Path) -> Result<Self, TlsError> {
        let advice = "name another folder with --ca-dir, or delete this one to start a new CA";
        Self::read_or_make(folder)
            .map_err(|cause| TlsError::new(folder, format!("cannot use the CA here: {cause}; {advice}")))
    }

    fn read_or_make(folder: &Path) -> Result<Self, Box<dyn Error>> {
        let lock = platform::open_folder(folder)?;
        lock.lock()?;
        let key_path = folder.join("ca.key");
        let path = std::path::absolute(folder.join("ca.pem"))?;
        let key = if key_path.exists() {
            KeyPair::from_pem(&fs::read_to_string(&key_path)?)?
        } else {
            let key = KeyPair::generate()?;
            let _ = fs::remove_file(&path);
            publish(&key_path, &key.serialize_pem(), Readers::Owner)?;
            key
        };
        // Leaf certificates name their issuer from these values, so changing them would break every stored CA.
        let mut own = CertificateParams::default();
        let id: String = own.key_identifier(&key).iter().take(4).map(|byte| format!("{byte:02x}")).collect();
        own.distinguished_name = named(&format!("tapstone local CA {id}"));
        own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        own.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        if !path.exists() {
            publish(&path, &own.self_signed(&key)?.pem(), Readers::Anyone)?;
        }
        Ok(Self { issuer: Issuer::new(own, key), pem: fs::read_to_string(&path)?, path })
    }

    /// Returns the path of the CA's certificate.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn pem(&self) -> &str {
        &self.pem
    }

    /// Returns a configuration to serve one connection as `host`. A new certificate costs less than the handshake.
    pub fn server_config_for(&self, host: &str) -> Result<ServerConfig, Box<dyn Error + Send + Sync>> {
        let day = |days: i64| {
            let date = Offset::UTC.to_datetime(Timestamp::now() + (24 * days).hours());
            rcgen::date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8)
        };
        let key = KeyPair::generate()?;
        let mut leaf = CertificateParams::new([host.to_owned()])?;
        leaf.distinguished_name = named(host.get(..64).unwrap_or(host));
        (leaf.not_before, leaf.not_after) = (day(-2), day(30));
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let chain = vec![leaf.signed_by(&key, &self.issuer)?.into()];
        let mut config = ServerConfig::builder_with_provider(super::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key.into())?;
        config.send_tls13_tickets = 0;
        Ok(config)
    }
}

fn named(name: &str) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, name);
    subject
}

fn publish(path: &Path, text: &str, readers: Readers) -> std::io::Result<()> {
    let mut file = platform::new_file_in(&path.with_file_name(""), readers)?;
    file.write_all(text.as_bytes())?;
    platform::sync(file.as_file())?;
    Ok(file.persist(path).map(drop)?)
}
