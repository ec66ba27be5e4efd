//! What an agent did, as far as its tool calls say. The names of tools and arguments are the agents' own habits.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;
use tapstone_adapters::{
    json,
    model::{Said, ToolCall},
};

use crate::readings::gist::{argument_text, start_of};

/// Each list has at most so many items.
const MOST_LISTED: usize = 1000;
const COMMAND_ARGUMENTS: &[&str] = &["command", "cmd", "commands"];
const PATH_ARGUMENTS: &[&str] =
    &["file_path", "filePath", "path", "absolute_path", "notebook_path", "filename", "file", "target_file"];
/// A tool changes a file if its name, or the operation that it is given, has one of these in it.
const CHANGING_WORDS: &[&str] =
    &["write", "edit", "patch", "replace", "create", "delete", "insert", "update", "move", "append"];
const READING_WORDS: &[&str] = &["read", "view", "open", "cat"];
const PATCH_HEADINGS: &[&str] = &["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "];
/// Agents that have no field for it put a command's exit code near the start of its output, after one of these.
const EXIT_MARKS: &[&str] = &["Process exited with code ", "Exit code: ", "Exit Code: ", "Exit code "];

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Activity {
    pub commands: Vec<String>,
    pub files_changed: BTreeSet<String>,
    pub files_read: BTreeSet<String>,
    pub failed_tools: Vec<FailedTool>,
    /// A list was too long to keep all of.
    pub is_cut: bool,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FailedTool {
    /// The tool, with the start of its arguments.
    pub call: String,
    /// The start of its result.
    pub result: String,
}

/// Whether it is the result of a tool that failed, by the client's flag or by the words that agents use for that.
pub(crate) fn has_failed(said: &Said<'_>) -> bool {
    const LINES_SEARCHED: usize = 5;
    let is_bad_exit = |line: &str| {
        let code = EXIT_MARKS.iter().find_map(|mark| line.strip_prefix(mark));
        code.and_then(|code| code.trim().parse::<i64>().ok()).is_some_and(|code| code != 0)
    };
    let says_so = || said.text.starts_with("Error: ") || said.text.lines().take(LINES_SEARCHED).any(is_bad_exit);
    said.is_tool_result() && (said.extras.is_error == Some(true) || says_so() || has_bad_exit_member(&said.text))
}

/// Codex and others wrap a command's output in JSON, with its exit code beside it.
fn has_bad_exit_member(text: &str) -> bool {
    if !text.starts_with('{') || !text.contains(r#""exit_code""#) {
        return false;
    }
    let Ok(result) = json::parse(text.as_bytes()) else { return false };
    let code = result["exit_code"].as_i64().or(result["metadata"]["exit_code"].as_i64());
    code.is_some_and(|code| code != 0)
}

fn without_colours(text: &str) -> String {
    let mut parts = text.split("\x1b[");
    let first = parts.next();
    let rest = parts.map(|part| part.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == ';'));
    first.into_iter().chain(rest.map(|part| part.strip_prefix('m').unwrap_or(part))).collect()
}

impl Activity {
    /// Returns the files that no earlier call has changed, which [`Self::add_failure`] takes back.
    pub(crate) fn add_call(&mut self, call: &ToolCall) -> Vec<String> {
        let mut newly_changed = Vec::new();
        let arguments = &call.arguments;
        let path = PATH_ARGUMENTS.iter().find_map(|key| arguments[key].as_str());
        let command = COMMAND_ARGUMENTS.iter().find_map(|key| arguments.get(key)).map(argument_text);
        // An editor tool has both, and its command is then what to do with the file.
        let operation = [call.name.as_str(), arguments["type"].as_str().unwrap_or_default()].join(" ");
        let operation = command.clone().filter(|_| path.is_some()).unwrap_or(operation).to_lowercase();
        let is_one_of = |words: &[&str]| words.iter().any(|word| operation.contains(word));
        match (path, command) {
            (Some(path), _) if is_one_of(CHANGING_WORDS) => newly_changed.extend(self.add_file(true, path)),
            (Some(path), _) if is_one_of(READING_WORDS) => drop(self.add_file(false, path)),
            (_, Some(_)) if self.commands.len() == MOST_LISTED => self.is_cut = true,
            (_, Some(command)) => self.commands.push(start_of(&command)),
            _ => {}
        }
        let texts: Vec<&str> = match arguments {
            Value::Object(members) => members.values().filter_map(Value::as_str).collect(),
            other => other.as_str().into_iter().collect(),
        };
        for line in texts.into_iter().filter(|text| text.contains("*** Begin Patch")).flat_map(str::lines) {
            if let Some(path) = PATCH_HEADINGS.iter().find_map(|heading| line.strip_prefix(heading)) {
                newly_changed.extend(self.add_file(true, path));
            }
        }
        newly_changed
    }

    /// Returns the file as it is listed, if it is new.
    fn add_file(&mut self, is_changed: bool, path: &str) -> Option<String> {
        let files = if is_changed { &mut self.files_changed } else { &mut self.files_read };
        if files.len() == MOST_LISTED {
            self.is_cut = true;
            return None;
        }
        let listed = start_of(path);
        files.insert(listed.clone()).then_some(listed)
    }

    pub(crate) fn add_failure(&mut self, call: &str, result: &str, unchanged_files: &[String]) {
        for file in unchanged_files {
            self.files_changed.remove(file);
        }
        if self.failed_tools.len() < MOST_LISTED {
            self.failed_tools.push(FailedTool { call: call.into(), result: start_of(&without_colours(result)) });
        } else {
            self.is_cut = true;
        }
    }
}
