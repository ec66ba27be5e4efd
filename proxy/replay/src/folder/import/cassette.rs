//! vcrpy's cassettes, and the names that pytest-recording gives them.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::Tagged;

use super::interaction::{Headers, Interaction, Messages};
use crate::folder::by_test;

/// `B` is a body as the file's format gives it.
#[derive(Deserialize)]
pub(super) struct Entry<B> {
    request: Request<B>,
    response: Response<B>,
}

#[derive(Deserialize)]
struct Request<B> {
    method: String,
    uri: String,
    #[serde(default)]
    headers: BTreeMap<String, Value>,
    body: Option<B>,
}

/// vcrpy 5 and earlier wrote httpx's answers with `status_code` and `content`.
#[derive(Deserialize)]
struct Response<B> {
    status: Option<Status>,
    status_code: Option<u16>,
    #[serde(default)]
    headers: BTreeMap<String, Value>,
    body: Option<Wrapped<B>>,
    content: Option<B>,
}

#[derive(Deserialize)]
struct Status {
    code: u16,
}

#[derive(Deserialize)]
struct Wrapped<B> {
    string: Option<B>,
}

pub(super) type YamlBody = Tagged<Value>;

impl<B> Entry<B> {
    /// `untag` gives a body's value and its YAML tag.
    pub fn interaction(self, untag: fn(B) -> (Value, Option<String>)) -> Interaction {
        let Self { request, response } = self;
        let bytes = |body: Option<B>| {
            body.map(untag).map_or(Ok(Vec::new()), |(value, tag)| body_bytes(value, tag.as_deref().unwrap_or_default()))
        };
        let messages = || {
            Ok(Messages {
                request_headers: headers(request.headers),
                request_body: bytes(request.body)?,
                status: response.status.map(|status| status.code).or(response.status_code).unwrap_or(0),
                headers: headers(response.headers),
                body: bytes(response.body.and_then(|body| body.string).or(response.content))?,
                millis: 0,
            })
        };
        Interaction { content: messages(), method: request.method, url: request.uri }
    }
}

fn body_bytes(value: Value, tag: &str) -> Result<Vec<u8>, String> {
    match value {
        Value::String(text) if tag.ends_with("binary") => BASE64_STANDARD
            .decode(String::from_iter(text.split_whitespace()))
            .map_err(|error| format!("a body is not base64: {error}")),
        Value::String(text) => Ok(text.into()),
        Value::Null => Ok(Vec::new()),
        _ if tag.contains("python/") => Err("a body is saved as a Python object".into()),
        value => Ok(value.to_string().into()),
    }
}

fn headers(fields: BTreeMap<String, Value>) -> Headers {
    let pairs = |(name, values): (String, Value)| {
        let values = if let Value::Array(values) = values { values } else { vec![values] };
        values
            .into_iter()
            .map(move |value| (name.clone(), value.as_str().map_or_else(|| value.to_string(), Into::into)))
    };
    fields.into_iter().flat_map(pairs).collect()
}

/// Returns the test's folder for a cassette at `DIR/cassettes/MODULE/[CLASS.]TEST.yaml`, given from the project's top.
pub(super) fn test_folder(path: &Path) -> Option<PathBuf> {
    let module = path.parent()?;
    let tests = module.parent().filter(|folder| folder.ends_with("cassettes"))?.parent()?;
    let stem = path.file_stem()?.to_str()?;
    let (name, parameters) = stem.split_at(stem.find('[').unwrap_or(stem.len()));
    let file = tests.join(format!("{}.py", module.file_name()?.to_str()?));
    let test = format!("{}{parameters}", name.replace('.', "::"));
    name.rsplit('.').next()?.starts_with("test").then_some(by_test::folder(file.to_str()?, &test))
}
