//! Shows an agent's edit to a file as a diff.

use std::time::Duration;

use serde_json::Value;
use similar::TextDiff;
use tapstone_adapters::model::ToolCall;

/// The names that common agents give to the old and the new text.
const ARGUMENTS: &[[&str; 2]] = &[
    ["old_string", "new_string"],
    ["oldString", "newString"],
    ["old_str", "new_str"],
    ["old_text", "new_text"],
    ["oldText", "newText"],
];
const TIMEOUT: Duration = Duration::from_millis(200);

fn diff(edit: &Value) -> Option<String> {
    let (old, new) = ARGUMENTS.iter().find_map(|[old, new]| edit[old].as_str().zip(edit[new].as_str()))?;
    let [old, new] = [old, new].map(|text| Vec::from_iter(text.lines()));
    let diff = TextDiff::configure().timeout(TIMEOUT).diff_slices(&old, &new);
    Some(diff.iter_all_changes().map(|line| format!("{}{}\n", line.tag(), line.value())).collect())
}

/// Returns the call's other arguments on one line, and then its changes. `None` if the call is no edit.
pub(super) fn diff_of(call: &ToolCall) -> Option<String> {
    let is_patch = |text: &&str| text.contains("*** Begin Patch");
    let Some(members) = call.arguments.as_object() else {
        return call.arguments.as_str().filter(is_patch).map(|patch| format!("\n{patch}"));
    };
    let changes = match members.get("edits").and_then(Value::as_array) {
        Some(edits) => edits.iter().map(diff).collect::<Option<Vec<_>>>()?.join("@@\n"),
        None => diff(&call.arguments)
            .or_else(|| members.values().filter_map(Value::as_str).find(is_patch).map(Into::into))?,
    };
    let is_shown =
        |key: &str, value: &Value| key == "edits" || ARGUMENTS.as_flattened().contains(&key) || *value == changes;
    let others =
        members.iter().filter(|(key, value)| !is_shown(key, value)).map(|(key, value)| format!("{key}: {value}"));
    Some(format!("{}\n{changes}", Vec::from_iter(others).join(", ")))
}
