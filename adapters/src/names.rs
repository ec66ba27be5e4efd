//! Classifies names by how likely their value is to be a credential. Headers, parameters, members of bodies, flags and
//! variables all share the lists in this file.
//!
//! A name is judged by its words, so `nextPageToken` is a page's token and `homepage_token` is a credential.

/// A longer name is judged by its end.
const MAX_NAME_LEN: usize = 96;

/// How strongly a name alone suggests a credential, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sensitivity {
    Ordinary,
    /// A key or token that is meant to be seen, as `public_key` is. It is masked in heads alone.
    Public,
    /// A credential only in a URL or where credentials are handed out, as `code` is.
    AtLogin,
    /// The name has a credential's word, though not at its end, as `API_KEY_STAGING` does.
    Mention,
    /// The name ends in a word such as `key`, which APIs also use for ordinary things.
    Key,
    Token,
    Secret,
    Password,
}

/// The words that make a name a credential's. Each also counts at the end of a longer word, as in `apikey`.
const ENDINGS: [(&str, Sensitivity); 18] = [
    ("password", Sensitivity::Password),
    ("passwd", Sensitivity::Password),
    ("passphrase", Sensitivity::Password),
    ("passcode", Sensitivity::Password),
    ("pwd", Sensitivity::Password),
    ("secret", Sensitivity::Secret),
    ("token", Sensitivity::Token),
    ("jwt", Sensitivity::Token),
    ("assertion", Sensitivity::Token),
    ("authorization", Sensitivity::Token),
    ("sessionid", Sensitivity::Token),
    ("key", Sensitivity::Key),
    ("auth", Sensitivity::Key),
    ("authentication", Sensitivity::Key),
    ("cookie", Sensitivity::Key),
    ("credential", Sensitivity::Key),
    ("credentials", Sensitivity::Key),
    ("signature", Sensitivity::Key),
];
/// The words that count only when whole, and not at the end of a longer word.
const SHORT_WORDS: [(&str, Sensitivity); 27] = [
    ("pass", Sensitivity::Password),
    ("pw", Sensitivity::Password),
    ("pin", Sensitivity::Password),
    ("otp", Sensitivity::Password),
    ("totp", Sensitivity::Password),
    ("cvc", Sensitivity::Password),
    ("cvv", Sensitivity::Password),
    ("bearer", Sensitivity::Token),
    ("pat", Sensitivity::Key),
    ("salt", Sensitivity::Key),
    ("creds", Sensitivity::Key),
    ("keys", Sensitivity::Mention),
    ("tokens", Sensitivity::Mention),
    ("secrets", Sensitivity::Mention),
    ("passwords", Sensitivity::Mention),
    ("access", Sensitivity::AtLogin),
    ("appid", Sensitivity::AtLogin),
    ("code", Sensitivity::AtLogin),
    ("codes", Sensitivity::AtLogin),
    ("hmac", Sensitivity::AtLogin),
    ("refresh", Sensitivity::AtLogin),
    ("session", Sensitivity::AtLogin),
    ("sid", Sensitivity::AtLogin),
    ("sig", Sensitivity::AtLogin),
    ("ticket", Sensitivity::AtLogin),
    ("value", Sensitivity::AtLogin),
    ("verifier", Sensitivity::AtLogin),
];
/// Names of several words that mean more together, written without separators.
const PHRASES: [(&str, Sensitivity); 16] = [
    ("apikey", Sensitivity::Secret),
    ("accesskey", Sensitivity::Secret),
    ("privatekey", Sensitivity::Secret),
    ("secretkey", Sensitivity::Secret),
    ("accesstoken", Sensitivity::Secret),
    ("refreshtoken", Sensitivity::Secret),
    ("idtoken", Sensitivity::Secret),
    ("codeverifier", Sensitivity::Secret),
    ("devicecode", Sensitivity::Secret),
    ("sessionid", Sensitivity::Token),
    ("samlresponse", Sensitivity::Token),
    ("authenticationinfo", Sensitivity::Key),
    ("xbfvk", Sensitivity::Key),
    ("honeycombteam", Sensitivity::Key),
    ("accesskeyid", Sensitivity::AtLogin),
    ("secretid", Sensitivity::AtLogin),
];
/// Last words that change nothing: `password_confirmation` is a password.
const FILLERS: [&str; 12] =
    ["again", "base", "confirm", "confirmation", "hash", "new", "old", "plain", "raw", "repeat", "string", "value"];
