//! Picks the operation out of a GraphQL request, and the errors out of an answer.

use serde_json::Value;

use super::fields::BodyField;
use crate::json;

const KINDS: [&str; 3] = ["query", "mutation", "subscription"];
const MAX_FIELDS: usize = 200;
const MAX_INDENT: usize = 16;
/// A longer body is not parsed.
const MAX_BYTES: usize = 4 << 20;

/// Returns the operations and errors in `body`, or nothing if it is not GraphQL.
pub fn graphql_fields(body: &str, content_type: &str) -> Vec<BodyField> {
    if body.len() > MAX_BYTES {
        return Vec::new();
    }
    if content_type.split(';').next().is_some_and(|it| it.trim().eq_ignore_ascii_case("application/graphql")) {
        return operation(body, None);
    }
    let may_be = body.contains("\"query\"") || body.contains("\"errors\"");
    let Some(value) = may_be.then(|| json::parse(body.as_bytes()).ok()).flatten() else { return Vec::new() };
    let batch = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
    let of_message = |message: &Value| match message["query"].as_str() {
        Some(query) => operation(query, message["operationName"].as_str()),
        None => message["errors"].as_array().into_iter().flatten().filter_map(error).collect(),
    };
    batch.iter().flat_map(of_message).take(MAX_FIELDS).collect()
}

fn operation(query: &str, named: Option<&str>) -> Vec<BodyField> {
    let code = Vec::from_iter(query.lines().map(str::trim).filter(|line| !line.starts_with('#'))).join(" ");
    let heads = code.split('}').filter_map(|rest| {
        let mut words = rest.split(['(', '{', '@']).next()?.split_whitespace();
        Some((words.next().filter(|kind| KINDS.contains(kind))?, words.next()))
    });
    let mut heads = heads.filter(|(_, name)| named.is_none() || *name == named);
    let anonymous = code.trim_start().starts_with('{').then_some(("query", None));
    let Some((kind, name)) = anonymous.or_else(|| heads.next()).filter(|_| code.trim_end().ends_with('}')) else {
        return Vec::new();
    };
    let title = format!("{kind} {}", name.unwrap_or("(unnamed)"));
    let text = if query.trim().contains('\n') { query.into() } else { indented(query) };
    vec![BodyField::of_text("operation", title), BodyField::of_text("query", text)]
}

fn error(error: &Value) -> Option<BodyField> {
    let step = |step: &Value| step.as_str().map_or_else(|| step.to_string(), Into::into);
    let path =
        error["path"].as_array().map(|path| format!(" (at {})", Vec::from_iter(path.iter().map(step)).join(".")));
    Some(BodyField::of_text("error", format!("{}{}", error["message"].as_str()?, path.unwrap_or_default())))
}

/// Breaks a query that is on one line at the braces of its selections. Only whitespace changes.
fn indented(query: &str) -> String {
    let mut out = String::new();
    let (mut depth, mut in_arguments, mut is_in_string, mut is_escaped) = (0usize, 0usize, false, false);
    let new_line = |out: &mut String, depth: usize| {
        out.truncate(out.trim_end().len());
        out.extend(["\n", &"  ".repeat(depth.min(MAX_INDENT))]);
    };
    for c in query.trim().chars() {
        let is_selection = !is_in_string && in_arguments == 0;
        match c {
            '"' if !is_escaped => is_in_string = !is_in_string,
            '(' if !is_in_string => in_arguments += 1,
            ')' if !is_in_string => in_arguments = in_arguments.saturating_sub(1),
            ' ' if is_selection && out.ends_with([' ', '\n']) => continue,
            '{' if is_selection => depth += 1,
            '}' if is_selection => {
                depth = depth.saturating_sub(1);
                new_line(&mut out, depth);
            }
            _ => {}
        }
        is_escaped = c == '\\' && !is_escaped;
        out.push(c);
        if is_selection && matches!(c, '{' | '}') {
            new_line(&mut out, depth);
        }
    }
    out.trim_end().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(body: &str) -> Vec<String> {
        graphql_fields(body, "").into_iter().filter_map(|field| field.text).collect()
    }

    #[test]
    fn an_operation_has_its_name_and_an_answer_its_errors() {
        let request = r#"{"query": "query Who($id: ID) { user(at: {a: \"}\"}) { name age } ok }"}"#;
        let query = "query Who($id: ID) {\n  user(at: {a: \"}\"}) {\n    name age\n  }\n  ok\n}";
        assert_eq!(texts(request), ["query Who", query]);
        assert_eq!(texts(r#"{"errors": [{"message": "No", "path": ["a", 0]}]}"#), ["No (at a.0)"]);
        assert_eq!(texts(r#"{"query": "query the weather"}"#), [""; 0]);
    }
}
