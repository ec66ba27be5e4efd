//! Reading, saving, listing and removing recordings files. `docs/replay.md` shows such a file.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::Deserialize;
use tapstone_adapters::json;
use tapstone_core::Id;
use tapstone_relay::Origin;

use super::{
    comments, layout,
    recording::Recording,
    reply::{MAX_ANSWER_BYTES, Reply},
};
use crate::{
    hosts::RecordedServer,
    matching::{IGNORED, ParsedRequest},
    media::{Content, Media},
    network::origin_of,
};

pub(super) const EXTENSION: &str = ".http.toml";
const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_SLUG_LEN: usize = 48;
const MAX_FILES: usize = 1_000_000;
const MAX_DEPTH: usize = 32;
/// Git would take a body with no zero byte for text, and change its line ends.
const ATTRIBUTES: &str = "*.bin binary\n";

/// What somebody changed in a file after tapstone wrote it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Edit {
    Nothing,
    OnlyComments,
    Content,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    #[serde(default)]
    written: String,
    request: StoredRequest,
    answer: Vec<StoredReply>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredRequest {
    method: String,
    server: Option<String>,
    path: String,
    query: Option<String>,
    #[serde(rename = "type")]
    media: Option<Media>,
    #[serde(default)]
    body: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct StoredReply {
    status: u16,
    headers: Vec<String>,
    after_ms: u64,
    body: Option<String>,
    file: Option<String>,
    each_ends_with: String,
    chunks: Option<Vec<StoredChunk>>,
    cut: bool,
    client_left_ms: Option<u64>,
    other_caller: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a chunk is [milliseconds, text]")]
enum StoredChunk {
    /// A chunk that ended this many bytes into the first character of the next chunk.
    Split(u64, String, usize),
    Text(u64, String),
    /// A chunk of this many bytes from the answer's binary file.
    Length(u64, usize),
}

impl Recording {
    pub fn recorded_at(&self) -> RecordedServer {
        RecordedServer::new(self.server.as_ref(), false)
    }

    /// Reads a file, and tells whether it was edited. An error gives the cause without the path.
    pub fn load(path: &Path) -> Result<(Self, Edit), String> {
        let text = read_text(path)?;
        if text.lines().any(|line| line.starts_with("<<<<<<< ")) {
            return Err("it has a merge conflict; keep either side whole, or delete it and record again".into());
        }
        let stored: Stored = toml::from_str(&text).map_err(|error| error.to_string())?;
        let mut binaries = Vec::new();
        let replies = stored.answer.into_iter().map(|reply| reply.read(path, &mut binaries).map(Arc::new));
        let replies: Vec<_> = replies.collect::<Result<_, _>>()?;
        if replies.is_empty() {
            return Err("it has no [[answer]]".into());
        }
        let [comments, content] = layout::checks(&text, &binaries);
        let edit = match stored.written.split_once('-') {
            Some(written) if written == (&comments, &content) => Edit::Nothing,
            Some((_, written)) if written == content => Edit::OnlyComments,
            _ => Edit::Content,
        };
        let (server, request) = stored.request.read()?;
        Ok((Self { server, request, replies }, edit))
    }

    /// Writes the recording, its binary bodies first. Each file appears whole or not at all.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let folder = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        let (text, binaries) = layout::write(self, stem(path));
        if !binaries.is_empty() && !folder.join(".gitattributes").exists() {
            replace(&folder.join(".gitattributes"), ATTRIBUTES.as_bytes())?;
        }
        for (name, bytes) in &binaries {
            replace(&folder.join(name), bytes)?;
        }
        let earlier = binaries_of(path);
        replace(path, text.as_bytes())?;
        let is_stale = |old: &PathBuf| binaries.iter().all(|(name, _)| !old.ends_with(name));
        earlier.into_iter().filter(is_stale).try_for_each(fs::remove_file)
    }
}

impl StoredRequest {
    fn read(self) -> Result<(Option<Origin>, ParsedRequest), String> {
        let parse = |key: &str, text: &str| {
            json::parse(text.as_bytes()).map_err(|error| format!("the request's {key} is not JSON: {error}"))
        };
        let media = self.media.unwrap_or(Media::Text);
        let value = match media {
            Media::Text | Media::Bytes => self.body.clone().into(),
            _ => parse("body", &self.body)?,
        };
        let query = parse("query", self.query.as_deref().unwrap_or("{}"))?;
        let server = self.server.map(|url| url.parse().ok().as_ref().and_then(origin_of).ok_or("its server is no URL"));
        let body = Content { media, value, len: self.body.len() };
        Ok((server.transpose()?, ParsedRequest { method: self.method, path: self.path, query, body }))
    }
}

impl StoredReply {
    fn read(self, path: &Path, binaries: &mut Vec<Id>) -> Result<Reply, String> {
        if !(200..1000).contains(&self.status) {
            return Err("each answer needs a status from 200 to 999".into());
        }
        let field = |line: &String| match line.split_once(':') {
            Some((name, value)) => Ok((name.trim().to_ascii_lowercase(), value.trim().to_owned())),
            None => Err(format!("the header {line:?} has no colon")),
        };
        let mut body = self.body.map(String::into_bytes).unwrap_or_default();
        if let Some(name) = &self.file {
            body = read_beside(path, name)?;
            binaries.push(Id::of(&body));
        }
        let is_chunked = self.chunks.is_some();
        let mut ends = Vec::new();
        for chunk in self.chunks.into_iter().flatten() {
            let (millis, text, ahead) = match chunk {
                StoredChunk::Split(millis, text, ahead) => (millis, text, ahead),
                StoredChunk::Text(millis, text) => (millis, text, 0),
                StoredChunk::Length(millis, length) => {
                    ends.push((millis, ends.last().map_or(0, |&(_, end): &(u64, usize)| end).saturating_add(length)));
                    continue;
                }
            };
            body.extend(text.bytes().chain(self.each_ends_with.bytes()));
            if body.len() > MAX_ANSWER_BYTES {
                return Err(format!("an answer is over the limit of {} MiB", MAX_ANSWER_BYTES >> 20));
            }
            ends.push((millis, body.len().saturating_add(ahead)));
        }
        // After an edit the lengths may not add up, and all of the body must still be sent.
        let last = ends.pop().map_or(self.after_ms, |(millis, _)| millis);
        let mut sent = 0;
        let mut chunks = Vec::new();
        for (millis, end) in ends.into_iter().chain([(last, body.len())]) {
            let end = end.clamp(sent, body.len());
            chunks.push((millis, end - sent));
            sent = end;
        }
        Ok(Reply {
            status: self.status,
            headers: self.headers.iter().map(field).collect::<Result<_, _>>()?,
            body: body.into(),
            chunks,
            is_chunked,
            is_cut: self.cut,
            client_left: self.client_left_ms,
            has_other_caller: self.other_caller,
        })
    }
}

/// Returns a file name that starts with recognisable words, and is the same on every machine for the same request.
pub(super) fn name(reduced: &ParsedRequest, recorded_at: &RecordedServer) -> String {
    let words = match comments::prompt(reduced) {
        Some(prompt) => format!("{} {prompt}", reduced.path.rsplit(['/', ':']).next().unwrap_or_default()),
        None => reduced.name(),
    };
    let words = words.replace(IGNORED, " ").to_ascii_lowercase();
    let mut slug = String::new();
    for word in words.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty()) {
        if slug.len() + word.len() > MAX_SLUG_LEN {
            break;
        }
        slug.extend([word, "-"]);
    }
    let host = recorded_at.host.as_deref().unwrap_or_default();
    format!("{slug}{}", layout::short_hash(format!("{host} {}", reduced.key()).as_bytes(), 10))
}

