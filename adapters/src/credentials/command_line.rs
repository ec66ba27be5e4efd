//! Credentials in a command line. One argument may be a whole shell command.

use std::ops::Range;

use super::{Headers, MASK, Masker, scheme_length, url::login_length};
use crate::{names::Sensitivity, secrets::shape::is_random};

/// curl's login flags, each with a byte that the value must hold. Other programs use these flags for other things.
const LOGIN_FLAGS: [(&[u8], u8); 5] =
    [(b"u", b':'), (b"U", b':'), (b"b", b'='), (b"-user", b':'), (b"-proxy-user", b':')];
/// Programs that take a password after a short flag, each with that flag. `login` is a subcommand of many.
const PASSWORD_FLAGS: [(&str, &str); 13] = [
    ("mysql", "-p"),
    ("mysqldump", "-p"),
    ("mysqladmin", "-p"),
    ("mariadb", "-p"),
    ("mongo", "-p"),
    ("mongosh", "-p"),
    ("mongodump", "-p"),
    ("sshpass", "-p"),
    ("login", "-p"),
    ("7z", "-p"),
    ("sqlcmd", "-P"),
    ("redis-cli", "-a"),
    ("ldapsearch", "-w"),
];

impl Masker {
    /// Returns `line` with its credentials masked. Each argument of `line` ends in NUL.
    pub fn command_line(&self, line: &[u8]) -> Vec<u8> {
        if self.headers == Headers::Exact {
            return line.into();
        }
        let line = line.split(|&byte| byte == 0).map(|argument| self.urls(argument)).collect::<Vec<_>>().join(&0);
        let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
        let mut masked = Vec::new();
        let mut rest = &line[..];
        let mut password_flag = None;
        while !rest.is_empty() {
            let (word, after) = rest.split_at(rest.iter().take_while(|byte| is_word(byte)).count().max(1));
            let before = &line[..line.len() - rest.len()];
            // After `-c` comes a script, in which spaces and semicolons end a value.
            let is_whole = before.last().is_none_or(|last| *last == 0) && !before.ends_with(b"-c\0");
            let is_password_flag = password_flag.take_if(|flag: &mut &[u8]| word.starts_with(flag)).is_some();
            let program = PASSWORD_FLAGS.iter().find(|(program, _)| program.as_bytes() == word);
            password_flag = program.map(|(_, flag)| flag.as_bytes()).or(password_flag);
            let named = match is_password_flag {
                true => password_after_flag(rest, is_whole),
                false => self.secret_after(word, after, is_whole).map(|it| word.len() + it.start..word.len() + it.end),
            };
            let starts_word = before.last().is_none_or(|last| b"\0 =\"'".contains(last)) && is_word(&word[0]);
            let secret =
                named.or_else(|| starts_word.then(|| bare_login(word, rest))?).unwrap_or(word.len()..word.len());
            masked.extend([&rest[..secret.start], if secret.is_empty() { b"" } else { MASK }].concat());
            rest = &rest[secret.end..];
        }
        masked
    }

    /// Finds in `after` the credential that `word` names: as `NAME=V`, `Name: V`, `'name': 'V'` or `--name V`.
    fn secret_after(&self, word: &[u8], after: &[u8], is_whole: bool) -> Option<Range<usize>> {
        // Short flags may be joined, as in `-su`.
        let names = |flag: &[u8]| {
            word.strip_prefix(b"-").is_some_and(|name| name == flag || (name.len() <= 4 && name.ends_with(flag)))
        };
        let required = LOGIN_FLAGS.iter().find(|(flag, _)| names(flag)).map(|(_, byte)| byte);
        let level = self.level(word);
        if required.is_none() && level < Sensitivity::Mention {
            return None;
        }
        let takes = |value: &[u8]| word.starts_with(b"-") && !value.starts_with(b"--");
        let (start, mut stops): (usize, &[u8]) = match after {
            [b'=', ..] if is_whole => (1, b"\0"),
            [b'=', value @ ..] if scheme_length(value) > 0 => (1 + scheme_length(value), b"\0 \t\n&;,\"'"),
            [b'=', ..] => (1, b"\0 \t\n&;\"'"),
            [b' ', b'=', b' ', ..] => (2, b"\0 \t\n;"),
            [b':', ..] => (1, b"\0\r\n\"'"),
            [b'"' | b'\'', b':', ..] => (2, b"\0\r\n,}"),
            [0, value @ ..] if takes(value) => (1, b"\0"),
            [b' ', value @ ..] if takes(value) => (1, b"\0 \t\n;"),
            _ => return None,
        };
        let mut start = start + after[start..].iter().take_while(|&&byte| byte == b' ').count();
        if let Some(&quote @ (b'"' | b'\'')) = after.get(start).filter(|_| stops != b"\0") {
            (start, stops) = (start + 1, if quote == b'"' { b"\0\"" } else { b"\0'" });
        }
        let value = start..start + after[start..].iter().take_while(|byte| !stops.contains(byte)).count();
        let is_credential = match required {
            Some(byte) => after[value.clone()].contains(byte),
            None => level > Sensitivity::Mention || is_random(&after[value.clone()]),
        };
        is_credential.then_some(value)
    }
}

