//! The list of all vendors' APIs, and the lookup of an API by its path.

use super::{
    Kind, anthropic,
    api::Api,
    bedrock, code_assist, cohere, forms, gemini, interactions, llama_cpp, lm_studio, ollama, openai,
    paths::{PathMatch, ends_with, resolved_path},
    responses, scoring, sglang, vertex,
};

impl Api {
    /// Returns the API that a request to `path` may be a call to, however the path is spelt. `path` has no query.
    pub fn find(method: &str, path: &str) -> Option<&'static Self> {
        let is_post = method.eq_ignore_ascii_case("POST");
        let routed = resolved_path(path);
        if method.eq_ignore_ascii_case("DELETE") {
            return ollama::DELETE.is_at(&routed).then_some(&ollama::DELETE);
        }
        if !is_post && !method.eq_ignore_ascii_case("GET") {
            return None;
        }
        let called = if is_post { Self::at(&routed) } else { None };
        let polled = if is_post { routed.strip_suffix("/cancel") } else { Some(&*routed) };
        called.or_else(|| {
            [&responses::POLL, &interactions::POLL].into_iter().find(|api| polled.is_some_and(|path| api.is_at(path)))
        })
    }

    pub(super) fn at(routed: &str) -> Option<&'static Self> {
        VENDORS.iter().copied().flatten().find(|api| api.is_at(routed))
    }
}

/// Every vendor's endpoints. The first endpoint whose path matches parses the call.
const VENDORS: &[&[Api]] = &[
    ollama::APIS,
    openai::APIS,
    responses::APIS,
    anthropic::APIS,
    code_assist::APIS,
    gemini::APIS,
    interactions::APIS,
    vertex::APIS,
    bedrock::APIS,
    lm_studio::APIS,
    cohere::APIS,
    llama_cpp::APIS,
    sglang::APIS,
    forms::APIS,
    scoring::APIS,
];

/// The ends of paths that run a model, and for which there is no parser.
const UNREAD_PATHS: &[&str] = &[
    "/v1/realtime",
    "/openai/realtime",
    "/v1/realtime/calls",
    "/v1/batches",
    "/messages/batches",
    "/v1/complete",
    "/v1/ocr",
    "/v1/videos",
    "/threads/runs",
    "/submit_tool_outputs",
    "/audio/speech",
    "/generate_stream",
    "/converse",
    "/converse-stream",
    "/invoke-with-response-stream",
    "/invoke-with-bidirectional-stream",
    "/backend-api/conversation",
    "/backend-api/f/conversation",
    ":predictLongRunning",
    ":batchGenerateContent",
    ":asyncBatchEmbedContent",
    "/async-invoke",
    ":serverStreamingPredict",
    ".BidiGenerateContent",
    "Service/BidiGenerateContent",
    "Service/GenerateContent",
    "Service/StreamGenerateContent",
    "Service/EmbedContent",
    "Service/BatchEmbedContents",
    "Service/Predict",
    "Service/RawPredict",
    "Service/StreamRawPredict",
    "Service/ServerStreamingPredict",
];

/// How much a path looks like one that runs a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathResemblance {
    None,
    /// The path only ends like a model's, as `/messages` does. Other programs have such paths too.
    Loose,
    Exact,
}

impl PathResemblance {
    /// Classifies `path`, which has no query.
    pub fn of(path: &str) -> Self {
        let path = resolved_path(path);
        let runs_an_assistant = path.contains("/v1/threads/") && ends_with(&path, "/runs");
        if runs_an_assistant || UNREAD_PATHS.iter().any(|end| ends_with(&path, end)) {
            return Self::Exact;
        }
        match Api::at(&path) {
            Some(api) if api.kind == Kind::Management || api.path_match == PathMatch::Root => Self::None,
            Some(api) if ends_with(&path, api.path) => Self::Exact,
            Some(_) => Self::Loose,
            None => Self::None,
        }
    }
}
