//! The options for a run, and the event that records them.

use std::{collections::BTreeMap, time::Duration};

use percent_encoding::percent_decode_str;
use tapstone_adapters::{
    credentials::{Endpoint, Headers, Masker},
    model::Call,
};
use tapstone_core::{
    Artifact, Moment, canonical,
    event::{self, Omitted, RunStarted, Typed},
    provenance::ClockAssurance,
};
use tapstone_relay::{Direction, Origin};
use tapstone_store::Item;
use wildmatch::WildMatch;

use crate::Summary;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// Traffic comes first. What cannot be queued within `max_stall` passes unrecorded, inside a declared gap.
    FailOpen { max_stall: Duration },
    /// The record comes first. No message is completed until its event is durable.
    FailClosed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    Content,
    Digest,
}

/// What to keep of the bodies of matching exchanges.
#[derive(Clone, Debug)]
pub struct Rule {
    host: WildMatch,
    path: WildMatch,
    keep: Keep,
}

pub struct Options {
    pub policy: Policy,
    pub masker: Masker,
    /// The retention rules, of which the first that matches applies.
    pub rules: Vec<Rule>,
    /// Larger bodies are digest-only.
    pub max_body: u64,
    /// The budget for all capture held in memory.
    pub memory: usize,
    pub seal_at: u64,
    pub session: Option<String>,
    /// The last anchor that an earlier run wrote down. If the ledger has lost it, a gap says so.
    pub anchored: Option<tapstone_core::Anchor>,
    /// The header that names the user of a request.
    pub user_header: Option<String>,
    /// A callback that gets the facts of each model call as soon as they are read. It must not block.
    pub observe_call: Option<CallObserver>,
}

pub type CallObserver = Box<dyn Fn(&Summary, &Call) + Send + Sync>;

/// What becomes of one exchange's bodies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum BodyRetention {
    Content,
    /// The request's credentials are masked, and the answer's unless it is certainly a model's.
    Masked([Option<Endpoint>; 2]),
    Digest(Omitted),
}

impl BodyRetention {
    /// Returns how to look for credentials in one message, if they are to be masked.
    pub fn masking(&self, direction: Direction) -> Option<Endpoint> {
        if let Self::Masked(endpoints) = self { endpoints[direction as usize] } else { None }
    }

    pub fn omitted(&self) -> Option<Omitted> {
        if let Self::Digest(why) = self { Some(why.clone()) } else { None }
    }
}

impl Rule {
    /// Creates a rule. `*` matches anything. `host` is matched with and without its port, and `path` as a prefix.
    pub fn new(host: &str, path: &str, keep: Keep) -> Self {
        Self {
            host: WildMatch::new(host.to_ascii_lowercase().trim_end_matches('.')),
            path: WildMatch::new(&format!("{path}*")),
            keep,
        }
    }
}

impl Options {
    /// Decides what to keep of an exchange. The user's rules come before the built-in ones for weights and credentials.
    pub(crate) fn retention(&self, origin: Option<&Origin>, path: &str) -> BodyRetention {
        let decoded = percent_decode_str(path).decode_utf8_lossy();
        let (host, port) = origin.map_or(("", 0), |origin| (origin.host.trim_end_matches('.'), origin.port));
        let applies = |rule: &&Rule| {
            rule.path.matches(&decoded) && (rule.host.matches(host) || rule.host.matches(&format!("{host}:{port}")))
        };
        let is_weights = decoded.contains("/api/blobs/") || decoded.ends_with("/api/blobs");
        match self.rules.iter().find(applies).map(|rule| rule.keep).or(is_weights.then_some(Keep::Digest)) {
            Some(Keep::Content) => BodyRetention::Content,
            Some(Keep::Digest) => BodyRetention::Digest(Omitted::RetentionRule),
            None => BodyRetention::Masked(Endpoint::of_exchange(path)),
        }
    }

    pub(crate) fn run_started(&self, at: Moment) -> Item {
        let describe = |host: String, path: String, keep| {
            [("host", host), ("path", path), ("keep", if keep == Keep::Content { "content" } else { "digest" }.into())]
        };
        let rules = self.rules.iter().map(|rule| describe(rule.host.to_string(), rule.path.to_string(), rule.keep));
        let rules = rules.chain([describe("*".into(), "*/api/blobs/*".into(), Keep::Digest)]);
        let masked = [("host", "*".into()), ("path", "*".into()), ("keep", "masked".into())];
        let rules: Vec<BTreeMap<_, _>> = rules.chain([masked]).map(Into::into).collect();
        let rules = canonical::encode(&rules).expect("strings have a canonical form");
        let artifact = Artifact::of(&rules);
        let mut started = RunStarted { version: Some(env!("CARGO_PKG_VERSION").into()), ..Default::default() };
        match self.policy {
            Policy::FailOpen { max_stall } => {
                started.policy = Some(event::Policy::FailOpen);
                started.max_stall = Some(max_stall.as_micros() as u64);
            }
            Policy::FailClosed => started.policy = Some(event::Policy::FailClosed),
        }
        started.headers = Some(match self.masker.headers() {
            Headers::Masked => event::Headers::Masked,
            Headers::Exact => event::Headers::Exact,
            Headers::Names => event::Headers::Names,
        });
        started.user_header = self.user_header.clone();
        started.max_body = Some(self.max_body);
        started.clock_source = Some("system-clock".into());
        started.clock_assurance = Some(ClockAssurance::Local);
        started.retention_rules = Some(artifact);
        Item::of(started.entry(at), vec![(artifact.id, rules.into())], at.wall)
    }
}
