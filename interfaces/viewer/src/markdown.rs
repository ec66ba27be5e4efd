//! Markdown as a tree that the page draws. HTML in it stays text, and a link only shows where it leads.

use pulldown_cmark::{Alignment, CodeBlockKind, Event, Options, Parser, Tag};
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
    /// A heading's level, a list's first number, a cell's alignment, a block's language or a link's address.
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

    fn is_plain_paragraph(&self) -> bool {
        self.kind == "paragraph" && matches!(self.children[..], [Node::Text(_)])
    }
}

/// Parses `text` into a tree. Returns `None` if the text has no formatting, or is too large or too deeply nested to
/// draw.
pub(crate) fn parse(text: &str) -> Option<Vec<Node>> {
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let parser = Parser::new_ext(text, options);
    // Markdown hides link definitions, but no recorded text may be hidden, so they are appended as paragraphs.
    let mut definitions: Vec<_> = parser.reference_definitions().iter().map(|(_, it)| it.span.clone()).collect();
    definitions.sort_by_key(|span| span.start);
    let mut open = vec![Element::default()];
    let mut columns = Vec::new();
    for (count, event) in parser.enumerate() {
        if count > MAX_NODES || open.len() > MAX_DEPTH {
            return None;
        }
        let parent = open.last_mut()?;
        match event {
            Event::Start(tag) => {
                let element = begin(tag, parent, &mut columns);
                open.push(element);
            }
            Event::End(_) => {
                let ended = open.pop()?;
                open.last_mut()?.children.push(Node::Element(ended));
            }
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => parent.add_text(&text),
            Event::Code(code) => parent.add_leaf("code", &code),
            Event::SoftBreak | Event::HardBreak => parent.add_text("\n"),
            Event::Rule => parent.add_leaf("rule", ""),
            Event::TaskListMarker(is_done) => parent.add_text(if is_done { "☑ " } else { "☐ " }),
            // The parser emits these events only with options that are off.
            Event::InlineMath(_) | Event::DisplayMath(_) | Event::FootnoteReference(_) => return None,
        }
    }
    let mut root = open.pop()?;
    for span in definitions {
        root.add_leaf("paragraph", text.get(span).unwrap_or_default());
    }
    let is_plain = root.children.iter().all(|node| matches!(node, Node::Element(it) if it.is_plain_paragraph()));
    (!is_plain).then_some(root.children)
}

/// Returns the element that `tag` opens. `columns` holds the alignments of the table that is being read.
fn begin(tag: Tag<'_>, parent: &Element, columns: &mut Vec<Alignment>) -> Element {
    match tag {
        Tag::Heading { level, .. } => Element::new("heading", level as u8),
        Tag::BlockQuote(_) => Element::new("quote", ""),
        Tag::CodeBlock(CodeBlockKind::Fenced(language)) => Element::new("block", language),
        Tag::CodeBlock(CodeBlockKind::Indented) => Element::new("block", ""),
        Tag::List(Some(first)) => Element::new("numbered", first),
        Tag::List(None) => Element::new("list", ""),
        Tag::Item => Element::new("item", ""),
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

    #[test]
    fn plain_and_bottomless_texts_stay_as_they_are() {
        assert_eq!(parse("One line.\n\nAnother, with <b>a tag</b>."), None);
        assert_eq!(parse(&format!("{} deep", ">".repeat(10_000))), None);
    }

    #[test]
    fn what_markdown_would_hide_is_kept() {
        let nodes = parse("**a** [b](http://c \"d\") <!-- e -->\n\n[f]: g (h)").unwrap();
        let json = serde_json::to_string(&nodes).unwrap();
        assert!(["http://c d", "<!-- e -->", "[f]: g (h)"].iter().all(|part| json.contains(part)), "{json}");
    }
}
