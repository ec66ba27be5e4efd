//! The hosts of the vendors' model APIs.

use std::sync::LazyLock;

use wildmatch::WildMatch;

/// Hosts that want a client certificate, such as `mtls.api.openai.com`, must not match: it cannot be intercepted.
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

/// Patterns for the hosts of well-known model APIs. `*` stands for any text, and `?` for one character.
pub fn vendor_hosts() -> Vec<String> {
    let in_regions = |service| AWS_DIRECTIONS.map(|direction| format!("{service}.??-{direction}-?.amazonaws.com"));
    HOSTS.iter().map(ToString::to_string).chain(AWS_SERVICES.into_iter().flat_map(in_regions)).collect()
}

/// `host` is in lower case, with no port or final dot.
pub(super) fn is_vendor_host(host: &str) -> bool {
    static PATTERNS: LazyLock<Vec<WildMatch>> =
        LazyLock::new(|| vendor_hosts().iter().map(|pattern| WildMatch::new(pattern)).collect());
    PATTERNS.iter().any(|pattern| pattern.matches(host))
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
}