/// Finds the password after the two-character flag that starts `rest`, either joined to the flag or as the next word.
fn password_after_flag(rest: &[u8], is_whole: bool) -> Option<Range<usize>> {
    let start = if matches!(rest.get(2)?, 0 | b' ' | b'=') { 3 } else { 2 };
    let (start, stops): (usize, &[u8]) = match rest.get(start)? {
        b'-' if start == 3 => return None,
        _ if is_whole => (start, b"\0"),
        b'"' => (start + 1, b"\0\""),
        b'\'' => (start + 1, b"\0'"),
        _ => (start, b"\0 \t\n;"),
    };
    Some(start..start + rest[start..].iter().take_while(|byte| !stops.contains(byte)).count())
}

/// Finds the login in `user:password@host` with no scheme, or in curl's `-uuser:password`. `rest` starts with `word`.
fn bare_login(word: &[u8], rest: &[u8]) -> Option<Range<usize>> {
    match (word, &rest[word.len()..]) {
        ([b'-', b'u' | b'U', _, ..], [b':', ..]) => {
            Some(2..rest.iter().take_while(|byte| !b"\0 \t\n".contains(byte)).count())
        }
        (_, [b':', ..]) => login_length(rest).map(|length| 0..length),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(line: &str) -> String {
        String::from_utf8(Masker::default().command_line(line.replace('|', "\0").as_bytes()))
            .unwrap()
            .replace('\0', "|")
    }

    #[test]
    fn a_credential_is_masked_however_it_is_passed() {
        for line in [
            "curl|-H|Authorization: S|-u|S|https://S@h/?key=S&a=b|",
            "curl|-uS|-su|S|-x|S@proxy:3128|--passphrase|S|",
            "env|OPENAI_API_KEY=S|app|--api-key|S|--token=S|--max-tokens|5|H=Authorization=Bearer S|",
            r#"sh|-c|curl -H 'x-api-key: S' --password "S" --secret S -d '{"api_key": "S", "a": 1}' && TOKEN='S' go|"#,
            r#"sh|-c|TOKEN=S go "{\"api_key\":\"S\"}"; python -c 'api_key = "S"'|"#,
            "mysql|-uroot|-pS|db|&&|docker|login|-u|ann|-p|S|sshpass|-p|S|ssh|-p|22|",
            "sh|-c|/usr/bin/mysql -p'S' db; db_pass=S redis-cli -a S ping; mkdir -p a|",
            "python|-u|app.py|--auth|--verbose|git@host:repo|image:1@sha256:ab|-b|main|",
        ] {
            assert_eq!(masked(&line.replace('S', "me:pw")), line.replace('S', "***"));
        }
    }

    #[test]
    fn all_of_an_argument_goes_whatever_it_holds() {
        for (line, expected) in [
            ("AUTHORIZATION=Bearer S|--password=a&b c;S|", "AUTHORIZATION=***|--password=***|"),
            ("-b|sid=S|--api-key|-S|postgres://u:a/S@db/x|", "-b|***|--api-key|***|postgres://***@db/x|"),
        ] {
            assert_eq!(masked(line), expected);
        }
    }
}
