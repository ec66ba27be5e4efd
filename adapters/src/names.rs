//! What a name says about its value. This is the one list of credentials' names: for headers, parameters, members of
//! bodies, flags and variables alike.
//!
//! A name is judged by its words, so `nextPageToken` is a page's token and `homepage_token` is a credential.

/// A longer name is judged by its end.
const LONGEST_NAME: usize = 96;

/// The levels are ordered by how sure the name alone makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    Ordinary,
    /// A key or token that is meant to be seen, as `public_key` is. It is masked in heads alone.
    Public,
    /// A credential only in a URL or where credentials are handed out, as `code` is.
    AtLogin,
    /// Has a credential's word, though not as its last: `API_KEY_STAGING`.
    Mention,
    /// Ends in a word such as `key`, which APIs also use for ordinary things.
    Key,
    Token,
    Secret,
    Password,
}

/// The words that make a name a credential's. Each also counts at the end of a longer word, as in `apikey`.
const ENDINGS: [(&str, Name); 18] = [
    ("password", Name::Password),
    ("passwd", Name::Password),
    ("passphrase", Name::Password),
    ("passcode", Name::Password),
    ("pwd", Name::Password),
    ("secret", Name::Secret),
    ("token", Name::Token),
    ("jwt", Name::Token),
    ("assertion", Name::Token),
    ("authorization", Name::Token),
    ("sessionid", Name::Token),
    ("key", Name::Key),
    ("auth", Name::Key),
    ("authentication", Name::Key),
    ("cookie", Name::Key),
    ("credential", Name::Key),
    ("credentials", Name::Key),
    ("signature", Name::Key),
];
/// These count only as whole words.
const SHORT_WORDS: [(&str, Name); 27] = [
    ("pass", Name::Password),
    ("pw", Name::Password),
    ("pin", Name::Password),
    ("otp", Name::Password),
    ("totp", Name::Password),
    ("cvc", Name::Password),
    ("cvv", Name::Password),
    ("bearer", Name::Token),
    ("pat", Name::Key),
    ("salt", Name::Key),
    ("creds", Name::Key),
    ("keys", Name::Mention),
    ("tokens", Name::Mention),
    ("secrets", Name::Mention),
    ("passwords", Name::Mention),
    ("access", Name::AtLogin),
    ("appid", Name::AtLogin),
    ("code", Name::AtLogin),
    ("codes", Name::AtLogin),
    ("hmac", Name::AtLogin),
    ("refresh", Name::AtLogin),
    ("session", Name::AtLogin),
    ("sid", Name::AtLogin),
    ("sig", Name::AtLogin),
    ("ticket", Name::AtLogin),
    ("value", Name::AtLogin),
    ("verifier", Name::AtLogin),
];
/// Names of several words that mean more together, written without separators.
const PHRASES: [(&str, Name); 16] = [
    ("apikey", Name::Secret),
    ("accesskey", Name::Secret),
    ("privatekey", Name::Secret),
    ("secretkey", Name::Secret),
    ("accesstoken", Name::Secret),
    ("refreshtoken", Name::Secret),
    ("idtoken", Name::Secret),
    ("codeverifier", Name::Secret),
    ("devicecode", Name::Secret),
    ("sessionid", Name::Token),
    ("samlresponse", Name::Token),
    ("authenticationinfo", Name::Key),
    ("xbfvk", Name::Key),
    ("honeycombteam", Name::Key),
    ("accesskeyid", Name::AtLogin),
    ("secretid", Name::AtLogin),
];
/// A last word that changes nothing: `password_confirmation` is a password.
const FILLERS: [&str; 12] =
    ["again", "base", "confirm", "confirmation", "hash", "new", "old", "plain", "raw", "repeat", "string", "value"];
/// A last word which says that the value describes a credential and is none.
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
/// Before `token`, these say that it marks a place in a list.
const PAGE_QUALIFIERS: [&str; 5] = ["continuation", "next", "nextpage", "page", "pagination"];
/// Before `key`, these name a part of a protocol.
const PROTOCOL_QUALIFIERS: [&str; 5] = ["idempotency", "secwebsocket", "socket", "surrogate", "websocket"];
const PUBLIC_QUALIFIERS: [&str; 8] = ["cache", "next", "page", "progress", "pub", "public", "publishable", "sync"];
/// These are harmless only as whole names, since a credential's name can end like one of them.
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
    letters: [u8; LONGEST_NAME],
    starts: [u8; LONGEST_NAME + 1],
    count: usize,
}

