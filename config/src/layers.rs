//! Finding a setting's text in the sources that have it: a flag, a variable, the project's file and the user's own.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use toml::{Table, Value};

use crate::{Error, platform, read_text, values};

pub(crate) const FILE_NAME: &str = "tapstone.toml";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// What settings are read from.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// The values of each flag, by setting name. A flag that is not given has no values.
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
    /// The settings files, the project's before the user's.
    pub files: Vec<File>,
    known: Vec<&'static str>,
}

pub(crate) struct File {
    pub path: PathBuf,
    pub origin: Origin,
    pub text: String,
    /// All keys of the file. `table` loses each key when that setting is read.
    pub keys: Vec<String>,
    table: Table,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// A flag or a variable.
    Invocation,
    /// The file that `--config` names.
    Named,
    /// The file in the working folder, which anybody may have written.
    Found,
    User,
}

/// A setting's unparsed values in one source.
struct RawValues {
    place: String,
    origin: Origin,
    texts: Vec<String>,
    /// The folder that a relative path in `texts` starts from.
    folder: PathBuf,
}

impl Sources {
    /// Combines `flags` with this process's environment and folders.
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

    /// Returns a variable's trimmed value. An empty variable counts as unset, since CI templates leave them so.
    pub fn variable(&self, name: &str) -> Option<&str> {
        let in_any_case = || self.environment.iter().find(|(other, _)| other.eq_ignore_ascii_case(name));
        let found = if platform::VARIABLES_IGNORE_CASE { in_any_case() } else { self.environment.get_key_value(name) };
        found.map(|(_, value)| value.trim()).filter(|value| !value.is_empty())
    }
}

impl File {
    fn read(path: PathBuf, origin: Origin) -> Result<Self, Error> {
        let text = read_text(&path, MAX_FILE_BYTES)?;
        let mut table = Table::new();
        for (key, value) in text.parse::<Table>().map_err(|error| Error::new(path.display(), error))? {
            // People copy names from flags.
            if table.insert(key.replace('-', "_"), value).is_some() {
                return Err(Error::new(path.display(), format!("{key} is set twice; remove one")));
            }
        }
        Ok(Self { path, origin, text, keys: table.keys().cloned().collect(), table })
    }

    pub fn place_of(&self, key: &str) -> String {
        format!("{}: {key}", self.path.display())
    }
}

impl<'a> Layers<'a> {
    pub fn open(sources: &'a Sources) -> Result<Self, Error> {
        let mut layers = Self { sources, files: Vec::new(), known: Vec::new() };
        let named = layers.path("config")?.map(|path| (path, Origin::Named));
        layers.known.clear();
        let existing = |folder: &PathBuf| Some(folder.join(FILE_NAME)).filter(|path| path.exists());
        let users = sources.config_folder.as_ref().and_then(existing);
        let project = named.or_else(|| Some((existing(&sources.working_folder)?, Origin::Found)));
        let is_users =
            |path: &Path| users.as_ref().is_some_and(|users| users.canonicalize().ok() == path.canonicalize().ok());
        let project = project.filter(|(path, _)| !is_users(path));
        for (path, origin) in project.into_iter().chain(users.map(|path| (path, Origin::User))) {
            layers.files.push(File::read(path, origin)?);
        }
        Ok(layers)
    }

    /// Takes `key` out of each file that has it. Returns each value with its file's index in [`Self::files`].
    pub fn take_from_files(&mut self, key: &'static str) -> Vec<(usize, Value)> {
        self.known.push(key);
        self.files.iter_mut().enumerate().filter_map(|(at, file)| Some((at, file.table.remove(key)?))).collect()
    }

