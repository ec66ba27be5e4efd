use std::collections::BTreeSet;

use super::*;
use crate::{Context, Line, UnlinkedLine};

fn written(event: NewEvent) -> Record {
    let mut line = Vec::new();
    UnlinkedLine::new(vec![event], Context::default()).link(None, &mut line);
    Line::read(&line).unwrap().records.remove(0)
}

fn format_page() -> String {
    std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/format.md")).unwrap()
}

fn quoted(cell: &str) -> BTreeSet<&str> {
    cell.split('`').skip(1).step_by(2).collect()
}

/// Returns the names in a table cell, without the explanations in parentheses.
fn names(cell: &str) -> BTreeSet<String> {
    let outside: String = cell.split('(').map(|part| part.rsplit(')').next().unwrap()).collect();
    quoted(&outside).into_iter().map(String::from).collect()
}

#[test]
fn the_types_have_exactly_the_operations_facts_and_roles_of_the_format_page() {
    let page = format_page();
    let table = page.split("| Operation | Facts | Roles |").nth(1).unwrap().split("\n\n").next().unwrap();
    let rows: Vec<Vec<&str>> = table.lines().skip(2).map(|row| row.split('|').skip(1).collect()).collect();
    assert_eq!(rows.len(), TABLE.len());
    for (row, (operation, (facts, roles))) in rows.iter().zip(TABLE) {
        assert_eq!(row[0].split('`').nth(1), Some(*operation));
        let mut stated = names(row[1]);
        stated.remove(Category::NotStarted.word());
        assert_eq!(stated, facts.iter().map(|fact| fact.to_string()).collect(), "{operation}");

        let mut roles = roles.to_vec();
        if row[1].contains("message facts") {
            roles.extend(Message::NAMES.1);
        }
        assert_eq!(names(row[2]), roles.iter().map(|role| role.to_string()).collect(), "{operation}");
        assert!(roles.iter().all(|role| !matches!(Role::from_word(role), Role::Other(_))), "{operation}");
    }
    let shared = [Message::NAMES.0, Failure::NAMES.0, Failure::NAMES.1].concat();
    assert!(shared.iter().all(|name| page.contains(&format!("`{name}`"))));
}

#[test]
fn every_category_on_the_format_page_is_known() {
    let page = format_page();
    let table = page.split("| Of | Categories |").nth(1).unwrap().split("\n\n").next().unwrap();
    assert!(quoted(table).len() > 20);
    assert!(quoted(table).iter().all(|word| !matches!(Category::from_word(word), Category::Other(_))));
}

#[test]
fn a_later_releases_operation_fact_and_word_are_kept() {
    let mut event = Gap { reason: Some(GapReason::from_word("eclipse")), ..Gap::default() }.entry(Moment::default());
    event.facts.push(("phase", 3u64.into()));
    let known = written(event.clone());
    assert_eq!(known.get::<Gap>().unwrap().reason.unwrap().word(), "eclipse");
    assert_eq!(known.facts.value::<Option<u64>>("phase"), Some(3));

    event.operation = "gap.later";
    let unknown = written(event);
    assert_eq!(unknown.typed(), Event::Unknown);
    assert_eq!(unknown.gap(), known.gap());
    assert_eq!(unknown.facts, known.facts);
}

#[test]
fn a_callers_words_cannot_break_a_line_or_replace_the_writers_facts() {
    let mut event = NewEvent::new(crate::EvidenceClass::Observed, "a\"b", Moment::default()).by("c\n");
    event.facts.extend([("d\\", true.into()), ("time", 7u64.into())]);
    let record = written(event);
    assert_eq!((&*record.operation, record.actor()), ("a\"b", "c\n"));
    assert_eq!((record.facts.text(), record.time), (r#"{"d\\":true}"#, Micros(0)));
}
