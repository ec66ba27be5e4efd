//! Matches the paths of model APIs, in any spelling that a server would accept.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// How a request's path is compared with an API's path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PathMatch {
    /// The path is well known as this API's. Gateways also serve it without its `/v1`.
    Own,
    /// Other programs have the path too. A call needs an answer in the API's form, or a model's name and a failure.
    Shared,
    /// The path follows `/model/` and a model's name.
    Bedrock,
    /// The id of a stored answer follows the path.
    Stored,
    /// The path is too common as an ending, so it counts only as the whole path.
    Root,
}

/// Returns the model that a path such as `/models/NAME:verb` names.
pub(super) fn model_before_verb(path: &str) -> Option<String> {
    Some(path.rsplit('/').next()?.rsplit_once(':')?.0.into())
}

/// Compares the end of `path` ignoring case, as some routers do.
pub(super) fn ends_with(path: &str, end: &str) -> bool {
    let start = path.len().checked_sub(end.len());
    start.is_some_and(|start| path.as_bytes()[start..].eq_ignore_ascii_case(end.as_bytes()))
}

/// Returns `path` as the most lenient server would route it: without escapes, empty or dot segments, or parameters.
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
    use crate::model::{Api, PathResemblance};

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
            assert_eq!(PathResemblance::of(path), PathResemblance::Exact, "{path}");
        }
        assert!(Api::find("POST", "/v1/models/m%3AgenerateContent").is_some());
        assert!(Api::find("POST", "/api/chat/..").is_none() && Api::find("GET", "/api/chat").is_none());
        let likenesses = ["/api/show", "/rooms/7/messages", "/model/m/invoke", "/"].map(PathResemblance::of);
        assert_eq!(
            likenesses,
            [PathResemblance::None, PathResemblance::Loose, PathResemblance::Exact, PathResemblance::None]
        );
    }
}
