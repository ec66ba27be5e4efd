//! Recognises the hosts that serve models.

use std::{net::IpAddr, sync::LazyLock};

use wildmatch::WildMatch;

/// The vendors' hosts. A host that wants a client certificate, such as `mtls.api.openai.com`, cannot be intercepted and
/// must not match.
const HOSTS: &[&str] = &[
    // OpenAI, with its regions, and Codex under a ChatGPT login.
    "api.openai.com",
    "??.api.openai.com",
    "chatgpt.com",
    "gov.chatgpt.com",
    "api.anthropic.com",
    // Gemini, its command-line agents under a Google login, and Vertex.
    "generativelanguage.googleapis.com",
    "cloudcode-pa.googleapis.com",
    "daily-cloudcode-pa.googleapis.com",
    "aiplatform.googleapis.com",
    "*-aiplatform.googleapis.com",
    "aiplatform.*.rep.googleapis.com",
    "claude.googleapis.com",
    // AWS.
    "bedrock-runtime.*.api.aws",
    "bedrock-runtime-fips.*.api.aws",
    "bedrock-mantle.*.api.aws",
    "aws-external-anthropic.*.api.aws",
    // Azure.
    "*.openai.azure.com",
    "*.cognitiveservices.azure.com",
    "*.services.ai.azure.com",
    "*.models.ai.azure.com",
    "*.inference.ai.azure.com",
    // GitHub's Copilot, with a host for each plan, and its other models.
    "api.githubcopilot.com",
    "api.*.githubcopilot.com",
    "models.github.ai",
    // Others.
    "ollama.com",
    "api.mistral.ai",
    "api.groq.com",
    "api.deepseek.com",
    "api.x.ai",
    "api.cohere.com",
    "api.together.xyz",
    "api.fireworks.ai",
    "api.perplexity.ai",
    "api.cerebras.ai",
    "opencode.ai",
    "openrouter.ai",
    "router.huggingface.co",
];

/// Anybody can name a bucket under `amazonaws.com`, so a region there is spelt out and is never a `*`.
const AWS_SERVICES: [&str; 2] = ["bedrock-runtime", "bedrock-runtime-fips"];
const AWS_DIRECTIONS: [&str; 9] =
    ["east", "west", "north", "south", "central", "northeast", "southeast", "gov-east", "gov-west"];

/// A host serves models if it has one of these words in its name.
const HOST_WORDS: &[&str] = &[
    "aiplatform",
    "anthropic",
    "bedrock",
    "cerebras",
    "chatgpt",
    "claude",
    "cloudcode",
    "cognitiveservices",
    "cohere",
    "deepinfra",
    "deepseek",
    "fireworks",
    "generativelanguage",
    "githubcopilot",
    "groq",
    "inference",
    "litellm",
    "llm",
    "mistral",
    "ollama",
    "openai",
    "openrouter",
    "perplexity",
    "replicate",
    "together",
    "vllm",
];
/// A host may also serve models if its name ends like one of these.
const HOST_ENDINGS: &[&str] = &[".ai", ".ai.azure.com", "router.huggingface.co", ".endpoints.huggingface.cloud"];
/// People run their own model servers under names like these.
const PRIVATE_ENDINGS: &[&str] = &[".localhost", ".local", ".internal", ".lan", ".home.arpa", ".ts.net"];
const OLLAMA_PORT: &str = "11434";

/// Returns patterns for the hosts of well-known model APIs. `*` stands for any text, and `?` for one character.
pub fn vendor_hosts() -> Vec<String> {
    let in_regions = |service| AWS_DIRECTIONS.map(|direction| format!("{service}.??-{direction}-?.amazonaws.com"));
    HOSTS.iter().map(ToString::to_string).chain(AWS_SERVICES.into_iter().flat_map(in_regions)).collect()
}

/// Returns whether `host` is a vendor's. `host` must be in lower case, with no port or final dot.
fn is_vendor_host(host: &str) -> bool {
    static PATTERNS: LazyLock<Vec<WildMatch>> =
        LazyLock::new(|| vendor_hosts().iter().map(|pattern| WildMatch::new(pattern)).collect());
    PATTERNS.iter().any(|pattern| pattern.matches(host))
}

/// Returns whether `origin`, a host and port with or without a scheme, is a well-known vendor's.
pub fn is_vendor_origin(origin: &str) -> bool {
    is_vendor_host(&host_and_port(origin).0)
}

/// Returns whether the name or the port of `origin` suggests that it serves models.
pub fn is_model_origin(origin: &str) -> bool {
    let (host, port) = host_and_port(origin);
    port == OLLAMA_PORT
        || is_vendor_host(&host)
        || host.split(['.', '-']).any(|word| HOST_WORDS.contains(&word))
        || HOST_ENDINGS.iter().any(|ending| host.ends_with(ending))
}

/// Returns whether `origin` may be somebody's own machine. Any IP address may be, since it names no service.
pub fn is_private_origin(origin: &str) -> bool {
    let (host, port) = host_and_port(origin);
    port == OLLAMA_PORT
        || host.parse::<IpAddr>().is_ok()
        || !host.contains('.')
        || PRIVATE_ENDINGS.iter().any(|ending| host.ends_with(ending))
}

/// Returns an origin's host as it is written, and its port if it names one.
pub fn split_origin(origin: &str) -> (&str, Option<&str>) {
    let authority = origin.split_once("://").map_or(origin, |(_, authority)| authority);
    match authority.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, Some(port)),
        _ => (authority, None),
    }
}

pub(super) fn host_and_port(origin: &str) -> (String, &str) {
    let (host, port) = split_origin(origin);
    (host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase(), port.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regional_hosts_match() {
        for host in [
            "eu.api.openai.com",
            "europe-west4-aiplatform.googleapis.com",
            "aiplatform.us.rep.googleapis.com",
            "bedrock-runtime.ap-southeast-2.amazonaws.com",
            "bedrock-runtime-fips.us-gov-west-1.amazonaws.com",
            "bedrock-mantle.us-east-1.api.aws",
            "team.services.ai.azure.com",
            "api.business.githubcopilot.com",
        ] {
            assert!(is_vendor_host(host), "{host}");
        }
    }

    #[test]
    fn logins_buckets_telemetry_and_hosts_that_want_a_client_certificate_do_not() {
        for host in [
            "auth.openai.com",
            "mtls.api.openai.com",
            "mtls-eu.api.openai.com",
            "ab.chatgpt.com",
            "notchatgpt.com",
            "oauth2.googleapis.com",
            "us-central1-aiplatform.mtls.googleapis.com",
            "x-aiplatform.storage.googleapis.com",
            "bedrock-runtime.s3.amazonaws.com",
            "bedrock-runtime.s3-us-west-2.amazonaws.com",
            "bedrock-runtime.us-east-1.s3.us-east-1.amazonaws.com",
            "sts.us-east-1.amazonaws.com",
            "telemetry.business.githubcopilot.com",
            "api.openai.com.example",
        ] {
            assert!(!is_vendor_host(host), "{host}");
        }
    }

    #[test]
    fn a_name_or_a_port_can_suggest_a_model_server() {
        for origin in
            ["https://API.openai.com.", "bedrock-runtime.us-east-1.amazonaws.com:443", "gpu:11434", "llm.test:1"]
        {
            assert!(is_model_origin(origin), "{origin}");
        }
        for origin in ["https://example.com", "files.example.org:443", "https://mail.example.net"] {
            assert!(!is_model_origin(origin), "{origin}");
        }
    }
}
