//! Every setting, with its default. `docs/settings.md` describes them.

use std::{path::PathBuf, time::Duration};

use bytesize::{GIB, KIB, MIB, PIB};
use toml::Value;

use crate::{
    Error, Listen, Price, Sources, Upstream,
    layers::{Layers, Origin},
    price, trust,
    values::{self, count, duration, flag, host_pattern, one_of, size, timeout},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    FailOpen,
    FailClosed,
}

/// How much of each header is recorded. The variants are ordered by how much they keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Headers {
    Names,
    Masked,
    Exact,
}

/// What to keep of the bodies of exchanges with this host and path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Retention {
    pub host: String,
    pub path: String,
    pub keeps_content: bool,
}

/// The checked settings. An `Option` is `None` if the setting is off, or if its default depends on the command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The files that were read, the project's before the user's.
    pub files: Vec<PathBuf>,
    pub warnings: Vec<String>,
    pub ledger: PathBuf,
    pub listen: Option<Listen>,
    pub upstreams: Vec<Upstream>,
    pub upstream_ca: Option<PathBuf>,
    pub intercept: Option<Vec<String>>,
    pub ca_dir: Option<PathBuf>,
    /// The folder of the viewer's named links.
    pub viewer_links: Option<PathBuf>,
    pub allow_remote: bool,
    pub allow_hosts: Vec<String>,
    pub proxy_token: Option<String>,
    pub policy: Policy,
    pub max_stall: Duration,
    pub headers: Headers,
    pub mask: Vec<String>,
    pub keep_headers: Vec<String>,
    pub user_header: Option<String>,
    pub ask_ollama: Option<bool>,
    /// A price list in LiteLLM's format. `prices`, from the settings files, take precedence over it.
    pub price_file: Option<PathBuf>,
    pub prices: Vec<Price>,
    pub retention: Vec<Retention>,
    pub keep_for: Option<Duration>,
    pub keep_at_most: Option<u64>,
    pub session: Option<String>,
    pub quiet: bool,
    /// The words of the warnings that are not shown.
    pub mute: Vec<String>,
    pub push: Option<String>,
    pub push_every: Duration,
    pub encrypt_to: Vec<String>,
    pub identity: Option<PathBuf>,
    pub alert: Option<String>,
    pub otlp: Option<String>,
    pub otlp_content: bool,
    pub metrics: Option<Listen>,
    pub ui: bool,
    pub anchor_file: Option<PathBuf>,
    pub anchor_every: Duration,
    pub checkpoint_key: Option<PathBuf>,
    pub memory: u64,
    pub max_body: u64,
    pub seal_at: u64,
    pub max_head: u64,
    pub max_connections: usize,
    pub head_timeout: Duration,
    pub idle_timeout: Duration,
    pub stop_grace: Duration,
}

impl Settings {
    pub fn load(sources: &Sources) -> Result<Self, Error> {
        let mut layers = Layers::open(sources)?;
        let settings = Self::read(sources, &mut layers)?;
        for file in layers.files.iter().filter(|file| file.origin == Origin::Found) {
            trust::require(sources, file)?;
        }
        Ok(settings)
    }

