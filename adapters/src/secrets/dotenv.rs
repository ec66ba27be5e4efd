//! The values of a `.env` file, and which of them are secrets.

use crate::names::{Sensitivity, classify};

/// A shorter value would be found in any text.
const MIN_SECRET_LEN: usize = 8;
const MIN_PASSWORD_LEN: usize = 6;
/// The last word of a variable that says where or how something runs.
const SETTING_WORDS: [&str; 18] = [
    "MODEL",
    "MODELS",
    "NAME",
    "HOST",
    "HOSTS",
    "PORT",
    "REGION",
    "ENV",
    "LEVEL",
    "VERSION",
    "DEPLOYMENT",
    "PROVIDER",
    "PROJECT",
    "PROMPT",
    "DIR",
    "PATH",
    "FILE",
    "TZ",
];

/// What shells write before a variable's name.
const NAME_PREFIXES: [&str; 4] = ["export ", "set ", "SET ", "$env:"];

/// Returns each name with its value, and the numbers of the lines that are neither an assignment nor a comment.
pub(super) fn variables(text: &str) -> (Vec<(String, String)>, Vec<usize>) {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut rest = &text[..];
    let mut variables = Vec::new();
    let mut unread_lines = Vec::new();
    let mut number = 1;
    while !rest.is_empty() {
        let (line, mut after) = rest.split_once('\n').unwrap_or((rest, ""));
        if let Some((name, start)) = assignment(line) {
            let (value, after_value) = quoted(&rest[start..]).unwrap_or_else(|| (bare(&line[start..]), after));
            variables.push((name.into(), value));
            after = after_value;
        } else if !is_blank(line) {
            unread_lines.push(number);
        }
        number += rest[..rest.len() - after.len()].matches('\n').count();
        rest = after;
    }
    (variables, unread_lines)
}

fn is_blank(line: &str) -> bool {
    matches!(line.trim_start().chars().next(), None | Some('#'))
}

/// Returns the name, and where the value starts. Node's and Ruby's loaders also accept a colon and a space.
fn assignment(line: &str) -> Option<(&str, usize)> {
    let splits = [line.split_once('='), line.split_once(": ")];
    let (name, value) = splits.into_iter().flatten().min_by_key(|(name, _)| name.len())?;
    let name = name.trim();
    let name = NAME_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name).trim_start();
    let is_name = !name.is_empty() && name.chars().all(|ch| ch.is_alphanumeric() || "_.-".contains(ch));
    is_name.then(|| (name, line.len() - value.trim_start().len()))
}

fn bare(value: &str) -> String {
    let comment = [" #", "\t#"].into_iter().filter_map(|start| value.find(start)).min();
    let value = &value[..comment.unwrap_or(value.len())];
    if value.starts_with("# ") { String::new() } else { value.trim().trim_matches(['"', '\'']).into() }
}

/// Returns a quoted value, which may span lines, and the text after its last line. An unclosed quote gives `None`.
fn quoted(text: &str) -> Option<(String, &str)> {
    let mut chars = text.chars();
    let quote = chars.next().filter(|quote| "\"'`".contains(*quote))?;
    let mut value = String::new();
    loop {
        match chars.next()? {
            ch if ch == quote => {
                // A quote that more text follows opens a later value, and would hide the lines up to there.
                let (end_of_line, after) = chars.as_str().split_once('\n').unwrap_or((chars.as_str(), ""));
                return is_blank(end_of_line.trim_start_matches([';', ','])).then_some((value, after));
            }
            '\\' if quote == '"' => match chars.next()? {
                'n' => value.push('\n'),
                ch @ ('"' | '\\' | '$') => value.push(ch),
                other => value.extend(['\\', other]),
            },
            ch => value.push(ch),
        }
    }
}

