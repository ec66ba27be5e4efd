//! The flags of every command that records. Each is a setting, read and checked by `tapstone_config`.

use serde::Serialize;

const KEPT: &str = "What is kept";
const HTTPS: &str = "HTTPS";
const REMOTE: &str = "Other machines";
const FLEET: &str = "Other systems";
const LIMITS: &str = "Limits";

/// Those of the commands that go on for months.
#[derive(clap::Args, Serialize)]
pub struct ServiceFlags {
    #[command(flatten)]
    #[serde(flatten)]
    flags: Flags,
    /// Erase content once it is this old, as in 30d. The records stay
    #[arg(long, value_name = "TIME", help_heading = KEPT)]
    keep_for: Option<String>,
    /// Erase the oldest content when the ledger takes more than this on the disk
    #[arg(long, value_name = "SIZE", help_heading = KEPT)]
    keep_at_most: Option<String>,
}

#[derive(clap::Args, Serialize)]
pub struct Flags {
    /// Where to listen [default: 127.0.0.1:11435]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The server to pass requests to [default: OLLAMA_HOST, else 127.0.0.1:11434]. NAME=URL adds one under /NAME
    #[arg(long, value_name = "URL")]
    upstream: Vec<String>,
    /// What gives way when recording cannot keep up: fail-open (the record; default) or fail-closed (the traffic)
    #[arg(long)]
    policy: Option<String>,
    /// A name for this run, to filter by later
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// Print no line for each exchange
    #[arg(long, short)]
    quiet: bool,

    /// Ask Ollama which weights and window it has loaded, and record the answer [default: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    ask_ollama: Option<String>,
    /// The header that names the user of a request, as a gateway in front sets it
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    user_header: Option<String>,

    /// Also start the web viewer, and print its link
    #[arg(long)]
    ui: bool,
    /// Append the ledger's head to this file, for `verify --expect-file`. Keep it where the ledger's writer cannot rewrite it
    #[arg(long, value_name = "FILE")]
    anchor_file: Option<String>,
    /// How often, besides at the stop [default: 1m]
    #[arg(long, value_name = "TIME", hide_short_help = true)]
    anchor_every: Option<String>,
    /// With each anchor, append a checkpoint signed by this OpenSSH Ed25519 key
    #[arg(long, value_name = "FILE")]
    checkpoint_key: Option<String>,

    /// Decrypt and record HTTPS to this host; * matches anything [default: none]
    #[arg(long, value_name = "HOST", help_heading = HTTPS)]
    intercept: Vec<String>,
    /// More root certificates to verify servers with, as PEM
    #[arg(long, value_name = "FILE", help_heading = HTTPS)]
    upstream_ca: Option<String>,
    /// Where the local CA is kept [default: tapstone/ca in your data folder]
    #[arg(long, value_name = "DIR", help_heading = HTTPS)]
    ca_dir: Option<String>,

    /// Header values to keep: masked (all but credentials; default), exact (all) or names (none)
    #[arg(long, value_name = "MODE", help_heading = KEPT)]
    headers: Option<String>,
    /// Another header or URL parameter to mask
    #[arg(long, value_name = "NAME", help_heading = KEPT)]
    mask: Vec<String>,
    /// A header not to mask
    #[arg(long, value_name = "NAME", help_heading = KEPT)]
    keep_header: Vec<String>,
    /// Keep only the hashes of bodies for this host or path; * matches anything
    #[arg(long, value_name = "HOST/PATH", help_heading = KEPT)]
    digest_only: Vec<String>,
    /// Keep only the hash of a larger body [default: 256MiB]
    #[arg(long, value_name = "SIZE", help_heading = KEPT)]
    max_body: Option<String>,

    /// Allow --listen beyond loopback. Forward proxying then needs the proxy token
    #[arg(long, help_heading = REMOTE)]
    allow_remote: bool,
    /// The proxy token; prefer TAPSTONE_PROXY_TOKEN [default: a new one each time]
    #[arg(long, value_name = "TOKEN", help_heading = REMOTE)]
    proxy_token: Option<String>,
    /// Another name by which clients may address us, besides local ones; * matches anything
    #[arg(long, value_name = "NAME", help_heading = REMOTE)]
    allow_host: Vec<String>,

    /// Keep a copy in this store: s3://BUCKET/PREFIX or file:///PATH
    #[arg(long, value_name = "URL", help_heading = FLEET)]
    push: Option<String>,
    /// How often, besides at the stop [default: 1m]
    #[arg(long, value_name = "TIME", help_heading = FLEET)]
    push_every: Option<String>,
    /// Send a span for each exchange to this OTLP/HTTP collector, or with `env` to the one in OTEL_EXPORTER_OTLP_ENDPOINT
    #[arg(long, value_name = "URL", help_heading = FLEET)]
    otlp: Option<String>,
    /// Put URLs, prompts and answers in the spans
    #[arg(long, help_heading = FLEET)]
    otlp_content: bool,
    /// Serve /metrics and /healthz at this address
    #[arg(long, value_name = "ADDR", help_heading = FLEET)]
    metrics: Option<String>,

    /// Under fail-open, how long traffic may wait for the recorder [default: 250ms]
    #[arg(long, value_name = "TIME", help_heading = LIMITS, hide_short_help = true)]
    max_stall: Option<String>,
    /// Memory for all buffered capture [default: 32MiB]
    #[arg(long, value_name = "SIZE", help_heading = LIMITS, hide_short_help = true)]
    memory: Option<String>,
    /// Compress a segment or pack once it is this large [default: 64MiB]
    #[arg(long, value_name = "SIZE", help_heading = LIMITS, hide_short_help = true)]
    seal_at: Option<String>,
    /// The largest head [default: 512KiB]
    #[arg(long, value_name = "SIZE", help_heading = LIMITS, hide_short_help = true)]
    max_head: Option<String>,
    /// Client connections at once [default: 4096]
    #[arg(long, value_name = "N", help_heading = LIMITS, hide_short_help = true)]
    max_connections: Option<String>,
    /// From a request head's first byte to its last [default: 60s]
    #[arg(long, value_name = "TIME", help_heading = LIMITS, hide_short_help = true)]
    head_timeout: Option<String>,
    /// Close a connection that is idle between exchanges for this long [default: 15m]
    #[arg(long, value_name = "TIME", help_heading = LIMITS, hide_short_help = true)]
    idle_timeout: Option<String>,
    /// How long running exchanges may go on after a stop [default: 2s]
    #[arg(long, value_name = "TIME", help_heading = LIMITS, hide_short_help = true)]
    stop_grace: Option<String>,
}
