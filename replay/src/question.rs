//! A request, reduced to what matters for matching.

use std::io::Write;

use serde_json::{Map, Value};
use tapstone_adapters::{http::as_text, json, mask::Masker};
use tapstone_core::{Hasher, Id};
use tapstone_query::{Change, changes};

/// A larger body is matched by its hash alone.
pub(crate) const LARGEST_READ: u64 = 64 << 20;
const STREAM_OPTIONS: &str = "stream_options";
/// A miss does not say where a larger body differs.
const LARGEST_EXPLAINED: usize = 4 << 20;

#[derive(Clone, Debug)]
pub(crate) struct Question {
    pub method: String,
    pub path: String,
    pub query: Value,
    /// JSON as itself, other text as a string, and anything else as its hash.
    pub body: Value,
    body_len: usize,
}

/// What is left out of a match.
pub(crate) struct Rules {
    pub masker: Masker,
    ignored: Vec<Vec<String>>,
}

impl Rules {
    /// Each of `ignored` is a name at any depth, or a path from the top such as `options.seed` or `messages.*.id`.
    pub fn new(ignored: &[String], masked: &[String]) -> Self {
        let steps = |path: &String| {
            path.split(['.', '/', '[', ']']).filter(|step| !["", "$"].contains(step)).map(Into::into).collect()
        };
        Self { masker: Masker::new(Default::default(), masked), ignored: ignored.iter().map(steps).collect() }
    }

    fn ignores(&self, path: &[String]) -> bool {
        self.ignored.iter().any(|ignored| match &ignored[..] {
            [name] => path.last() == Some(name),
            steps => steps.len() == path.len() && steps.iter().zip(path).all(|(step, at)| step == at || step == "*"),
        })
    }

    fn normalise(&self, value: &mut Value, path: &mut Vec<String>) {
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
            // Python writes 1.0 where JavaScript writes 1.
            Value::Number(number) if number.is_f64() => {
                if let Some(whole) = number.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < 1e15) {
                    *value = (whole as i64).into();
                }
            }
            _ => {}
        }
    }

    /// `decoded` is the body without its content coding, if that could be had.
    pub fn question(&self, method: &str, target: &str, decoded: Option<&[u8]>, hash: Id) -> Question {
        let target = String::from_utf8_lossy(&self.masker.urls(target.as_bytes())).into_owned();
        let (path, query) = target.split_once('?').unwrap_or((&target, ""));
        let mut parameters = Map::new();
        for (name, value) in
            query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")))
        {
            let all = parameters
                .get(name)
                .and_then(Value::as_str)
                .map_or(value.into(), |earlier| format!("{earlier}&{value}"));
            parameters.insert(name.into(), all.into());
        }
        let text = decoded.and_then(|bytes| as_text(bytes).filter(|text| text.len() == bytes.len()));
        let body_len = text.map_or(0, str::len);
        let body = match text.map(|text| (text, json::parse(text.as_bytes()))) {
            Some((_, Ok(value))) => value,
            Some((text, Err(_))) if text.len() <= LARGEST_EXPLAINED => text.into(),
            Some((text, Err(_))) => Id::of(text.as_bytes()).to_string().into(),
            None => hash.to_string().into(),
        };
        let [query, body] = [parameters.into(), body].map(|mut value: Value| {
            self.normalise(&mut value, &mut Vec::new());
            value
        });
        Question { method: method.into(), path: path.into(), query, body, body_len }
    }
}

impl Question {
    pub fn key(&self) -> Id {
        self.key_with(&self.body)
    }

    /// The key of a recording of this request that knows only the `hash` of its body.
    pub fn key_by_hash(&self, hash: Id) -> Id {
        self.key_with(&hash.to_string().into())
    }

    /// The key that it had behind a base URL, where LangChain does not ask for a stream's token counts.
    pub fn key_behind_base_url(&self) -> Option<Id> {
        let mut members = self.body.get(STREAM_OPTIONS).and(self.body.as_object())?.clone();
        members.retain(|key, _| key != STREAM_OPTIONS);
        Some(self.key_with(&members.into()))
    }

    fn key_with(&self, body: &Value) -> Id {
        let mut hasher = Hasher::default();
        write!(hasher, "{} {}\n{}\n{body}", self.method, self.path, self.query).expect("a hasher takes any bytes");
        hasher.id()
    }

    pub fn changes_in_body(&self, asked: &Self) -> Vec<Change> {
        if self.body_len.max(asked.body_len) <= LARGEST_EXPLAINED || self.body == asked.body {
            return changes(&self.body, &asked.body);
        }
        let limit = LARGEST_EXPLAINED >> 20;
        let size = |question: &Self| Some(format!("{} bytes", question.body_len).into());
        let path = format!("the body (over the limit of {limit} MiB for saying where)");
        vec![Change { path, before: size(self), after: size(asked) }]
    }
}
