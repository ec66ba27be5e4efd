//! The values of a `.env` file, and which of them are secrets.

/// A shorter value would be found in any text.
const SHORTEST_SECRET: usize = 8;
const SHORTEST_PASSWORD: usize = 6;
const PASSWORD_WORDS: [&str; 6] = ["PASSWORD", "PASSWD", "PASS", "PWD", "PASSPHRASE", "PIN"];
const SECRET_WORDS: [&str; 7] = ["KEY", "APIKEY", "SECRET", "TOKEN", "CREDENTIAL", "AUTH", "SALT"];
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

/// Each name with its value. A line that assigns nothing is passed over, as programs that load such files do.
pub(super) fn variables(mut text: &str) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    while !text.is_empty() {
        let (line, after) = text.split_once('\n').unwrap_or((text, ""));
        let Some((name, value_start)) = assignment(line) else {
            text = after;
            continue;
        };
        let (value, rest) = quoted(&text[value_start..]).unwrap_or_else(|| (bare(&line[value_start..]), after));
        variables.push((name.into(), value));
        text = rest;
    }
    variables
}

/// The name, and where the value starts.
fn assignment(line: &str) -> Option<(&str, usize)> {
    let (name, value) = line.split_once('=')?;
    let name = name.trim().trim_start_matches("export ").trim_start();
    let is_name = !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || "_.-".contains(letter));
    is_name.then(|| (name, line.len() - value.trim_start().len()))
}

fn bare(value: &str) -> String {
    let comment = [" #", "\t#"].into_iter().filter_map(|start| value.find(start)).min();
    let value = &value[..comment.unwrap_or(value.len())];
    if value.starts_with("# ") { String::new() } else { value.trim().into() }
}

/// The value, which may span lines, and what follows its closing quote.
fn quoted(text: &str) -> Option<(String, &str)> {
    let mut letters = text.chars();
    let quote = letters.next().filter(|quote| "\"'`".contains(*quote))?;
    let mut value = String::new();
    loop {
        match letters.next()? {
            letter if letter == quote => return Some((value, letters.as_str())),
            '\\' if quote == '"' => match letters.next()? {
                'n' => value.push('\n'),
                letter @ ('"' | '\\' | '$') => value.push(letter),
                other => value.extend(['\\', other]),
            },
            '\r' => {}
            letter => value.push(letter),
        }
    }
}

/// What to look for, or `None` for a setting such as a model's name, which every call would hold.
pub(super) fn secret_in<'a>(name: &str, value: &'a str) -> Option<&'a str> {
    let name = name.to_ascii_uppercase();
    let last_word = name.rsplit(['_', '.', '-']).next().unwrap_or_default();
    let value = value.trim();
    let at_least = |length: usize, text: &'a str| Some(text).filter(|text| text.chars().count() >= length);
    if PASSWORD_WORDS.contains(&last_word) || last_word.ends_with("PASSWORD") {
        return at_least(SHORTEST_PASSWORD, value);
    }
    if SECRET_WORDS.contains(&last_word) {
        return at_least(SHORTEST_SECRET, value);
    }
    if let Some((_, rest)) = value.split_once("://") {
        let login = rest.rsplit_once('@').map(|(login, _)| login);
        return match login {
            Some(login) => at_least(SHORTEST_PASSWORD, login.split_once(':').map_or(login, |(_, password)| password)),
            None => Some(value).filter(|_| name.contains("HOOK") || name.contains("SECRET")),
        };
    }
    let is_word = value.chars().all(|letter| letter.is_ascii_lowercase());
    let is_number = value.chars().all(|letter| letter.is_ascii_digit() || ".:,".contains(letter));
    let is_path = ["/", "./", "../", "~/", "${"].iter().any(|start| value.starts_with(start));
    let is_setting = is_word || is_number || is_path || name.split('_').any(|word| word == "MODEL");
    let is_called_secret = name.contains("SECRET") || name.contains("PASSWORD");
    at_least(SHORTEST_SECRET, value)
        .filter(|_| !SETTING_WORDS.contains(&last_word) && (is_called_secret || !is_setting))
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
        let all = variables(file);
        let secrets: Vec<_> = all.iter().filter_map(|(name, value)| secret_in(name, value)).collect();
        assert_eq!(
            secrets,
            ["hunter2", "first-line\nsecond \"line\"", "p4ss#w0rd", "blue-falcon-42", "\"never-closed"]
        );
        assert_eq!(all.len(), 12);
    }
}
