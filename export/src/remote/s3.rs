//! A store that speaks S3.

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
    time::Duration,
};

use futures_util::TryStreamExt;
use object_store::{
    ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey},
    path::Path,
};
use tokio::runtime::Runtime;

use super::Backend;

/// What one request carries, and so what is held in memory. S3 allows 10,000 parts.
const PART_BYTES: u64 = 16 << 20;

pub(super) struct Bucket {
    client: AmazonS3,
    prefix: String,
    runtime: Runtime,
}

impl Bucket {
    #[expect(deprecated, reason = "the one TLS provider that the whole program uses")]
    pub fn open(place: &str) -> Result<Self, String> {
        let _ = rustls::crypto::ring::default_provider().install_default();
        let ((bucket, prefix), builder) = (place.split_once('/').unwrap_or((place, "")), AmazonS3Builder::from_env());
        // Whoever writes an http:// endpoint means it.
        let endpoints =
            [AmazonS3ConfigKey::Endpoint, AmazonS3ConfigKey::S3Endpoint].map(|key| builder.get_config_value(&key));
        let is_plain = endpoints.iter().flatten().any(|url| url.starts_with("http://"));
        let options = ClientOptions::new().with_allow_http(is_plain).with_timeout(Duration::from_secs(120));
        let retry = RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(20), ..RetryConfig::default() };
        let client = builder
            .with_bucket_name(bucket)
            .with_client_options(options)
            .with_retry(retry)
            .build()
            .map_err(|error| error.to_string())?;
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|error| error.to_string())?;
        Ok(Self { client, prefix: prefix.into(), runtime })
    }

    fn path(&self, name: &str) -> Path {
        format!("{}/{name}", self.prefix).into()
    }

    fn wait<T>(&self, work: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
        Ok(self.runtime.block_on(work)?)
    }
}

impl Backend for Bucket {
    fn list(&self, folder: &str) -> io::Result<BTreeMap<String, u64>> {
        let root = self.path(folder);
        let objects: Vec<_> = self.wait(async { self.client.list(Some(&root)).try_collect().await })?;
        let name = |path: &Path| {
            Some(path.prefix_match(&root)?.map(|part| part.as_ref().to_owned()).collect::<Vec<_>>().join("/"))
        };
        Ok(objects.iter().filter_map(|object| Some((name(&object.location)?, object.size))).collect())
    }

    fn put(&self, name: &str, bytes: &mut dyn Read) -> io::Result<()> {
        let mut next_part = || {
            let mut part = Vec::new();
            bytes.take(PART_BYTES).read_to_end(&mut part).map(|_| part)
        };
        let (path, mut part) = (self.path(name), next_part()?);
        if (part.len() as u64) < PART_BYTES {
            return self.wait(self.client.put(&path, part.into())).map(drop);
        }
        let mut upload = self.wait(self.client.put_multipart(&path))?;
        let mut send = || {
            while !part.is_empty() {
                self.wait(upload.put_part(std::mem::take(&mut part).into()))?;
                part = next_part()?;
            }
            self.wait(upload.complete()).map(drop)
        };
        send().inspect_err(|_| drop(self.wait(upload.abort())))
    }

    fn get(&self, name: &str, len: u64, out: &mut dyn Write) -> io::Result<()> {
        let mut starts = (0..len).step_by(PART_BYTES as usize);
        starts.try_for_each(|start| {
            out.write_all(&self.wait(self.client.get_range(&self.path(name), start..len.min(start + PART_BYTES)))?)
        })
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        self.wait(self.client.delete(&self.path(name)))
    }
}