pub(super) fn stem(path: &Path) -> &str {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.strip_suffix(EXTENSION).unwrap_or(name)
}

/// Lists the recordings in `folder`, in order of their paths. A missing folder has none.
pub(super) fn list(folder: &Path, is_deep: bool) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut folders = vec![(folder.to_owned(), 0)];
    while let Some((folder, depth)) = folders.pop() {
        let entries = match fs::read_dir(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                if is_deep && depth < MAX_DEPTH {
                    folders.push((entry.path(), depth + 1));
                }
            } else if entry.file_name().to_str().is_some_and(|name| name.ends_with(EXTENSION) && !name.starts_with('.'))
            {
                found.push(entry.path());
            }
            if found.len() + folders.len() > MAX_FILES {
                return Err(io::Error::other(format!("it has more than the limit of {MAX_FILES} files")));
            }
        }
    }
    found.sort();
    Ok(found)
}

/// Removes a recording with its binary bodies, and each folder below `root` that this leaves empty.
pub(super) fn remove(path: &Path, root: &Path) -> io::Result<()> {
    let binaries = binaries_of(path);
    fs::remove_file(path)?;
    binaries.into_iter().try_for_each(fs::remove_file)?;
    for folder in path.ancestors().skip(1).take_while(|folder| *folder != root) {
        let attributes = folder.join(".gitattributes");
        if fs::read_dir(folder)?.count() == 1 && read_text(&attributes).is_ok_and(|text| text == ATTRIBUTES) {
            fs::remove_file(attributes)?;
        }
        if fs::remove_dir(folder).is_err() {
            break;
        }
    }
    Ok(())
}