    pub(crate) fn read(sources: &Sources, layers: &mut Layers<'_>) -> Result<Self, Error> {
        let in_data_folder = |name| sources.data_folder.as_ref().map(|folder| folder.join(name));
        let policies = [("fail-open", Policy::FailOpen), ("fail-closed", Policy::FailClosed)];
        let headers = [("masked", Headers::Masked), ("exact", Headers::Exact), ("names", Headers::Names)];
        let no_home = || Error::new("--ledger", "there is no home folder to keep the ledger in; name a folder");
        let masks = layers.lists("mask", |name| Ok(name.to_owned()))?;
        let headers = layers.strictest("headers", |text| one_of(&headers, text))?.unwrap_or(Headers::Masked);
        Ok(Self {
            files: layers.files.iter().map(|file| file.path.clone()).collect(),
            ledger: layers.path("ledger")?.or_else(|| in_data_folder("ledger")).ok_or_else(no_home)?,
            listen: layers.one("listen", str::parse)?,
            upstreams: distinct(layers.list("upstream", str::parse)?.unwrap_or_default())?,
            upstream_ca: layers.path("upstream_ca")?,
            intercept: layers
                .list("intercept", host_pattern)?
                .map(|hosts| hosts.into_iter().filter(|host| host != "none").collect()),
            ca_dir: layers.path("ca_dir")?.or_else(|| in_data_folder("ca")),
            viewer_links: in_data_folder("viewer-links"),
            allow_remote: layers.one("allow_remote", flag)?.unwrap_or(false),
            allow_hosts: layers.list("allow_host", host_pattern)?.unwrap_or_default(),
            proxy_token: layers.one("proxy_token", values::token)?,
            policy: layers.one("policy", |text| one_of(&policies, text))?.unwrap_or(Policy::FailOpen),
            max_stall: layers.one("max_stall", duration)?.unwrap_or(Duration::from_millis(250)),
            headers,
            keep_headers: keep_headers(layers, &masks, headers)?,
            mask: masks.into_iter().flat_map(|(_, names)| names).collect(),
            user_header: layers.one("user_header", header_name)?,
            ask_ollama: layers.one("ask_ollama", flag)?,
            price_file: layers.path("prices")?,
            prices: tables(layers, "price", "price", price::parse)?.into_iter().flatten().collect(),
            retention: retention(layers)?,
            keep_for: layers.strictest("keep_for", values::age)?,
            keep_at_most: layers.strictest("keep_at_most", size(MIB, PIB))?,
            session: layers.one("session", values::session)?,
            quiet: layers.one("quiet", flag)?.unwrap_or(false),
            mute: layers.list("mute", |word| Ok(word.to_owned()))?.unwrap_or_default(),
            anchor_file: layers.path("anchor_file")?,
            anchor_every: layers.one("anchor_every", timeout)?.unwrap_or(Duration::from_secs(60)),
            checkpoint_key: layers.path("checkpoint_key")?,
            ui: layers.one("ui", flag)?.unwrap_or(false),
            push: layers.one("push", |url| Ok(url.to_owned()))?,
            push_every: layers.one("push_every", timeout)?.unwrap_or(Duration::from_secs(60)),
            encrypt_to: layers.list("encrypt_to", |key| Ok(key.to_owned()))?.unwrap_or_default(),
            identity: layers.path("identity")?,
            alert: layers.one("alert", |command| Ok(command.to_owned()))?,
            otlp: layers.one("otlp", |url| Ok(url.to_owned()))?,
            otlp_content: layers.strictest("otlp_content", flag)?.unwrap_or(false),
            metrics: layers.one("metrics", Listen::with_port)?,
            memory: layers.one("memory", size(MIB, 64 * GIB))?.unwrap_or(32 * MIB),
            max_body: layers.strictest("max_body", size(0, PIB))?.unwrap_or(256 * MIB),
            seal_at: layers.one("seal_at", size(4 * KIB, 4 * GIB))?.unwrap_or(64 * MIB),
            max_head: layers.one("max_head", size(KIB, 8 * MIB))?.unwrap_or(512 * KIB),
            max_connections: layers.one("max_connections", count)?.unwrap_or(4096),
            head_timeout: layers.one("head_timeout", timeout)?.unwrap_or(Duration::from_secs(60)),
            idle_timeout: layers.one("idle_timeout", timeout)?.unwrap_or(Duration::from_secs(15 * 60)),
            stop_grace: layers.one("stop_grace", duration)?.unwrap_or(Duration::from_secs(2)),
            warnings: layers.finish()?,
        })
    }
}

fn header_name(text: &str) -> Result<String, String> {
    const MAX_LEN: usize = 128;
    let name = text.trim_end_matches(':');
    let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if is_name && (1..=MAX_LEN).contains(&name.len()) {
        Ok(name.into())
    } else {
        Err(format!("{text:?} is no header's name; write one such as X-Forwarded-User"))
    }
}

