//! The flags that are settings. `tapstone_config` checks their values, as it does for variables and settings files.

use std::collections::BTreeMap;

use clap::{
    Arg, ArgAction, ArgMatches,
    builder::{BoolValueParser, StringValueParser, TypedValueParser},
};

const KEPT: &str = "What is kept";
const HTTPS: &str = "HTTPS";
const REMOTE: &str = "Other machines";
const FLEET: &str = "Other systems";
const LIMITS: &str = "Limits";

/// The value of a flag that is a setting. This type tells such flags from others of the same name, such as a filter.
#[derive(Clone)]
struct SettingText(Option<String>);

/// Declares a setting that takes one value.
pub fn value(setting: &'static str, value_name: &'static str, help: &'static str) -> Arg {
    let parser = StringValueParser::new().map(|text| SettingText(Some(text)));
    Arg::new(setting).long(setting.replace('_', "-")).value_name(value_name).help(help).value_parser(parser)
}

/// Declares a setting that can be given several times.
pub fn list(setting: &'static str, value_name: &'static str, help: &'static str) -> Arg {
    value(setting, value_name, help).action(ArgAction::Append)
}

/// Declares a setting that is turned on by naming it.
pub fn switch(setting: &'static str, help: &'static str) -> Arg {
    let parser = BoolValueParser::new().map(|is_on| SettingText(is_on.then(|| "true".into())));
    Arg::new(setting).long(setting.replace('_', "-")).help(help).action(ArgAction::SetTrue).value_parser(parser)
}

/// Returns the values that were given on the command line, by the name of their setting.
pub fn given(matches: &ArgMatches) -> BTreeMap<String, Vec<String>> {
    let mut given = matches.subcommand().map(|(_, inner)| given(inner)).unwrap_or_default();
    for id in matches.ids() {
        if let Ok(Some(values)) = matches.try_get_many::<SettingText>(id.as_str()) {
            given.insert(id.to_string(), values.filter_map(|value| value.0.clone()).collect());
        }
    }
    given
}

/// Returns the flags that every command takes.
pub fn global() -> [Arg; 4] {
    [
        list("mute", "WORD", "Do not show this warning, such as length-limit").display_order(903).hide_short_help(true),
        value("ledger", "DIR", "The ledger's folder [default: tapstone/ledger in your data folder]").display_order(900),
        value(
            "config",
            "FILE",
            "The project's settings file, laid over ~/.config/tapstone/tapstone.toml [default: ./tapstone.toml]",
        )
        .display_order(901),
        value("prices", "FILE", "Prices for the cost of calls, in the form of LiteLLM's price file")
            .display_order(902)
            .hide_short_help(true),
    ]
    .map(|flag| flag.global(true))
}

pub fn encrypt_to() -> Arg {
    list("encrypt_to", "RECIPIENT", "Encrypt the content in the store to this age public key")
}

pub fn identity() -> Arg {
    value("identity", "FILE", "The age secret key, to read an encrypted store")
}

/// Returns the flags of `serve` and `ollama`, which may run for months and so can also prune.
pub fn service() -> Vec<Arg> {
    let mut flags = recording();
    flags.extend([
        value("keep_for", "TIME", "Erase content once it is this old, as in 30d. The records stay").help_heading(KEPT),
        value(
            "keep_at_most",
            "SIZE",
            "Drop the oldest content when the ledger takes more than this on the disk. A store keeps its copy",
        )
        .help_heading(KEPT),
    ]);
    flags
}

