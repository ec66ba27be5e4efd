//! Parsed requests, and the rules that reduce them to what matters for matching.

use std::{borrow::Cow, collections::BTreeSet, io::Write};

use regex::Regex;
use serde_json::Value;
use tapstone_adapters::{
    credentials::{self, Endpoint, Format, MASK, Masker, Scope},
    json,
};
use tapstone_analysis::{Change, changes};
use tapstone_core::{Hasher, Id};

use crate::{
    Error,
    media::{self, Content, MAX_EXPLAINED_BYTES},
};

/// A larger body is matched by its hash alone.
pub(crate) const MAX_PARSED_BYTES: u64 = 64 << 20;
/// The text that replaces whatever an ignored pattern matches.
pub(crate) const IGNORED: &str = "<ignored>";
const STREAM_OPTIONS: &str = "stream_options";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ParsedRequest {
    pub method: String,
    pub path: String,
    pub query: Value,
    pub body: Content,
}

/// What is left out of a match.
pub(crate) struct MatchRules {
    pub masker: Masker,
    ignored: Vec<Vec<String>>,
    patterns: Vec<Regex>,
}

impl MatchRules {
    /// Each of `ignored` is a name at any depth, or a path from the top such as `options.seed` or `messages.*.id`.
    pub fn new(ignored: &[String], patterns: &[String], masked: &[String]) -> Result<Self, Error> {
        let steps = |path: &String| {
            path.split(['.', '/', '[', ']']).filter(|step| !["", "$"].contains(step)).map(Into::into).collect()
        };
        let compile = |pattern: &String| match Regex::new(pattern) {
            Ok(regex) if regex.is_match("") => Err(Error::Setup(format!(
                "the pattern {pattern} matches even an empty text; write + where it has * or ?"
            ))),
            Ok(regex) => Ok(regex),
            Err(error) => Err(Error::Setup(format!("a pattern to ignore cannot be read: {error}"))),
        };
        Ok(Self {
            masker: Masker::new(Default::default(), masked),
            ignored: ignored.iter().map(steps).collect(),
            patterns: patterns.iter().map(compile).collect::<Result<_, _>>()?,
        })
    }

    /// Parses a request, and masks the credentials in its URL.
    pub fn read(&self, method: &str, target: &str, body: Content) -> ParsedRequest {
        let target = String::from_utf8_lossy(&self.masker.urls(target.as_bytes())).into_owned();
        let (path, query) = target.split_once('?').unwrap_or((&target, ""));
        ParsedRequest { method: method.into(), path: path.into(), query: media::form(query), body }
    }

    /// Masks the credentials in the body of a request that goes into a recordings file, and notes them in `masked`.
    pub fn mask_fixture(&self, request: &mut ParsedRequest, masked: &mut MaskedValues) {
        let endpoint = match Endpoint::at(&request.path) {
            Endpoint::Other if request.body.value.get("grant_type").is_some() => Endpoint::Login,
            endpoint => endpoint,
        };
        let (text, format) = match (&request.body.value, request.body.media) {
            (_, media::Media::Bytes) => return,
            (Value::String(text), media::Media::Text) => (text.clone(), Format::of(text.as_bytes())),
            (value, _) => (value.to_string(), Format::Json),
        };
        let found = self.masker.find_in_body(text.as_bytes(), format, Scope::Fixture(endpoint));
        let replaced = credentials::replace(text.as_bytes(), &found, |credential, value| {
            masked.add(&credential.name, String::from_utf8_lossy(value).into_owned());
            MASK.into()
        });
        if let Cow::Owned(replaced) = replaced {
            let parsed = json::parse(&replaced).ok().filter(|_| request.body.media != media::Media::Text);
            request.body.value = parsed.unwrap_or_else(|| String::from_utf8_lossy(&replaced).into());
        }
    }

    /// Works as [`Self::reduce`], for a request from a file. The file may hold a value that did not count as a
    /// credential when it was recorded, so the request is masked again.
    pub fn reduce_recorded(&self, mut request: ParsedRequest) -> ParsedRequest {
        request.path = String::from_utf8_lossy(&self.masker.urls(request.path.as_bytes())).into_owned();
        for (name, values) in request.query.as_object_mut().into_iter().flatten() {
            let values = if let Value::Array(values) = values { &mut values[..] } else { std::slice::from_mut(values) };
            for value in values {
                let pair = form_urlencoded::Serializer::new(String::new())
                    .append_pair(name, value.as_str().unwrap_or_default())
                    .finish();
                if self.masker.urls(format!("?{pair}").as_bytes()).ends_with(MASK) {
                    *value = String::from_utf8_lossy(MASK).into();
                }
            }
        }
        self.mask_fixture(&mut request, &mut MaskedValues::default());
        self.reduce(request)
    }

