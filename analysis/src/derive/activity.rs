//! Works out what an agent did from its tool calls. The names of tools and arguments here are those that common agents
//! use.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;
use tapstone_adapters::{
    json,
    model::{Message, ToolCall},
};

use super::gist::{argument_text, start_of};

/// The most items in each list of an [`Activity`].
const MAX_LISTED: usize = 1000;
const COMMAND_ARGUMENTS: &[&str] = &["command", "cmd", "commands"];
const PATH_ARGUMENTS: &[&str] =
    &["file_path", "filePath", "path", "absolute_path", "notebook_path", "filename", "file", "target_file"];
/// A tool changes a file if its name, or the operation that it is given, contains one of these words.
const CHANGING_WORDS: &[&str] =
    &["write", "edit", "patch", "replace", "create", "delete", "insert", "update", "move", "append"];
const READING_WORDS: &[&str] = &["read", "view", "open", "cat"];
const PATCH_HEADINGS: &[&str] = &["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "];
/// The words before a command's exit code. Agents with no field for the code print it near either end of the output.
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
    /// The start of the tool's result.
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

/// A file that a tool call added to a list. The file is removed again if the call fails.
pub(crate) struct ListedFile {
    is_changed: bool,
    path: String,
}

/// Returns how a tool ended, going by the client's flag or by the result's words. `None` unless `message` is a tool's
/// result.
pub(crate) fn tool_outcome(message: &Message) -> Option<ToolOutcome> {
    if !message.is_tool_result() {
        return None;
    }
    let wrapped = message.text.starts_with('{').then(|| json::parse(message.text.as_bytes()).ok()).flatten();
    let reported = wrapped.map_or_else(|| failure_in_text(&message.text), |result| failure_in_json(&result));
    let flagged = message.is_error.filter(|_| message.has_error_flag);
    Some(match reported.max(flagged) {
        Some(true) => ToolOutcome::Failed,
        Some(false) => ToolOutcome::Succeeded,
        None => ToolOutcome::Unknown,
    })
}

/// Returns whether a result reports a failure, or `None` if it reports neither failure nor success.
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
    let rest =
        parts.map(|part| part.trim_start_matches(|character: char| character.is_ascii_digit() || character == ';'));
    first.into_iter().chain(rest.map(|part| part.strip_prefix('m').unwrap_or(part))).collect()
}

impl Activity {
    /// Adds a tool call. Returns the files that no earlier call has listed, for [`Self::add_failure`] to remove.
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
            (_, Some(_)) if self.commands.len() == MAX_LISTED => self.is_cut = true,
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

    /// Lists a file, and returns it if it was not listed before.
    fn add_file(&mut self, is_changed: bool, path: &str) -> Option<ListedFile> {
        let files = if is_changed { &mut self.files_changed } else { &mut self.files_read };
        if files.len() == MAX_LISTED {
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
        if self.failed_tools.len() < MAX_LISTED {
            self.failed_tools.push(FailedTool { call: call.into(), result: start_of(&without_colours(result)) });
        } else {
            self.is_cut = true;
        }
    }
}