impl Words {
    fn of(name: &[u8]) -> Self {
        let mut words = Self { letters: [0; LONGEST_NAME], starts: [0; LONGEST_NAME + 1], count: 0 };
        let mut length = 0;
        for word in split_words(&name[name.len().saturating_sub(LONGEST_NAME)..]) {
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
    fn judge(&self, last: usize) -> Name {
        let word = self.word(last);
        let so_far = &self.letters[..self.starts[last + 1].into()];
        let ending_of = |text: &[u8], list: &'static [(&str, Name)]| {
            list.iter().find(|(end, _)| end.as_bytes().last() == text.last() && text.ends_with(end.as_bytes()))
        };
        if let Some((_, level)) = ending_of(so_far, &PHRASES) {
            return *level;
        }
        let Some((ending, level)) = ending_of(word, &ENDINGS) else {
            return SHORT_WORDS.iter().find(|(short, _)| short.as_bytes() == word).map_or(Name::Ordinary, |it| it.1);
        };
        let qualifier = match &word[..word.len() - ending.len()] {
            b"" if last > 0 => self.word(last - 1),
            glued => glued,
        };
        let marks_place = is_among(qualifier, if *ending == "token" { &PAGE_QUALIFIERS } else { &PROTOCOL_QUALIFIERS });
        match *level {
            Name::Key | Name::Token if marks_place || is_among(so_far, &ORDINARY_NAMES) => Name::Ordinary,
            Name::Key | Name::Token if is_among(qualifier, &PUBLIC_QUALIFIERS) => Name::Public,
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

pub fn classify(name: &[u8]) -> Name {
    let words = Words::of(name);
    let Some(last) = words.count.checked_sub(1) else { return Name::Ordinary };
    let meant = (0..=last).rfind(|&number| !is_among(words.word(number), &FILLERS)).unwrap_or(last);
    let direct = words.judge(meant);
    if direct >= Name::Mention || direct == Name::Public || is_among(words.word(meant), &DESCRIPTIONS) {
        direct
    } else if (0..meant).any(|number| words.judge(number) >= Name::Key) {
        Name::Mention
    } else {
        direct
    }
}

/// Lower case with no separators, so that `X-Api-Key`, `x_api_key` and `xApiKey` are one name.
pub(crate) fn squeeze(name: &[u8]) -> impl Iterator<Item = u8> + Clone {
    name.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase)
}

/// A quick test of a name's last letters, which most names fail. One that fails is at most a [`Name::Mention`].
pub(crate) fn may_end_credential(name_end: &[u8]) -> bool {
    const TAILS: [u64; 512] = with_tails(with_tails(with_tails(with_fillers(), &ENDINGS), &SHORT_WORDS), &PHRASES);
    let [.., first, second, third] = *name_end else { return true };
    let tail = tail_number(first, second, third);
    !third.is_ascii_alphabetic() || TAILS[tail / 64] >> (tail % 64) & 1 == 1 || second | 0x20 == b'p'
}

/// Five bits for each letter, in either case.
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

const fn with_tails(mut tails: [u64; 512], mut words: &[(&str, Name)]) -> [u64; 512] {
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
            (Name::Password, "password1 user[password] DB_PASS MYSQL_PWD newPasswordConfirmation pw n:Password"),
            (Name::Secret, "X-Api-Key apikey SECRET_KEY_BASE new_signing_secret AccessToken SecretString X-API-KEY-2"),
            (Name::Token, "homepage_token X-Statuspage-Token worker_jwt authorization_token JSESSIONID authtoken"),
            (Name::Key, "key X-Project-Key GITHUB_PAT Set-Cookie X-Amz-Signature"),
            (Name::Mention, "API_KEY_STAGING max_tokens"),
            (Name::AtLogin, "code access value"),
            (Name::Ordinary, "pageToken nextpagetoken Sec-WebSocket-Key prompt_cache_key token_type key_id author"),
            (Name::Ordinary, "monkey bypass keyboard tokenizer sort_key  é"),
            (Name::Public, "public_key progressToken"),
        ] {
            for name in names.split(' ') {
                assert_eq!(classify(name.as_bytes()), level, "{name}");
                assert!(
                    matches!(level, Name::Ordinary | Name::Mention) || may_end_credential(name.as_bytes()),
                    "{name}"
                );
            }
        }
    }
}