/// Last words which say that the value only describes a credential, as in `token_type`.
const DESCRIPTIONS: [&str; 30] = [
    "algorithm",
    "alias",
    "arn",
    "at",
    "count",
    "digest",
    "endpoint",
    "env",
    "file",
    "fingerprint",
    "format",
    "hint",
    "id",
    "ids",
    "label",
    "length",
    "method",
    "mode",
    "name",
    "path",
    "policy",
    "prefix",
    "ref",
    "sha",
    "state",
    "status",
    "type",
    "uri",
    "url",
    "version",
];
/// Words that make a following `token` a position in a list.
const PAGE_QUALIFIERS: [&str; 5] = ["continuation", "next", "nextpage", "page", "pagination"];
/// Words that make a following `key` a part of a protocol.
const PROTOCOL_QUALIFIERS: [&str; 5] = ["idempotency", "secwebsocket", "socket", "surrogate", "websocket"];
const PUBLIC_QUALIFIERS: [&str; 8] = ["cache", "next", "page", "progress", "pub", "public", "publishable", "sync"];
/// Names that are harmless only when whole, since a credential's name can end like one of them.
const ORDINARY_NAMES: [&str; 26] = [
    "accesscontrolallowcredentials",
    "cachekey",
    "promptcachekey",
    "xcachekey",
    "synctoken",
    "deltatoken",
    "endkey",
    "foreignkey",
    "groupkey",
    "hockey",
    "hotkey",
    "issuekey",
    "maxtoken",
    "monkey",
    "nextsynctoken",
    "objectkey",
    "orderkey",
    "partitionkey",
    "primarykey",
    "projectkey",
    "routingkey",
    "rowkey",
    "skiptoken",
    "sortkey",
    "startkey",
    "turkey",
];

/// A name in lower case without separators or digits, and where each of its words starts.
struct Words {
    letters: [u8; MAX_NAME_LEN],
    starts: [u8; MAX_NAME_LEN + 1],
    count: usize,
}

impl Words {
    fn of(name: &[u8]) -> Self {
        let mut words = Self { letters: [0; MAX_NAME_LEN], starts: [0; MAX_NAME_LEN + 1], count: 0 };
        let mut length = 0;
        for word in split_words(&name[name.len().saturating_sub(MAX_NAME_LEN)..]) {
            words.letters[length..length + word.len()].copy_from_slice(word);
            length += word.len();
            words.count += 1;
            words.starts[words.count] = length as u8;
        }
        words.letters[..length].make_ascii_lowercase();
        words
    }

    fn word(&self, number: usize) -> &[u8] {
        &self.letters[self.starts[number].into()..self.starts[number + 1].into()]
    }

    /// Judges the name that ends with the word at `last`.
    fn judge(&self, last: usize) -> Sensitivity {
        let word = self.word(last);
        let so_far = &self.letters[..self.starts[last + 1].into()];
        let ending_of = |text: &[u8], list: &'static [(&str, Sensitivity)]| {
            list.iter().find(|(end, _)| end.as_bytes().last() == text.last() && text.ends_with(end.as_bytes()))
        };
        if let Some((_, level)) = ending_of(so_far, &PHRASES) {
            return *level;
        }
        let Some((ending, level)) = ending_of(word, &ENDINGS) else {
            return SHORT_WORDS
                .iter()
                .find(|(short, _)| short.as_bytes() == word)
                .map_or(Sensitivity::Ordinary, |it| it.1);
        };
        let qualifier = match &word[..word.len() - ending.len()] {
            b"" if last > 0 => self.word(last - 1),
            glued => glued,
        };
        let marks_place = is_among(qualifier, if *ending == "token" { &PAGE_QUALIFIERS } else { &PROTOCOL_QUALIFIERS });
        match *level {
            Sensitivity::Key | Sensitivity::Token if marks_place || is_among(so_far, &ORDINARY_NAMES) => {
                Sensitivity::Ordinary
            }
            Sensitivity::Key | Sensitivity::Token if is_among(qualifier, &PUBLIC_QUALIFIERS) => Sensitivity::Public,
            level => level,
        }
    }
}

fn is_among(word: &[u8], list: &[&str]) -> bool {
    list.iter().any(|known| known.as_bytes() == word)
}