/// Returns the flags of every command that records.
pub fn recording() -> Vec<Arg> {
    vec![
        value("listen", "ADDR", "Where to listen [default: 127.0.0.1:11435]"),
        list("upstream", "URL", "The server to pass requests to [default: OLLAMA_HOST, else 127.0.0.1:11434]. NAME=URL adds one under /NAME"),
        value("policy", "POLICY", "If recording cannot keep up: fail-open lets traffic pass unrecorded (default), and fail-closed makes it wait"),
        value("session", "NAME", "A name for this run, to filter by later"),
        switch("quiet", "Print no line for each exchange").short('q'),
        value("ask_ollama", "BOOL", "Ask Ollama which weights and window it has loaded, and record the answer [default: false]").num_args(0..=1).require_equals(true).default_missing_value("true"),
        value("user_header", "NAME", "The header that names the user of a request, as a gateway in front sets it").hide_short_help(true),
        switch("ui", "Also start the web viewer, and print its link"),
        value("anchor_file", "FILE", "Append the ledger's head to this file, for `verify --expect-file`. Keep it where the ledger's writer cannot rewrite it"),
        value("anchor_every", "TIME", "How often, besides at the stop [default: 1m]").hide_short_help(true),
        value("checkpoint_key", "FILE", "With each anchor, append a checkpoint signed by this OpenSSH Ed25519 key"),
        list("intercept", "HOST", "Decrypt and record HTTPS to this host; * matches anything [default: none]").help_heading(HTTPS),
        value("upstream_ca", "FILE", "More root certificates to verify servers with, as PEM").help_heading(HTTPS),
        value("ca_dir", "DIR", "Where the local CA is kept [default: tapstone/ca in your data folder]").help_heading(HTTPS),
        value("headers", "MODE", "Header values to keep: masked (all but credentials; default), exact (all) or names (none)").help_heading(KEPT),
        list("mask", "NAME", "Another header or URL parameter to mask").help_heading(KEPT),
        list("keep_header", "NAME", "A header not to mask").help_heading(KEPT),
        list("digest_only", "HOST/PATH", "Keep only the hashes of bodies for this host or path; * matches anything").help_heading(KEPT),
        value("max_body", "SIZE", "Keep only the hash of a larger body [default: 256MiB]").help_heading(KEPT),
        switch("allow_remote", "Allow --listen beyond loopback. Forward proxying then needs the proxy token").help_heading(REMOTE),
        value("proxy_token", "TOKEN", "The proxy token; prefer TAPSTONE_PROXY_TOKEN [default: a new one each time]").help_heading(REMOTE),
        list("allow_host", "NAME", "Another name by which clients may reach tapstone, besides local ones; * matches anything").help_heading(REMOTE),
        value("push", "URL", "Keep a copy in this store: s3://BUCKET/PREFIX or file:///PATH").help_heading(FLEET),
        value("push_every", "TIME", "How often, besides at the stop [default: 1m]").help_heading(FLEET),
        encrypt_to().help_heading(FLEET),
        identity().help_heading(FLEET).hide_short_help(true),
        value("alert", "COMMAND", "Run this on a gap, a failing disk or push, damage, or a secret that was sent. It gets JSON on stdin").help_heading(FLEET),
        value("otlp", "URL", "Send a span for each exchange to this OTLP/HTTP collector, or with `env` to the one in OTEL_EXPORTER_OTLP_ENDPOINT").help_heading(FLEET),
        switch("otlp_content", "Put URLs, prompts and answers in the spans").help_heading(FLEET),
        value("metrics", "ADDR", "Serve /metrics and /healthz at this address").help_heading(FLEET),
        value("max_stall", "TIME", "Under fail-open, how long traffic may wait for the recorder [default: 250ms]").help_heading(LIMITS).hide_short_help(true),
        value("memory", "SIZE", "Memory for all buffered capture [default: 32MiB]").help_heading(LIMITS).hide_short_help(true),
        value("seal_at", "SIZE", "Compress a segment or pack once it is this large [default: 64MiB]").help_heading(LIMITS).hide_short_help(true),
        value("max_head", "SIZE", "The largest head [default: 512KiB]").help_heading(LIMITS).hide_short_help(true),
        value("max_connections", "N", "Client connections at once [default: 4096]").help_heading(LIMITS).hide_short_help(true),
        value("head_timeout", "TIME", "From a request head's first byte to its last [default: 60s]").help_heading(LIMITS).hide_short_help(true),
        value("idle_timeout", "TIME", "Close a connection that is idle between exchanges for this long [default: 15m]").help_heading(LIMITS).hide_short_help(true),
        value("stop_grace", "TIME", "How long running exchanges may go on after a stop [default: 2s]").help_heading(LIMITS).hide_short_help(true),
    ]
}
