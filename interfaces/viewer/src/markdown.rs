//! Markdown as a tree that the page draws. HTML in it stays text, and a link only shows where it leads.
//!
//! Nothing that a model said may be lost. So what is valid Markdown but more likely code, such as `2*3*4`, `__init__` or
//! the backslashes of a path, stays as it was written.

use std::ops::Range;

use pulldown_cmark::{Alignment, CodeBlockKind, Event, LinkType, Options, Parser, Tag, TagEnd};
use serde::Serialize;

const MAX_DEPTH: usize = 24;
const MAX_NODES: usize = 50_000;

#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub(crate) enum Node {
    Text(String),
    Element(Element),
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub(crate) struct Element {
    kind: &'static str,
    /// A heading's level, a numbered item's number, a cell's alignment, a block's language or a link's address.
    #[serde(skip_serializing_if = "String::is_empty")]
    detail: String,
    children: Vec<Node>,
}

impl Element {
    fn new(kind: &'static str, detail: impl ToString) -> Self {
        Self { kind, detail: detail.to_string(), children: Vec::new() }
    }

    fn add_text(&mut self, text: &str) {
        match self.children.last_mut() {
            Some(Node::Text(earlier)) => earlier.push_str(text),
            _ => self.children.push(Node::Text(text.into())),
        }
    }

    fn add_leaf(&mut self, kind: &'static str, text: &str) {
        let children = vec![Node::Text(text.into())];
        self.children.push(Node::Element(Self { kind, children, ..Self::default() }));
    }

    fn letter_count(&self) -> usize {
        let of_node = |node: &Node| match node {
            Node::Text(text) => letter_count(text),
            Node::Element(element) => element.letter_count(),
        };
        let is_written = matches!(self.kind, "item" | "block" | "link");
        self.children.iter().map(of_node).sum::<usize>() + if is_written { letter_count(&self.detail) } else { 0 }
    }
}

fn letter_count(text: &str) -> usize {
    text.chars().filter(|c| c.is_alphanumeric()).count()
}

/// Parses `text` into a tree. Returns `None` if the text is too large or too deeply nested to draw, or would lose a word.
pub(crate) fn parse(text: &str) -> Option<Vec<Node>> {
    let parser = Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH);
    // Markdown hides link definitions, so they are appended as paragraphs.
    let mut definitions: Vec<_> = parser.reference_definitions().iter().map(|(_, it)| it.span.clone()).collect();
    definitions.sort_by_key(|span| span.start);
    let mut open = vec![Element::default()];
    let mut columns = Vec::new();
    let mut has_lost_cells = false;
    let mut read_until = 0;
    let mut events = parser.into_offset_iter();
    for _ in 0..MAX_NODES {
        let Some((event, span)) = events.next() else { break };
        let source = text.get(span.clone())?;
        let is_too_deep = open.len() > MAX_DEPTH;
        let parent = open.last_mut().filter(|_| !is_too_deep)?;
        match event {
            Event::Start(tag) if is_literal(&tag, text, &span) => {
                let mut depth = 1;
                events.find(|(event, _)| {
                    depth += i32::from(matches!(event, Event::Start(_))) - i32::from(matches!(event, Event::End(_)));
                    depth == 0
                });
                match tag {
                    Tag::BlockQuote(_) | Tag::List(_) => parent.add_leaf("paragraph", source.trim_end()),
                    _ => parent.add_text(source),
                }
            }
            Event::Start(tag) => {
                let element = begin(tag, source, parent, &mut columns);
                open.push(element);
                continue;
            }
            Event::End(tag) => {
                let ended = open.pop()?;
                // The parser drops the cells that a row has more than the head.
                let rest = text.get(read_until..span.end).unwrap_or_default();
                has_lost_cells |= tag == TagEnd::TableRow && !["", "|"].contains(&rest.trim());
                match tag == TagEnd::Table && std::mem::take(&mut has_lost_cells) {
                    true => open.last_mut()?.add_leaf("block", source),
                    false => open.last_mut()?.children.push(Node::Element(ended)),
                }
            }
            Event::Text(decoded) => {
                let is_escaped = text.get(read_until..span.start).is_some_and(|skipped| skipped.ends_with('\\'));
                parent.add_text(if is_escaped { "\\" } else { "" });
                parent.add_text(if source.starts_with('&') { source } else { &decoded });
            }
            Event::Html(html) | Event::InlineHtml(html) => parent.add_text(&html),
            Event::Code(code) => parent.add_leaf("code", &code),
            Event::SoftBreak | Event::HardBreak => {
                parent.add_text(if source.starts_with('\\') { "\\\n" } else { "\n" })
            }
            Event::Rule => parent.add_leaf("rule", ""),
            _ => parent.add_text(source),
        }
        read_until = span.end;
    }
    let mut root = open.pop().filter(|_| events.next().is_none())?;
    for span in definitions {
        root.add_leaf("paragraph", text.get(span).unwrap_or_default());
    }
    (root.letter_count() >= letter_count(text)).then_some(root.children)
}