/// Splits at anything but letters, and where the case changes: `getAPIKey2` is `get`, `API` and `Key`.
pub(crate) fn split_words(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        text = &text[text.iter().position(u8::is_ascii_alphabetic)?..];
        let capitals = text.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
        let small = text[capitals..].iter().take_while(|byte| byte.is_ascii_lowercase()).count();
        text.split_off(..if capitals > 1 && small > 0 { capitals - 1 } else { capitals + small })
    })
}

pub fn classify(name: &[u8]) -> Sensitivity {
    let words = Words::of(name);
    let Some(last) = words.count.checked_sub(1) else { return Sensitivity::Ordinary };
    let meant = (0..=last).rfind(|&number| !is_among(words.word(number), &FILLERS)).unwrap_or(last);
    let direct = words.judge(meant);
    if direct >= Sensitivity::Mention || direct == Sensitivity::Public || is_among(words.word(meant), &DESCRIPTIONS) {
        direct
    } else if (0..meant).any(|number| words.judge(number) >= Sensitivity::Key) {
        Sensitivity::Mention
    } else {
        direct
    }
}

/// Returns `name` in lower case without separators, so that `X-Api-Key`, `x_api_key` and `xApiKey` are one name.
pub(crate) fn normalize(name: &[u8]) -> impl Iterator<Item = u8> + Clone {
    name.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase)
}

/// Tests a name's last letters quickly. Most names fail, and are then at most a [`Sensitivity::Mention`].
pub(crate) fn may_end_credential(name_end: &[u8]) -> bool {
    const TAILS: [u64; 512] = with_tails(with_tails(with_tails(with_fillers(), &ENDINGS), &SHORT_WORDS), &PHRASES);
    let [.., first, second, third] = *name_end else { return true };
    let tail = tail_number(first, second, third);
    !third.is_ascii_alphabetic() || TAILS[tail / 64] >> (tail % 64) & 1 == 1 || second | 0x20 == b'p'
}

/// Packs three letters into five bits each, ignoring case.
const fn tail_number(first: u8, second: u8, third: u8) -> usize {
    (first as usize & 31) << 10 | (second as usize & 31) << 5 | (third as usize & 31)
}

const fn with_tail(mut tails: [u64; 512], word: &str) -> [u64; 512] {
    if let [.., first, second, third] = *word.as_bytes() {
        let tail = tail_number(first, second, third);
        tails[tail / 64] |= 1 << (tail % 64);
    }
    tails
}

const fn with_tails(mut tails: [u64; 512], mut words: &[(&str, Sensitivity)]) -> [u64; 512] {
    while let [(word, _), rest @ ..] = words {
        (tails, words) = (with_tail(tails, word), rest);
    }
    tails
}

const fn with_fillers() -> [u64; 512] {
    let (mut tails, mut words) = ([0; 512], FILLERS.as_slice());
    while let [word, rest @ ..] = words {
        (tails, words) = (with_tail(tails, word), rest);
    }
    tails
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_judged_by_its_words() {
        for (level, names) in [
            (Sensitivity::Password, "password1 user[password] DB_PASS MYSQL_PWD newPasswordConfirmation pw n:Password"),
            (
                Sensitivity::Secret,
                "X-Api-Key apikey SECRET_KEY_BASE new_signing_secret AccessToken SecretString X-API-KEY-2",
            ),
            (
                Sensitivity::Token,
                "homepage_token X-Statuspage-Token worker_jwt authorization_token JSESSIONID authtoken",
            ),
            (Sensitivity::Key, "key X-Project-Key GITHUB_PAT Set-Cookie X-Amz-Signature"),
            (Sensitivity::Mention, "API_KEY_STAGING max_tokens"),
            (Sensitivity::AtLogin, "code access value"),
            (
                Sensitivity::Ordinary,
                "pageToken nextpagetoken Sec-WebSocket-Key prompt_cache_key token_type key_id author",
            ),
            (Sensitivity::Ordinary, "monkey bypass keyboard tokenizer sort_key  é"),
            (Sensitivity::Public, "public_key progressToken"),
        ] {
            for name in names.split(' ') {
                assert_eq!(classify(name.as_bytes()), level, "{name}");
                assert!(
                    matches!(level, Sensitivity::Ordinary | Sensitivity::Mention)
                        || may_end_credential(name.as_bytes()),
                    "{name}"
                );
            }
        }
    }
}
