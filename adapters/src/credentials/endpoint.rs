//! What a request's path says about the bodies of its exchange.

use crate::{
    model::{Api, Likeness, resolved_path},
    names::{Name, classify, split_words},
};

/// A path with one of these words near its end hands out or takes credentials. So does one with a credential's name.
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
/// `/auth/login/` and `/api-keys/7/rotate` both say it within so many segments of the end.
const TELLING_SEGMENTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// Vaguely named fields, such as `key` and `code`, are credentials here.
    Login,
    /// Prompts and answers are free text, so only the fields around them can be credentials.
    Model,
    Other,
}

impl Endpoint {
    /// `path` has no query.
    pub fn at(path: &str) -> Self {
        if Likeness::of(path) != Likeness::None || Api::find("POST", path).is_some() {
            return Self::Model;
        }
        let path = resolved_path(path);
        let is_login = path.rsplit('/').take(TELLING_SEGMENTS).enumerate().any(|(from_end, segment)| {
            let is_login_word =
                |word: &[u8]| LOGIN_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()));
            let last_word = split_words(segment.as_bytes()).last();
            classify(segment.as_bytes()) >= Name::Mention || (from_end == 0 && last_word.is_some_and(is_login_word))
        });
        if is_login { Self::Login } else { Self::Other }
    }

    /// How to treat the request for `path` and its answer. An answer that is certainly a model's is all free text.
    pub fn of_exchange(path: &str) -> [Option<Self>; 2] {
        let endpoint = Self::at(path);
        let is_models = endpoint == Self::Model && Likeness::of(path) == Likeness::Exact;
        [Some(endpoint), (!is_models).then_some(endpoint)]
    }
}
