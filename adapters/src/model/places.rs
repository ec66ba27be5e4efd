//! Where models are called: paths in any spelling that a server would accept, and the hosts that serve them.

use std::{borrow::Cow, net::IpAddr};

use percent_encoding::percent_decode_str;

use super::hosts::is_vendor_host;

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

/// How an API's path is told from others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// It is known for this API. Gateways also serve it without its `/v1`.
    Own,
    /// Other programs or vendors have it too, so it takes an answer in the API's form, or a model's name and a failure.
    Shared,
    /// It follows `/model/` and a model's name.
    Bedrock,
    /// The id of a stored answer follows it.
    Stored,
    /// It is too common an ending to count anywhere but as the whole path.
    Root,
}

/// The model that a path such as `/models/NAME:verb` names.
pub(super) fn model_before_verb(path: &str) -> Option<String> {
    Some(path.rsplit('/').next()?.rsplit_once(':')?.0.into())
}

/// Whether `origin`, a host and port with or without a scheme, is a well-known vendor's.
pub fn is_vendor_origin(origin: &str) -> bool {
    is_vendor_host(&host_and_port(origin).0)
}

/// Whether the name or the port of `origin` suggests that it serves models.
pub fn is_model_origin(origin: &str) -> bool {
    let (host, port) = host_and_port(origin);
    port == OLLAMA_PORT
        || is_vendor_host(&host)
        || host.split(['.', '-']).any(|word| HOST_WORDS.contains(&word))
        || HOST_ENDINGS.iter().any(|ending| host.ends_with(ending))
}

/// Whether `origin` may be somebody's own machine. An address names no service at all, so it cannot be ruled out.
pub fn is_private_origin(origin: &str) -> bool {
    let (host, port) = host_and_port(origin);
    port == OLLAMA_PORT
        || host.parse::<IpAddr>().is_ok()
        || !host.contains('.')
        || PRIVATE_ENDINGS.iter().any(|ending| host.ends_with(ending))
}

pub(super) fn host_and_port(origin: &str) -> (String, &str) {
    let authority = origin.split_once("://").map_or(origin, |(_, authority)| authority);
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, port),
        _ => (authority, ""),
    };
    (host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase(), port)
}

/// Some routers match in any case.
pub(super) fn ends_with(path: &str, end: &str) -> bool {
    let start = path.len().checked_sub(end.len());
    start.is_some_and(|start| path.as_bytes()[start..].eq_ignore_ascii_case(end.as_bytes()))
}

/// The path as the most lenient server would route it: without escapes, empty or dot segments, or parameters.
pub fn resolved_path(path: &str) -> Cow<'_, str> {
    let is_plain = !path.contains(['%', ';', '\\']) && !path.contains("//") && !path.contains("/.");
    if is_plain {
        return path.trim_end_matches('/').into();
    }
    // A gateway and the server behind it may each decode it once.
    let once = percent_decode_str(path).decode_utf8_lossy();
    let twice = percent_decode_str(&once).decode_utf8_lossy();
    let mut segments = Vec::new();
    for segment in twice.split(['/', '\\']) {
        match segment.split([';', '?', '#']).next().unwrap_or_default().trim() {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name),
        }
    }
    format!("/{}", segments.join("/")).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Api, Likeness};

    #[test]
    fn a_path_is_found_in_any_spelling_that_a_server_takes() {
        for path in [
            "/api/chat",
            "/api/%63hat",
            "/api%2Fchat",
            "/api/%2563hat",
            "//api///chat/",
            "/api/./x/../chat",
            "/API/Chat",
            "/api/chat;v=1",
            "/api\\chat",
            "/gateway/api/chat/.",
        ] {
            assert_eq!(Api::find("POST", path).map(|api| api.name), Some("ollama.chat"), "{path}");
            assert_eq!(Likeness::of(path), Likeness::Exact, "{path}");
        }
        assert!(Api::find("POST", "/v1/models/m%3AgenerateContent").is_some());
        assert!(Api::find("POST", "/api/chat/..").is_none() && Api::find("GET", "/api/chat").is_none());
        let likenesses = ["/api/show", "/rooms/7/messages", "/model/m/invoke", "/"].map(Likeness::of);
        assert_eq!(likenesses, [Likeness::None, Likeness::Loose, Likeness::Exact, Likeness::None]);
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