/// Returns the secret in `value`, or `None` for a setting such as a model's name, which every call would hold.
pub(super) fn secret_in<'a>(name: &str, value: &'a str) -> Option<&'a str> {
    let level = classify(name.as_bytes());
    let name = name.to_ascii_uppercase();
    let last_word = name.rsplit(['_', '.', '-']).next().unwrap_or_default();
    let value = value.trim();
    let at_least = |length: usize, text: &'a str| Some(text).filter(|text| text.chars().count() >= length);
    match level {
        Sensitivity::Password => return at_least(MIN_PASSWORD_LEN, value),
        Sensitivity::Key | Sensitivity::Token | Sensitivity::Secret => return at_least(MIN_SECRET_LEN, value),
        _ => {}
    }
    if let Some(password) = password_in_connection_string(value) {
        return at_least(MIN_PASSWORD_LEN, password);
    }
    if let Some((_, rest)) = value.split_once("://") {
        let login = rest.rsplit_once('@').map(|(login, _)| login);
        return match login {
            Some(login) => at_least(MIN_PASSWORD_LEN, login.split_once(':').map_or(login, |(_, password)| password)),
            None => Some(value).filter(|_| name.contains("HOOK") || name.contains("SECRET")),
        };
    }
    let is_word = value.chars().all(|ch| ch.is_ascii_lowercase());
    let is_number = value.chars().all(|ch| ch.is_ascii_digit() || ".:,".contains(ch));
    let is_path = ["/", "./", "../", "~/", "${"].iter().any(|start| value.starts_with(start));
    let is_setting = is_word || is_number || is_path || name.split('_').any(|word| word == "MODEL");
    let is_called_secret = name.contains("SECRET") || name.contains("PASSWORD");
    at_least(MIN_SECRET_LEN, value).filter(|_| !SETTING_WORDS.contains(&last_word) && (is_called_secret || !is_setting))
}

fn password_in_connection_string(value: &str) -> Option<&str> {
    let mut settings = value.split([';', '&', '?', ' ']).filter_map(|setting| setting.split_once('='));
    let found = settings.find(|(name, _)| classify(name.as_bytes()) == Sensitivity::Password);
    found.map(|(_, password)| password)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_from_settings_however_they_are_written() {
        let file = "# A=commented-out\r\nexport DB_PASSWORD = hunter2 # old\r\nMODEL=llama3.2:latest\nDEBUG=true\n\
                    SIGNING=\"first-line\r\nsecond \\\"line\\\"\" # note\nURL=postgres://app:p4ss#w0rd@db/app\nno assignment\n\
                    OLLAMA_HOST=http://localhost:11434\nMAX_TOKENS=10000000\nNODE_ENV=production\nCODE='blue-falcon-42'\n\
                    OPENAI_API_KEY=ollama\nEMPTY_KEY= # fill this in\nOPEN=\"never-closed";
        let (all, unread_lines) = variables(file);
        let secrets: Vec<_> = all.iter().filter_map(|(name, value)| secret_in(name, value)).collect();
        assert_eq!(secrets, ["hunter2", "first-line\nsecond \"line\"", "p4ss#w0rd", "blue-falcon-42", "never-closed"]);
        assert_eq!((all.len(), unread_lines), (12, vec![8]));
    }

    #[test]
    fn no_way_of_typing_a_line_hides_its_password() {
        for file in [
            "DB_PASSWORD: changeme",
            "set DB_PASSWORD=changeme",
            "$env:DB_PASSWORD = \"changeme\";",
            "GREETING=\"hi\nDB_PASSWORD=changeme\nNAME=\"x\"",
            "DB=\"Server=db;User Id=sa;Password=changeme;\"",
            "DB=jdbc:postgresql://db/app?user=sa&password=changeme",
            "A=1\rDB_PASSWORD=changeme\r",
        ] {
            let (all, unread_lines) = variables(file);
            let secrets: Vec<_> = all.iter().filter_map(|(name, value)| secret_in(name, value)).collect();
            assert_eq!((secrets, unread_lines), (vec!["changeme"], vec![]), "{file}");
        }
    }
}