/// Moves a recording and its binary bodies into `folder`, unchanged. Returns its new path.
pub(super) fn move_to(path: &Path, folder: &Path, root: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(folder)?;
    let target = |source: &Path| folder.join(source.file_name().unwrap_or_default());
    for binary in binaries_of(path) {
        replace(&folder.join(".gitattributes"), ATTRIBUTES.as_bytes())?;
        fs::copy(&binary, target(&binary))?;
    }
    fs::copy(path, target(path))?;
    match remove(path, root) {
        // Another worker has just moved it too.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(target(path)),
        removed => removed.map(|()| target(path)),
    }
}

/// Returns the binary bodies that the file at `path` refers to and that are named after it. A copied file refers to the
/// original's bodies, which are left out.
fn binaries_of(path: &Path) -> Vec<PathBuf> {
    let stored = read_text(path).ok().and_then(|text| toml::from_str::<Stored>(&text).ok());
    let names = stored.into_iter().flat_map(|stored| stored.answer).filter_map(|reply| reply.file);
    let is_own = |name: &String| is_plain_binary(name) && name.starts_with(&format!("{}.", stem(path)));
    names.filter(is_own).map(|name| path.with_file_name(name)).filter(|binary| binary.exists()).collect()
}

fn is_plain_binary(name: &str) -> bool {
    name.ends_with(".bin") && !name.contains(['/', '\\', ':'])
}

/// Reads a binary body. A recording may come with a pull request, so it must not be able to serve other files.
fn read_beside(path: &Path, name: &str) -> Result<Vec<u8>, String> {
    let beside = path.with_file_name(name);
    if !is_plain_binary(name) || beside.is_symlink() {
        return Err(format!("{name:?} must be a .bin file in the same folder, and no link"));
    }
    read(&beside).map_err(|problem| format!("{name}: {problem}"))
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    if !fs::metadata(path).map_err(|error| error.to_string())?.is_file() {
        return Err("it is not a regular file".into());
    }
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(count) if count as u64 > MAX_FILE_BYTES => {
            Err(format!("it is over the limit of {} MiB", MAX_FILE_BYTES >> 20))
        }
        Ok(_) => Ok(bytes),
        Err(error) => Err(error.to_string()),
    }
}

/// Reads a file in UTF-8 or whatever its byte order mark says, with any line ends.
pub(super) fn read_text(path: &Path) -> Result<String, String> {
    match encoding_rs::UTF_8.decode(&read(path)?) {
        (text, _, false) if !text.contains('\0') => Ok(text.replace("\r\n", "\n")),
        _ => Err("it is not UTF-8 text; save it as UTF-8".into()),
    }
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // Opening the file ourselves gives it the permissions of any other new file.
    let create = |path: &Path| File::options().write(true).create_new(true).open(path);
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new().prefix(".tapstone-").make_in(folder, create)?;
    file.write_all(bytes)?;
    file.persist(path).map(drop).map_err(|error| error.error)
}
