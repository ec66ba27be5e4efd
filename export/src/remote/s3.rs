//! A store that speaks S3.

use std::{
    cell::{Cell, OnceCell},
    collections::BTreeMap,
    error::Error,
    io::{self, Read, Write},
};

use futures_util::TryStreamExt;
use object_store::{
    MultipartUpload, ObjectStore, ObjectStoreExt, PutPayload,
    aws::{AmazonS3, Checksum},
    path::Path,
};
use tokio::runtime::Runtime;

use super::{access::Access, backend::Backend, s3_client::AwsVariables};

/// The bytes sent or fetched in one request, and so held in memory at once. S3 allows 10,000 parts in an object.
const PART_BYTES: u64 = 16 << 20;

pub(super) struct Bucket {
    plain: AmazonS3,
    /// A second client is needed because a bucket with Object Lock requires checksums, and some stores reject them.
    with_checksums: AmazonS3,
    needs_checksums: Cell<bool>,
    /// The prefix as it was typed, and as older stores have it, with some characters escaped.
    prefixes: [Path; 2],
    chosen_prefix: OnceCell<Path>,
    advice: Option<&'static str>,
    runtime: Runtime,
}

impl Bucket {
    #[expect(deprecated, reason = "the one TLS provider that the whole program uses")]
    pub fn open(location: &str, access: &Access) -> Result<Self, String> {
        let _ = rustls::crypto::ring::default_provider().install_default();
        let (bucket, prefix) = location.split_once('/').unwrap_or((location, ""));
        let variables = AwsVariables::of_environment();
        let builder = variables.builder(bucket, access)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self {
            plain: builder.clone().build().map_err(|error| with_causes(&error))?,
            with_checksums: builder
                .with_checksum_algorithm(Checksum::SHA256)
                .build()
                .map_err(|error| with_causes(&error))?,
            needs_checksums: Cell::new(false),
            prefixes: [Path::parse(prefix).unwrap_or_else(|_| prefix.into()), prefix.into()],
            chosen_prefix: OnceCell::new(),
            advice: variables.advice(),
            runtime: runtime.map_err(|error| error.to_string())?,
        })
    }

    fn client(&self) -> &AmazonS3 {
        if self.needs_checksums.get() { &self.with_checksums } else { &self.plain }
    }

    /// Returns the escaped prefix if the store has something under it, and otherwise the typed prefix.
    fn prefix(&self) -> io::Result<&Path> {
        if let Some(chosen) = self.chosen_prefix.get() {
            return Ok(chosen);
        }
        let [typed, escaped] = &self.prefixes;
        let is_used =
            typed != escaped && self.run_request(async { self.plain.list(Some(escaped)).try_next().await })?.is_some();
        Ok(self.chosen_prefix.get_or_init(|| if is_used { escaped } else { typed }.clone()))
    }

    fn path(&self, name: &str) -> io::Result<Path> {
        Ok(self.prefix()?.parts().chain(Path::from(name).parts()).collect())
    }

    fn run_request<T>(&self, work: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
        self.runtime.block_on(work).map_err(|error| {
            let advice = self.advice.map(|advice| format!(". {advice}")).unwrap_or_default();
            let message = format!("{}{advice}", with_causes(&error));
            io::Error::new(io::Error::from(error).kind(), message)
        })
    }

    /// Sends the `first` part of an object. Returns the upload if more is to follow.
    fn begin(&self, path: &Path, first: PutPayload) -> io::Result<Option<Box<dyn MultipartUpload>>> {
        if (first.content_length() as u64) < PART_BYTES {
            return self.run_request(self.client().put(path, first)).map(|_| None);
        }
        let mut upload = self.run_request(self.client().put_multipart(path))?;
        self.run_request(upload.put_part(first)).inspect_err(|_| drop(self.run_request(upload.abort())))?;
        Ok(Some(upload))
    }
}

/// Returns the error's message followed by its causes, since the client's own message stops at "error sending request".
fn with_causes(error: &dyn Error) -> String {
    let mut message = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    if message.contains("UnknownIssuer") { format!("{message}. Name its CA in AWS_CA_BUNDLE") } else { message }
}

fn asks_for_checksum(error: &io::Error) -> bool {
    let message = error.to_string().to_ascii_lowercase();
    message.contains("content-md5") || message.contains("x-amz-checksum")
}

impl Backend for Bucket {
    fn list(&self, folder: &str) -> io::Result<BTreeMap<String, u64>> {
        let root = self.path(folder)?;
        let objects: Vec<_> = self.run_request(async { self.client().list(Some(&root)).try_collect().await })?;
        let name = |path: &Path| {
            Some(path.prefix_match(&root)?.map(|part| part.as_ref().to_owned()).collect::<Vec<_>>().join("/"))
        };
        Ok(objects.iter().filter_map(|object| Some((name(&object.location)?, object.size))).collect())
    }

    fn put(&self, name: &str, bytes: &mut dyn Read) -> io::Result<()> {
        let mut next_part = || {
            let mut part = Vec::new();
            bytes.take(PART_BYTES).read_to_end(&mut part).map(|_| PutPayload::from(part))
        };
        let path = self.path(name)?;
        let first = next_part()?;
        let mut begun = self.begin(&path, first.clone());
        if begun.as_ref().is_err_and(asks_for_checksum) && !self.needs_checksums.get() {
            self.needs_checksums.set(true);
            begun = self.begin(&path, first.clone());
        }
        drop(first);
        let Some(mut upload) = begun? else { return Ok(()) };
        let mut send_rest = || loop {
            match next_part()? {
                part if part.content_length() == 0 => return self.run_request(upload.complete()).map(drop),
                part => self.run_request(upload.put_part(part))?,
            }
        };
        send_rest().inspect_err(|_| drop(self.run_request(upload.abort())))
    }

    fn get(&self, name: &str, len: Option<u64>, out: &mut dyn Write) -> io::Result<()> {
        let len = match len {
            Some(len) => len,
            None => self.run_request(self.client().head(&self.path(name)?))?.size,
        };
        let mut starts = (0..len).step_by(PART_BYTES as usize);
        starts.try_for_each(|start| {
            out.write_all(
                &self.run_request(self.client().get_range(&self.path(name)?, start..len.min(start + PART_BYTES)))?,
            )
        })
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        self.run_request(self.client().delete(&self.path(name)?))
    }
}