fn distinct(upstreams: Vec<Upstream>) -> Result<Vec<Upstream>, Error> {
    let repeats = |at: &usize| upstreams[..*at].iter().any(|earlier| earlier.name == upstreams[*at].name);
    match (0..upstreams.len()).find(repeats) {
        Some(_) => Err(Error::new("upstream", "two have the same name, or none; tell them apart as NAME=URL")),
        None => Ok(upstreams),
    }
}

/// Returns the headers to keep unmasked. A project cannot keep a header that the user's own file hides.
fn keep_headers(
    layers: &mut Layers<'_>,
    masks: &[(Origin, Vec<String>)],
    headers: Headers,
) -> Result<Vec<String>, Error> {
    let Some((origin, mut names)) = layers.lists("keep_header", header_name)?.into_iter().next() else {
        return Ok(Vec::new());
    };
    let normalised =
        |name: &str| name.replace(|character: char| !character.is_ascii_alphanumeric(), "").to_ascii_lowercase();
    let users_masks = || masks.iter().filter(|(origin, _)| *origin == Origin::User).flat_map(|(_, names)| names);
    let is_users =
        |key: &str| layers.files.iter().any(|file| file.origin == Origin::User && file.keys.iter().any(|it| it == key));
    if matches!(origin, Origin::Named | Origin::Found) {
        let hides_all = headers == Headers::Names && is_users("headers");
        names.retain(|name| !hides_all && !users_masks().any(|masked| normalised(masked) == normalised(name)));
    }
    Ok(names)
}

/// Returns the retention rules. The first rule that matches applies, so `digest_only` comes first, then the user's
/// `[[retention]]` tables, and then the project's.
fn retention(layers: &mut Layers<'_>) -> Result<Vec<Retention>, Error> {
    let digest_only = |text: &str| {
        let rest = values::without_scheme(text);
        let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let host = host_pattern(if host.is_empty() { "*" } else { host })?;
        Ok(Retention { host, path: path.into(), keeps_content: false })
    };
    let mut rules: Vec<_> =
        layers.lists("digest_only", digest_only)?.into_iter().flat_map(|(_, rules)| rules).collect();
    rules.extend(tables(layers, "retention", "retention rule", rule)?.into_iter().rev().flatten());
    Ok(rules)
}

/// Parses each file's `[[key]]` tables. An error message refers to a table by `name` and its number.
fn tables<T>(
    layers: &mut Layers<'_>,
    key: &'static str,
    name: &str,
    read: fn(&Value) -> Result<T, String>,
) -> Result<Vec<Vec<T>>, Error> {
    let taken = layers.take_from_files(key);
    let read_file = |(at, tables): (usize, Value)| {
        let tables = if let Value::Array(tables) = tables { tables } else { vec![tables] };
        let place = |n: usize| layers.files[at].place_of(&format!("{name} {}", n + 1));
        tables
            .iter()
            .enumerate()
            .map(|(n, table)| read(table).map_err(|problem| Error::new(place(n), problem)))
            .collect()
    };
    taken.into_iter().map(read_file).collect()
}

fn rule(table: &Value) -> Result<Retention, String> {
    const KEYS: [&str; 3] = ["host", "path", "keep"];
    let table = table.as_table().ok_or("write it as a [[retention]] table with host, path and keep")?;
    if let Some(key) = table.keys().find(|key| !KEYS.contains(&key.as_str())) {
        let fix = values::suggest(key, &KEYS);
        return Err(format!("unknown key {key:?}; {fix} (other settings go above the first [[retention]])"));
    }
    let text = |key| {
        table.get(key).map(|value| value.as_str().map(str::trim).ok_or(format!("put {key} in quotes"))).transpose()
    };
    let keep = text("keep")?.ok_or("add keep = \"content\" or keep = \"digest\"")?;
    let path = text("path")?.unwrap_or_default();
    Ok(Retention {
        host: host_pattern(text("host")?.unwrap_or("*")).map_err(|fix| format!("host: {fix}"))?,
        path: if path.is_empty() || path.starts_with(['/', '*']) { path.into() } else { format!("/{path}") },
        keeps_content: one_of(&[("content", true), ("digest", false), ("digest-only", false)], keep)
            .map_err(|fix| format!("keep: {fix}"))?,
    })
}
