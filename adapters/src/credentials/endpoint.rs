//! What a request's path says about the bodies of its exchange.

use crate::{
    model::{Api, PathResemblance, resolved_path},
    names::{Sensitivity, classify, split_words},
};

/// A path that ends in one of these words hands out or takes credentials, as does a path with a credential's name.
const LOGIN_WORDS: [&str; 16] = [
    "serviceaccounts",
    "accounts",
    "authenticate",
    "authorize",
    "auths",
    "code",
    "in",
    "login",
    "logon",
    "register",
    "session",
    "sessions",
    "signin",
    "signup",
    "up",
    "devicecode",
];
/// How many segments at the end of a path are searched for a credential's name, as in `/api-keys/7/rotate`.
const SEGMENTS_SEARCHED: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// Vaguely named fields, such as `key` and `code`, are credentials here.
    Login,
    /// Prompts and answers are free text, so only the fields around them can be credentials.
    Model,
    Other,
}

impl Endpoint {
    /// Classifies `path`, which has no query.
    pub fn at(path: &str) -> Self {
        if PathResemblance::of(path) != PathResemblance::None || Api::find("POST", path).is_some() {
            return Self::Model;
        }
        let path = resolved_path(path);
        let is_login = path.rsplit('/').take(SEGMENTS_SEARCHED).enumerate().any(|(from_end, segment)| {
            let is_login_word =
                |word: &[u8]| LOGIN_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()));
            let last_word = split_words(segment.as_bytes()).last();
            classify(segment.as_bytes()) >= Sensitivity::Mention
                || (from_end == 0 && last_word.is_some_and(is_login_word))
        });
        if is_login { Self::Login } else { Self::Other }
    }

    /// Classifies the request for `path`, and its response. The response is `None` if it is certainly a model's answer,
    /// which is all free text.
    pub fn of_exchange(path: &str) -> [Option<Self>; 2] {
        if PathResemblance::of(path) == PathResemblance::Exact {
            return [Some(Self::Model), None];
        }
        [Some(Self::at(path)); 2]
    }
}