    /// Returns the values of every source that has `key`, in order of precedence.
    fn find(&mut self, key: &'static str, is_list: bool) -> Result<Vec<RawValues>, Error> {
        let sources = self.sources;
        let variable = format!("TAPSTONE_{}", key.to_ascii_uppercase());
        let given = |place, texts| RawValues {
            place,
            origin: Origin::Invocation,
            texts,
            folder: sources.working_folder.clone(),
        };
        let split =
            |text: &str| text.split(|character| is_list && character == ',').map(Into::into).collect::<Vec<String>>();
        let flag = sources.flags.get(key).filter(|texts| !texts.is_empty());
        let flag = flag.map(|texts| {
            given(format!("--{}", key.replace('_', "-")), texts.iter().flat_map(|text| split(text)).collect())
        });
        let variable = sources.variable(&variable).map(|text| given(variable.clone(), split(text)));
        let mut found = Vec::from_iter(flag.into_iter().chain(variable));
        for (at, value) in self.take_from_files(key) {
            let file = &self.files[at];
            let place = file.place_of(key);
            let scalar = |value: Value| match value {
                Value::String(text) => Ok(text),
                Value::Table(_) | Value::Array(_) => Err(Error::new(&place, format!("write it as {key} = \"VALUE\""))),
                other => Ok(other.to_string()),
            };
            let texts = match value {
                Value::Array(items) if is_list => items.into_iter().map(scalar).collect::<Result<_, _>>()?,
                value => split(&scalar(value)?),
            };
            let folder = file.path.parent().unwrap_or(Path::new("")).to_owned();
            found.push(RawValues { place, origin: file.origin, texts, folder });
        }
        Ok(found)
    }

    /// Parses the values of every source, in order of precedence. Overridden values are checked too, so that a mistake
    /// shows before the day when the flag is left off.
    fn read_all<T>(
        &mut self,
        key: &'static str,
        is_list: bool,
        parse: impl Fn(&str, &Path) -> Result<T, String>,
    ) -> Result<Vec<(Origin, Vec<T>)>, Error> {
        let read = |RawValues { place, origin, texts, folder }| {
            let texts = texts.iter().map(|text| text.trim()).filter(|text| !(is_list && text.is_empty()));
            let values = texts.map(|text| parse(text, &folder).map_err(|problem| Error::new(&place, problem)));
            Ok((origin, values.collect::<Result<_, _>>()?))
        };
        self.find(key, is_list)?.into_iter().map(read).collect()
    }

    fn read<T>(
        &mut self,
        key: &'static str,
        is_list: bool,
        parse: impl Fn(&str, &Path) -> Result<T, String>,
    ) -> Result<Option<Vec<T>>, Error> {
        Ok(self.read_all(key, is_list, parse)?.into_iter().next().map(|(_, values)| values))
    }

    /// Returns the list of every source. Privacy rules are read this way, so that no source can take a rule away.
    pub fn lists<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<(Origin, Vec<T>)>, Error> {
        self.read_all(key, true, |text, _| parse(text))
    }

    /// Reads a privacy rule for which a smaller value is stricter. A flag or variable wins, as in [`Self::one`].
    /// Between the two files, the stricter value wins.
    pub fn strictest<T: Ord>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Error> {
        let mut all = self.read_all(key, false, |text, _| parse(text))?;
        if all.first().is_some_and(|(origin, _)| *origin == Origin::Invocation) {
            all.truncate(1);
        }
        Ok(all.into_iter().filter_map(|(_, mut values)| values.pop()).min())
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
        let parse = |text: &str, folder: &Path| {
            let below_home = text.strip_prefix('~').and_then(|rest| rest.strip_prefix(std::path::is_separator));
            match (below_home, home) {
                _ if text.is_empty() => Err("it is empty; give a path".into()),
                (Some(rest), Some(home)) => Ok(Path::new(home).join(rest)),
                _ => Ok(folder.join(text)),
            }
        };
        Ok(self.read(key, false, parse)?.and_then(|mut paths| paths.pop()))
    }

    /// Fails on a key in a file that nothing asked for. Returns warnings about variables that look misspelt.
    pub fn finish(&self) -> Result<Vec<String>, Error> {
        if let Some((file, (key, value))) = self.files.iter().find_map(|file| Some((file, file.table.iter().next()?))) {
            let fix =
                match value.as_table().and_then(|inner| inner.keys().find(|key| self.known.contains(&key.as_str()))) {
                    Some(inner) => format!("remove the [{key}] line: {inner} belongs at the top level"),
                    None => values::suggest(key, &self.known),
                };
            return Err(Error::new(file.place_of(&key.escape_debug().to_string()), format!("unknown key; {fix}")));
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
