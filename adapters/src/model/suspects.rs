//! Decides whether a request that no parser understood may have run a model. Only known harmless ones are ruled out.

use std::sync::LazyLock;

use regex::bytes::Regex;
use wildmatch::WildMatch;

use super::{hosts::host_and_port, paths::resolved_path};

/// The ends of paths that run no model, although their requests go to a model's server or name a model.
const HARMLESS_PATHS: &[&str] = &[
    // Counting and preparing tokens.
    "/count_tokens",
    "/count-tokens",
    "/responses/input_tokens",
    ":counttokens",
    ":computetokens",
    "/tokenize",
    "/detokenize",
    "/apply-template",
    // Ollama's management, account and web tools.
    "/api/blobs/*",
    "/api/show",
    "/api/pull",
    "/api/push",
    "/api/create",
    "/api/copy",
    "/api/delete",
    "/api/me",
    "/api/signout",
    "/api/web_search",
    "/api/web_fetch",
    "/api/experimental/web_search",
    "/api/experimental/web_fetch",
    // Stored files and conversations.
    "/v1/files",
    "/v1beta/files",
    "/v1/uploads",
    "/v1/uploads/*/parts",
    "/v1/uploads/*/complete",
    "/v1/conversations",
    "/v1/conversations/*/items",
    // Logins.
    "/oauth/token",
    "/oauth2/token",
    "/oauth2/v2.0/token",
    "/copilot_internal/v2/token",
    // Agents' settings and telemetry.
    "/api/event_logging/*",
    "/api/claude_code/metrics",
    "/api/eval/sdk-*",
    "/analytics-events/events",
    "v1internal:loadcodeassist",
    "v1internal:listexperiments",
    "v1internal:retrieveuserquota",
    "v1internal:recordcodeassistmetrics",
    // Tracing: OpenTelemetry, OpenAI, Langfuse, LangSmith and Datadog.
    "/v1/traces",
    "/v1/metrics",
    "/v1/logs",
    "/v1/traces/ingest",
    "/api/public/ingestion",
    "/runs/multipart",
    "/api/v2/logs",
];

/// Hosts that serve only packages or source code. Hugging Face is not among them, since it also runs models.
const PACKAGE_HOSTS: &[&str] = &[
    "pypi.org",
    "pypi.python.org",
    "files.pythonhosted.org",
    "download.pytorch.org",
    "conda.anaconda.org",
    "repo.anaconda.com",
    "registry.npmjs.org",
    "registry.yarnpkg.com",
    "nodejs.org",
    "jsr.io",
    "deno.land",
    "crates.io",
    "index.crates.io",
    "static.crates.io",
    "static.rust-lang.org",
    "proxy.golang.org",
    "sum.golang.org",
    "repo.maven.apache.org",
    "repo1.maven.org",
    "plugins.gradle.org",
    "services.gradle.org",
    "rubygems.org",
    "index.rubygems.org",
    "api.nuget.org",
    "repo.packagist.org",
    "deb.debian.org",
    "security.debian.org",
    "archive.ubuntu.com",
    "security.ubuntu.com",
    "dl-cdn.alpinelinux.org",
    "registry-1.docker.io",
    "auth.docker.io",
    "ghcr.io",
    "registry.ollama.ai",
    "github.com",
    "api.github.com",
    "codeload.github.com",
    "raw.githubusercontent.com",
    "objects.githubusercontent.com",
    "release-assets.githubusercontent.com",
    "gitlab.com",
    "bitbucket.org",
    "codeberg.org",
];

/// Returns whether `path`, which has no query, is known to run no model.
pub fn is_harmless_path(path: &str) -> bool {
    static PATTERNS: LazyLock<Vec<WildMatch>> =
        LazyLock::new(|| HARMLESS_PATHS.iter().map(|end| WildMatch::new(&format!("*{end}"))).collect());
    let path = resolved_path(path).to_lowercase();
    PATTERNS.iter().any(|pattern| pattern.matches(&path))
}

/// Returns whether `origin`, a host and port with or without a scheme, serves only packages or source code.
pub fn is_package_host(origin: &str) -> bool {
    PACKAGE_HOSTS.contains(&host_and_port(origin).0.as_str())
}

/// Returns whether a body or a URL names a model: in JSON, a form, a query, or a path such as `/models/NAME:verb`.
pub fn names_a_model(text: &[u8]) -> bool {
    static SPELLINGS: LazyLock<Regex> = LazyLock::new(|| {
        let name = "model(?:_?id|_?name|s)?";
        let spellings = [
            format!(r#""{name}"\s*:"#),
            format!(r#"; ?name="{name}""#),
            format!("(?:^|[?&]){name}="),
            r"^/\S*?(?:models/[^/?]+(?::|%3a)\w|model/\S+/(?:invoke|converse)|deployments/[^/?]+/)".into(),
        ];
        Regex::new(&format!("(?i-u){}", spellings.join("|"))).expect("the pattern is valid")
    });
    SPELLINGS.is_match(text)
}
