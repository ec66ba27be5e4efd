//! The settings that live in a recordings folder, so that everybody who replays it matches alike.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use tapstone_relay::Origin;

use super::file::read_text;
use crate::{Error, Setup, network::origin_of};

pub(super) const NAME: &str = "settings.toml";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Settings {
    ignore: Vec<String>,
    #[serde(alias = "ignore-patterns", alias = "ignore_pattern", alias = "ignore_patterns")]
    ignore_pattern: Vec<String>,
    mask: Vec<String>,
    once: bool,
    timing: Timing,
    #[serde(alias = "secrets_from")]
    secrets_from: Vec<PathBuf>,
    #[serde(alias = "not_secret")]
    not_secret: Vec<String>,
    pub pass: Vec<String>,
    servers: Vec<String>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Timing {
    #[default]
    Instant,
    Recorded,
}

impl Settings {
    /// Adds the settings of the folder at `root` to `setup`. Returns those settings, and the servers that they name.
    pub fn apply(root: &Path, setup: &mut Setup) -> Result<(Self, Vec<Origin>), Error> {
        let path = root.join(NAME);
        let refuse = |problem: String| Error::Setup(format!("{}: {problem}", path.display()));
        let text = if path.exists() { read_text(&path).map_err(refuse)? } else { String::new() };
        let mut settings: Self = toml::from_str(&text).map_err(|error| refuse(error.to_string()))?;
        setup.ignore.append(&mut settings.ignore);
        setup.mask.append(&mut settings.mask);
        setup.once |= settings.once;
        setup.recorded_timing.get_or_insert(settings.timing == Timing::Recorded);
        setup.ignore_patterns.append(&mut settings.ignore_pattern);
        if let Some(wrong) = settings.not_secret.iter().find(|fingerprint| !setup.scanner.allow(fingerprint)) {
            return Err(refuse(format!(
                "not-secret takes the 8 digits that a find has in brackets, and not {wrong:?}"
            )));
        }
        // A `.env` file is not committed, so a clone may well have none.
        for file in settings.secrets_from.iter().map(|file| root.join(file)).filter(|file| file.exists()) {
            let text = read_text(&file).map_err(|problem| refuse(format!("{}: {problem}", file.display())))?;
            let read = setup.scanner.add_dotenv(&text);
            if let (0, Some(line)) = (read.secret_count, read.unread_lines.first()) {
                return Err(refuse(format!("{}: write line {line} as NAME=value", file.display())));
            }
        }
        let server = |name: &String| {
            let server = name.parse().ok().as_ref().and_then(origin_of);
            server.ok_or_else(|| refuse(format!("write each of servers as localhost:8080, and not {name:?}")))
        };
        let servers = settings.servers.iter().map(server).collect::<Result<_, _>>()?;
        Ok((settings, servers))
    }
}
