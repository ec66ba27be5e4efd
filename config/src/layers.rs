//! Finding a setting's text in the first source that has it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use toml::{Table, Value};

use crate::{Error, platform, read_text, values};

const FILE_NAME: &str = "tapstone.toml";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// What settings are read from.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// The flags are kept by setting name. A flag that is not given has no values.
    pub flags: BTreeMap<String, Vec<String>>,
    pub environment: BTreeMap<String, String>,
    /// Where `tapstone.toml` is looked for first.
    pub working_folder: PathBuf,
    /// The user's own folders for this program.
    pub config_folder: Option<PathBuf>,
    pub data_folder: Option<PathBuf>,
}

pub(crate) struct Layers<'a> {
    sources: &'a Sources,
    pub file: Option<PathBuf>,
    table: Table,
    known: Vec<&'static str>,
}

/// A setting's values and where they stand.
struct Found {
    place: String,
    texts: Vec<String>,
    /// What a relative path in them starts from.
    folder: PathBuf,
}

impl Sources {
    /// This process's environment and folders.
    pub fn with_flags(flags: BTreeMap<String, Vec<String>>) -> Self {
        use etcetera::BaseStrategy;
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        Self {
            flags,
            environment: std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect(),
            working_folder: PathBuf::new(),
            config_folder: etcetera::choose_base_strategy().ok().map(|folders| folders.config_dir().join("tapstone")),
            data_folder: platform::data_folder().map(|folder| folder.join("tapstone")),
        }
    }

    /// An empty variable counts as unset, as CI templates leave them.
    pub fn variable(&self, name: &str) -> Option<&str> {
        let in_any_case = || self.environment.iter().find(|(other, _)| other.eq_ignore_ascii_case(name));
        let found = if platform::VARIABLES_IGNORE_CASE { in_any_case() } else { self.environment.get_key_value(name) };
        found.map(|(_, value)| value.trim()).filter(|value| !value.is_empty())
    }
}

impl<'a> Layers<'a> {
    pub fn open(sources: &'a Sources) -> Result<Self, Error> {
        let mut layers = Self { sources, file: None, table: Table::new(), known: Vec::new() };
        let usual = [Some(&sources.working_folder), sources.config_folder.as_ref()].into_iter().flatten();
        let named = layers.path("config")?;
        layers.known.clear();
        layers.file = named.or_else(|| usual.map(|folder| folder.join(FILE_NAME)).find(|file| file.exists()));
        if let Some(file) = &layers.file {
            let table: Table =
                read_text(file, MAX_FILE_BYTES)?.parse().map_err(|error| Error::new(file.display(), error))?;
            for (key, value) in table {
                // People copy names from flags.
                if layers.table.insert(key.replace('-', "_"), value).is_some() {
                    return Err(Error::new(file.display(), format!("{key} is set twice; remove one")));
                }
            }
        }
        Ok(layers)
    }

    pub fn place_in_file(&self, key: &str) -> String {
        format!("{}: {key}", self.file.as_deref().unwrap_or(Path::new(FILE_NAME)).display())
    }

    /// Use this for what only the file can hold.
    pub fn take_from_file(&mut self, key: &'static str) -> Option<Value> {
        self.known.push(key);
        self.table.remove(key)
    }

    /// Every source that has `key`, the strongest first.
    fn find(&mut self, key: &'static str, is_list: bool) -> Result<Vec<Found>, Error> {
        let sources = self.sources;
        let variable = format!("TAPSTONE_{}", key.to_ascii_uppercase());
        let given = |place, texts| Found { place, texts, folder: sources.working_folder.clone() };
        let split = |text: &str| text.split(|letter| is_list && letter == ',').map(Into::into).collect::<Vec<String>>();
        let flag = sources.flags.get(key).filter(|texts| !texts.is_empty());
        let flag = flag.map(|texts| {
            given(format!("--{}", key.replace('_', "-")), texts.iter().flat_map(|text| split(text)).collect())
        });
        let variable = sources.variable(&variable).map(|text| given(variable.clone(), split(text)));
        let place = self.place_in_file(key);
        let scalar = |value: Value| match value {
            Value::String(text) => Ok(text),
            Value::Table(_) | Value::Array(_) => Err(Error::new(&place, format!("write it as {key} = \"VALUE\""))),
            other => Ok(other.to_string()),
        };
        let in_file = match self.take_from_file(key) {
            Some(Value::Array(items)) if is_list => Some(items.into_iter().map(scalar).collect::<Result<_, _>>()?),
            value => value.map(scalar).transpose()?.map(|text| split(&text)),
        };
        let folder = self.file.as_deref().and_then(Path::parent).unwrap_or(Path::new("")).to_owned();
        Ok([flag, variable, in_file.map(|texts| Found { place, texts, folder })].into_iter().flatten().collect())
    }

    /// Overridden values are checked too, so that a mistake does not wait for the day when the flag is left off.
    fn read<T>(
        &mut self,
        key: &'static str,
        is_list: bool,
        parse: impl Fn(&str, &Path) -> Result<T, String>,
    ) -> Result<Option<Vec<T>>, Error> {
        let mut strongest = None;
        for Found { place, texts, folder } in self.find(key, is_list)? {
            let texts = texts.iter().map(|text| text.trim()).filter(|text| !(is_list && text.is_empty()));
            let values = texts.map(|text| parse(text, &folder).map_err(|problem| Error::new(&place, problem)));
            strongest.get_or_insert(values.collect::<Result<_, _>>()?);
        }
        Ok(strongest)
    }

    pub fn one<T>(&mut self, key: &'static str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, Error> {
        Ok(self.read(key, false, |text, _| parse(text))?.and_then(|mut values| values.pop()))
    }

    pub fn list<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<Vec<T>>, Error> {
        self.read(key, true, |text, _| parse(text))
    }

    pub fn path(&mut self, key: &'static str) -> Result<Option<PathBuf>, Error> {
        let home = self.sources.variable(platform::HOME);
        let parse = |text: &str, folder: &Path| match (
            text.strip_prefix('~').and_then(|rest| rest.strip_prefix(std::path::is_separator)),
            home,
        ) {
            _ if text.is_empty() => Err("it is empty; give a path".into()),
            (Some(rest), Some(home)) => Ok(Path::new(home).join(rest)),
            _ => Ok(folder.join(text)),
        };
        Ok(self.read(key, false, parse)?.and_then(|mut paths| paths.pop()))
    }

    /// Fails on a key in the file that nothing asked for. Returns warnings about variables that look misspelt.
    pub fn finish(self) -> Result<Vec<String>, Error> {
        if let Some((key, value)) = self.table.iter().next() {
            let fix =
                match value.as_table().and_then(|inner| inner.keys().find(|key| self.known.contains(&key.as_str()))) {
                    Some(inner) => format!("remove the [{key}] line: {inner} belongs at the top level"),
                    None => values::suggest(key, &self.known),
                };
            return Err(Error::new(self.place_in_file(&key.escape_debug().to_string()), format!("unknown key; {fix}")));
        }
        let misspelt = |name: &String| {
            let key = name.strip_prefix("TAPSTONE_")?.to_ascii_lowercase();
            let meant =
                values::nearest(&key, &self.known).filter(|meant| strsim::damerau_levenshtein(meant, &key) <= 2)?;
            (meant != key)
                .then(|| format!("{name} is not a setting; did you mean TAPSTONE_{}?", meant.to_ascii_uppercase()))
        };
        Ok(self.sources.environment.keys().filter_map(misspelt).collect())
    }
}
