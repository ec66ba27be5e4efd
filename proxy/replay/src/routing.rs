//! Deciding which requests go through to their server instead of being replayed. No model call goes through.

use hyper::{Method, header::UPGRADE, http::request::Parts};
use tapstone_adapters::{
    json,
    model::{PathResemblance, resolved_path},
};
use tapstone_relay::Origin;

use crate::{Listing, Network};

const OLLAMA_PORT: u16 = 11434;
/// Endings of model APIs that applications use for their own routes too. These APIs all need a model's name in the
/// body.
const COMMON_ENDINGS: [&str; 6] = ["/chat", "/messages", "/generate", "/embed", "/api/completion", "/api/embeddings"];
/// What Ollama serves under `/api/` besides calls to a model.
const OLLAMA_CATALOGUE: [&str; 10] =
    ["blobs", "copy", "create", "delete", "ps", "pull", "push", "show", "tags", "version"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Replay,
    /// Replay the request, although it was addressed to the application itself.
    Withhold,
    Pass,
    PassUnlessItNamesAModel,
}

/// What a request's head says about whether it runs a model.
#[derive(Clone, Copy, PartialEq)]
enum ModelCall {
    No,
    IfItNamesAModel,
    Yes,
}

/// Decides the route of the requests to one server.
pub(crate) struct Router<'a> {
    pub network: &'a dyn Network,
    pub server: &'a Origin,
    /// Whether the library knows the server as a model server.
    pub is_model_server: bool,
}

impl Router<'_> {
    /// Chooses a request's route by its head. This call may block.
    pub fn route(&self, head: &Parts) -> Route {
        let path = resolved_path(head.uri.path()).to_ascii_lowercase();
        match call(head, &path) {
            ModelCall::No if self.is_open_to(&path) || self.is_applications() => Route::Pass,
            ModelCall::No => Route::Replay,
            // A chat application sends its own server the model that the user chose.
            ModelCall::IfItNamesAModel if path != "/v1/messages" && self.is_applications() => Route::Pass,
            ModelCall::IfItNamesAModel if self.is_open_to(&path) && !self.is_model_server => {
                Route::PassUnlessItNamesAModel
            }
            _ if self.is_applications() => Route::Withhold,
            _ => Route::Replay,
        }
    }

    /// Returns whether a tunnel may go through unread. We can intercept TLS, so a TLS tunnel goes through only to the
    /// application itself. This call may block.
    pub fn passes_unread(&self, is_tls: bool) -> bool {
        let is_passed = !is_tls && self.network.listing(self.server) == Listing::Passed;
        !self.is_model_server && (is_passed || self.is_applications())
    }

    fn is_open_to(&self, path: &str) -> bool {
        match self.network.listing(self.server) {
            Listing::Passed => true,
            _ if self.server.port == OLLAMA_PORT => false,
            Listing::Exempt => !(self.is_model_server && is_catalogue(path)),
            Listing::Unlisted => self.server.is_loopback() && !self.is_model_server,
        }
    }

    fn is_applications(&self) -> bool {
        self.server.is_loopback() && self.server.port != OLLAMA_PORT && self.network.is_applications(self.server.port)
    }
}

fn call(head: &Parts, path: &str) -> ModelCall {
    let is_post = head.method.as_str().eq_ignore_ascii_case(Method::POST.as_str());
    let is_common = COMMON_ENDINGS.iter().any(|ending| path.ends_with(ending));
    let likeness = PathResemblance::of(path);
    // A WebSocket has no body to judge by.
    let is_model_socket = likeness == PathResemblance::Exact && !is_common || path.ends_with("/responses");
    match likeness {
        PathResemblance::None => ModelCall::No,
        _ if head.headers.contains_key(UPGRADE) && is_model_socket => ModelCall::Yes,
        _ if !is_post => ModelCall::No,
        _ if is_common => ModelCall::IfItNamesAModel,
        PathResemblance::Loose if path.ends_with("/responses") => ModelCall::IfItNamesAModel,
        _ => ModelCall::Yes,
    }
}

/// Returns whether the path lists or manages models.
fn is_catalogue(path: &str) -> bool {
    let steps: Vec<&str> = path.split('/').collect();
    steps.contains(&"models") || steps.windows(2).any(|pair| pair[0] == "api" && OLLAMA_CATALOGUE.contains(&pair[1]))
}

/// Returns whether a model server lists or describes its models at this path. Applications seldom use these exact
/// paths.
pub(crate) fn lists_models(path: &str) -> bool {
    ["/api/tags", "/api/show", "/api/ps", "/v1/models"].contains(&path) || path.starts_with("/v1/models/")
}

/// Returns whether the body names a model. A body that could not be decoded is assumed to.
pub(crate) fn names_a_model(decoded: Option<&[u8]>) -> bool {
    const KEY: &str = "model";
    let Some(body) = decoded else { return true };
    match json::parse(body) {
        Ok(value) => value.as_object().is_some_and(|members| members.keys().any(|key| key.eq_ignore_ascii_case(KEY))),
        // Ollama takes JSON that has other bytes after it.
        Err(_) => {
            body.trim_ascii_start().starts_with(b"{")
                && body.windows(KEY.len()).any(|word| word.eq_ignore_ascii_case(KEY.as_bytes()))
        }
    }
}