    /// Takes out what may vary.
    pub fn reduce(&self, mut request: ParsedRequest) -> ParsedRequest {
        self.blank(&mut request.path);
        self.normalise(&mut request.query, &mut Vec::new());
        if request.body.media != media::Media::Bytes {
            self.normalise(&mut request.body.value, &mut Vec::new());
        }
        request
    }

    fn ignores(&self, path: &[String]) -> bool {
        self.ignored.iter().any(|ignored| match &ignored[..] {
            [name] => path.last() == Some(name),
            steps => steps.len() == path.len() && steps.iter().zip(path).all(|(step, at)| step == at || step == "*"),
        })
    }

    fn blank(&self, text: &mut String) {
        for pattern in &self.patterns {
            if let Cow::Owned(blanked) = pattern.replace_all(text, IGNORED) {
                *text = blanked;
            }
        }
    }

    fn normalise(&self, value: &mut Value, path: &mut Vec<String>) {
        // A tool call's arguments are JSON in a string, which each client spaces and orders in its own way.
        if matches!(&path[..], [before @ .., last] if last == "arguments" && !before.contains(last))
            && let Some(Ok(arguments @ Value::Object(_))) = value.as_str().map(|text| json::parse(text.as_bytes()))
        {
            *value = arguments;
        }
        let mut keeps = |step: String, inner: &mut Value| {
            path.push(step);
            self.normalise(inner, path);
            let keeps = !self.ignores(path);
            path.pop();
            keeps
        };
        match value {
            Value::Object(members) => {
                members.retain(|key, inner| keeps(key.clone(), inner));
                members.sort_keys();
            }
            Value::Array(items) => {
                let mut positions = 0..;
                items.retain_mut(|inner| keeps(positions.next().unwrap_or(0).to_string(), inner));
            }
            Value::String(text) => self.blank(text),
            // Python writes 1.0 where JavaScript writes 1.
            Value::Number(number) if number.is_f64() => {
                if let Some(whole) = number.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < 1e15) {
                    *value = (whole as i64).into();
                }
            }
            _ => {}
        }
    }
}

impl ParsedRequest {
    /// Returns the method and path.
    pub fn name(&self) -> String {
        format!("{} {}", self.method, self.path)
    }

    pub fn key(&self) -> Id {
        self.key_with(&self.body)
    }

    /// Returns the key of a recording of this request that knows only the `hash` of its body.
    pub fn key_by_hash(&self, hash: Id) -> Id {
        self.key_with(&Content::of_hash(hash))
    }

    /// Returns the key that the request would have behind a base URL, where LangChain does not ask for a stream's token
    /// counts.
    pub fn key_behind_base_url(&self) -> Option<Id> {
        let mut body = self.body.value.get(STREAM_OPTIONS).map(|_| self.body.clone())?;
        body.value.as_object_mut()?.retain(|key, _| key != STREAM_OPTIONS);
        Some(self.key_with(&body))
    }

    fn key_with(&self, body: &Content) -> Id {
        let mut hasher = Hasher::default();
        write!(hasher, "{}\n{}\n{}\n{}", self.name(), self.query, body.media.word(), body.value)
            .expect("a hasher takes any bytes");
        hasher.id()
    }

    pub fn changes_in_body(&self, asked: &Self) -> Vec<Change> {
        let change = |path: String, describe: fn(&Content) -> String| {
            let [before, after] = [self, asked].map(|request| Some(describe(&request.body).into()));
            vec![Change { path, before, after }]
        };
        if self.body.value == asked.body.value && self.body.media != asked.body.media {
            return change("the body's type".into(), |body| body.media.word().into());
        }
        if self.body.len.max(asked.body.len) <= MAX_EXPLAINED_BYTES || self.body.value == asked.body.value {
            return changes(&self.body.value, &asked.body.value);
        }
        let limit = MAX_EXPLAINED_BYTES >> 20;
        change(format!("the body (over the limit of {limit} MiB for saying where)"), |body| {
            format!("{} bytes", body.len)
        })
    }
}

/// The values that were masked in an incoming request. They are never written to the disk.
#[derive(Clone, Default)]
pub(crate) struct MaskedValues {
    /// The names of masked parameters and fields. Headers are left out, since they are never matched.
    pub names: BTreeSet<String>,
    pub values: BTreeSet<String>,
}

impl MaskedValues {
    pub fn add(&mut self, name: &str, value: String) {
        self.names.insert(name.into());
        self.values.insert(value);
    }
}