/// Returns whether what the parser takes for `tag` is more likely code, arithmetic or a diff.
fn is_literal(tag: &Tag<'_>, text: &str, span: &Range<usize>) -> bool {
    let source = text[span.clone()].trim_start();
    let follows_code = text[..span.start].ends_with(|c: char| c.is_ascii_alphanumeric() || ")]/.\\=^".contains(c));
    let is_within_code = follows_code || text[span.end..].starts_with(|c: char| c.is_ascii_alphanumeric());
    match tag {
        Tag::Emphasis | Tag::Strong => is_within_code || source.starts_with('_'),
        Tag::Strikethrough => is_within_code || !source.starts_with("~~"),
        Tag::Link { link_type, .. } => follows_code || *link_type != LinkType::Inline,
        Tag::BlockQuote(_) => source.starts_with(">>") || source.starts_with(">="),
        Tag::List(None) => source.starts_with('+') || text[span.end..].starts_with("+ "),
        _ => false,
    }
}

/// Returns the element that `tag` opens. `columns` holds the alignments of the table that is being read.
fn begin(tag: Tag<'_>, source: &str, parent: &Element, columns: &mut Vec<Alignment>) -> Element {
    match tag {
        Tag::Heading { level, .. } => Element::new("heading", level as u8),
        Tag::BlockQuote(_) => Element::new("quote", ""),
        Tag::CodeBlock(CodeBlockKind::Fenced(language)) => Element::new("block", language),
        Tag::CodeBlock(CodeBlockKind::Indented) => Element::new("block", ""),
        Tag::List(Some(_)) => Element::new("numbered", ""),
        Tag::List(None) => Element::new("list", ""),
        Tag::Item => {
            Element::new("item", String::from_iter(source.trim_start().chars().take_while(char::is_ascii_digit)))
        }
        Tag::Table(alignments) => {
            *columns = alignments;
            Element::new("table", "")
        }
        Tag::TableHead => Element::new("head", ""),
        Tag::TableRow => Element::new("row", ""),
        Tag::TableCell => {
            let alignment = match columns.get(parent.children.len()) {
                Some(Alignment::Right) => "right",
                Some(Alignment::Center) => "center",
                _ => "",
            };
            Element::new(if parent.kind == "head" { "title" } else { "cell" }, alignment)
        }
        Tag::Emphasis => Element::new("emphasis", ""),
        Tag::Strong => Element::new("strong", ""),
        Tag::Strikethrough => Element::new("struck", ""),
        Tag::Link { dest_url, title, .. } => Element::new("link", format!("{dest_url} {title}").trim()),
        Tag::Image { dest_url, title, .. } => Element::new("link", format!("image at {dest_url} {title}").trim()),
        _ => Element::new("paragraph", ""),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(nodes: &[Node]) -> String {
        let of_node = |node: &Node| match node {
            Node::Text(text) => text.clone(),
            Node::Element(element) => drawn(&element.children),
        };
        nodes.iter().map(of_node).collect()
    }

    #[test]
    fn a_bottomless_text_stays_as_it_is() {
        assert_eq!(parse(&format!("{} deep", "> ".repeat(10_000))), None);
    }

    #[test]
    fn code_and_paths_keep_every_character() {
        let texts = [
            "2*3*4 and a**b**c",
            "__init__.py and _x_",
            r"C:\Users\me\.ssh and \\host\*",
            "a &amp; b",
            "f[0](x) <std::vec>",
            "src/**/*.py ~a~",
            ">>> 1 + 1",
            "+ added",
            "| a | b |\n|-|-|\n| a || b | ? |",
            "| a |\n|-|\n| `x || y` |",
            "C:\\\nnext",
        ];
        for text in texts {
            assert_eq!(drawn(&parse(text).unwrap()), text);
        }
        assert_eq!(drawn(&parse("All **tests** *pass*: `a`").unwrap()), "All tests pass: a");
        assert_eq!(drawn(&parse("| a | b |\n|-|-|\n| c | |\n| d |\n").unwrap()), "abcd");
    }

    #[test]
    fn what_markdown_would_hide_is_kept() {
        let nodes = parse("**a** [b](http://c \"d\") <!-- e -->\n\n[f]: g (h)").unwrap();
        let json = serde_json::to_string(&nodes).unwrap();
        assert!(["http://c d", "<!-- e -->", "[f]: g (h)"].iter().all(|part| json.contains(part)), "{json}");
    }
}
