//! What an agent did, as far as its tool calls say. The names of tools and arguments are the agents' own habits.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;
use tapstone_adapters::{
    json,
    model::{Message, ToolCall},
};

use super::gist::{argument_text, start_of};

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
/// Agents that have no field for it put a command's exit code near the start or the end of its output, after one of these.
const EXIT_MARKS: &[&str] = &["Process exited with code ", "Exit code: ", "Exit Code: ", "Exit code "];

#[derive(Clone, Debug, Default, Serialize)]
pub struct Activity {
    pub commands: Vec<String>,
    pub files_changed: BTreeSet<String>,
    pub files_read: BTreeSet<String>,
    pub failed_tools: Vec<FailedTool>,
    /// How many results give no sign of success or failure.
    pub unknown_outcomes: u64,
    /// A list was too long to keep all of.
    pub is_cut: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct FailedTool {
    /// The tool, with the start of its arguments.
    pub call: String,
    /// The start of its result.
    pub result: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolOutcome {
    Succeeded,
    Failed,
    /// The client gave no sign either way.
    Unknown,
}

/// A file that a tool call added to a list, and that its failure takes out again.
pub(crate) struct ListedFile {
    is_changed: bool,
    path: String,
}

/// How a tool ended, by the client's flag or by the words that agents use. `None` unless `said` is a tool's result.
pub(crate) fn tool_outcome(said: &Message) -> Option<ToolOutcome> {
    if !said.is_tool_result() {
        return None;
    }
    let wrapped = said.text.starts_with('{').then(|| json::parse(said.text.as_bytes()).ok()).flatten();
    let reported = wrapped.map_or_else(|| failure_in_text(&said.text), |result| failure_in_json(&result));
    let flagged = said.is_error.filter(|_| said.has_error_flag);
    Some(match reported.max(flagged) {
        Some(true) => ToolOutcome::Failed,
        Some(false) => ToolOutcome::Succeeded,
        None => ToolOutcome::Unknown,
    })
}

/// Whether a result reports a failure. `None` if it reports nothing.
fn failure_in_text(text: &str) -> Option<bool> {
    const LINES_SEARCHED: usize = 5;
    let is_bad_exit = |line: &str| {
        let code = EXIT_MARKS.iter().find_map(|mark| line.strip_prefix(mark))?;
        Some(code.trim().parse::<i64>().ok()? != 0)
    };
    let mut near_an_end = text.lines().take(LINES_SEARCHED).chain(text.lines().rev().take(LINES_SEARCHED));
    if text.starts_with("Error: ") { Some(true) } else { near_an_end.find_map(is_bad_exit) }
}

/// Works as [`failure_in_text`], for the JSON in which many agents wrap a tool's output.
fn failure_in_json(result: &Value) -> Option<bool> {
    let member = |names: &[&str]| {
        let places = [result, &result["metadata"], &result["result"], &result["output"]];
        places.into_iter().find_map(|place| names.iter().find_map(|name| place.get(name)))
    };
    let has_error = match &result["error"] {
        Value::String(words) => !words.is_empty(),
        Value::Object(members) => !members.is_empty(),
        other => other == true,
    };
    let signs = [
        member(&["exit_code", "exitCode", "returncode", "return_code"]).and_then(Value::as_i64).map(|code| code != 0),
        member(&["is_error", "isError"]).and_then(Value::as_bool),
        member(&["success", "ok"]).and_then(Value::as_bool).map(|is_good| !is_good),
        has_error.then_some(true),
        ["output", "result", "content"].iter().find_map(|key| failure_in_text(result[key].as_str()?)),
    ];
    signs.into_iter().max().flatten()
}

fn without_colours(text: &str) -> String {
    let mut parts = text.split("\x1b[");
    let first = parts.next();
    let rest = parts.map(|part| part.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == ';'));
    first.into_iter().chain(rest.map(|part| part.strip_prefix('m').unwrap_or(part))).collect()
}

impl Activity {
    /// Returns the files that no earlier call has listed, which [`Self::add_failure`] takes back.
    pub(crate) fn add_call(&mut self, call: &ToolCall) -> Vec<ListedFile> {
        let mut newly_listed = Vec::new();
        let arguments = &call.arguments;
        let path = PATH_ARGUMENTS.iter().find_map(|key| arguments[key].as_str());
        let command = COMMAND_ARGUMENTS.iter().find_map(|key| arguments.get(key)).map(argument_text);
        // An editor tool has both, and its command is then what to do with the file.
        let operation = [call.name.as_str(), arguments["type"].as_str().unwrap_or_default()].join(" ");
        let operation = command.clone().filter(|_| path.is_some()).unwrap_or(operation).to_lowercase();
        let is_one_of = |words: &[&str]| words.iter().any(|word| operation.contains(word));
        match (path, command) {
            (Some(path), _) if is_one_of(CHANGING_WORDS) => newly_listed.extend(self.add_file(true, path)),
            (Some(path), _) if is_one_of(READING_WORDS) => newly_listed.extend(self.add_file(false, path)),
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
                newly_listed.extend(self.add_file(true, path));
            }
        }
        newly_listed
    }

    /// Returns the file as it is listed, if it is new.
    fn add_file(&mut self, is_changed: bool, path: &str) -> Option<ListedFile> {
        let files = if is_changed { &mut self.files_changed } else { &mut self.files_read };
        if files.len() == MOST_LISTED {
            self.is_cut = true;
            return None;
        }
        let listed = start_of(path);
        files.insert(listed.clone()).then_some(ListedFile { is_changed, path: listed })
    }

    pub(crate) fn add_failure(&mut self, call: &str, result: &str, untouched: &[ListedFile]) {
        for file in untouched {
            let files = if file.is_changed { &mut self.files_changed } else { &mut self.files_read };
            files.remove(&file.path);
        }
        if self.failed_tools.len() < MOST_LISTED {
            self.failed_tools.push(FailedTool { call: call.into(), result: start_of(&without_colours(result)) });
        } else {
            self.is_cut = true;
        }
    }
}
