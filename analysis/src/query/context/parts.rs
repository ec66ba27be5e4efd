//! Splits one request into the things that take room in the model's window.

use std::sync::Arc;

use serde::Serialize;
use strum::IntoStaticStr;
use tapstone_adapters::model::{Call, Message, is_ollama_api};

use crate::{
    derive::{checksum, exact_text, start_of, tool_definitions},
    rows::TextSize,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Part {
    System,
    Tool,
    ToolResult,
    User,
    Assistant,
    Reasoning,
    Image,
    Other,
}

#[derive(Clone, Debug)]
pub(super) struct Item {
    pub part: Part,
    /// A tool's name, or the start of a text.
    pub name: Arc<str>,
    /// `None` for a picture or a file, whose size its bytes do not tell.
    pub size: Option<TextSize>,
    pub checksum: u32,
    pub tokens: f64,
    pub is_estimate: bool,
}

impl Part {
    pub fn word(self) -> &'static str {
        self.into()
    }
}

impl Item {
    fn new(part: Part, name: &str, size: Option<TextSize>, checksum: u32) -> Self {
        Self { part, name: name.into(), size, checksum, tokens: 0.0, is_estimate: true }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.part, self.checksum) == (other.part, other.checksum)
    }

    pub fn is_history(&self) -> bool {
        !matches!(self.part, Part::System | Part::Tool) && &*self.name != TEMPLATE
    }
}

const TEMPLATE: &str = "the server's template";

/// Returns the items that come before the history: the template, the tools, and any system prompt outside the history.
pub(super) fn of_frame(call: &Call, has_system: bool) -> Vec<Item> {
    // What a template says about tools goes when they go, so it counts as theirs.
    let template = TextSize::of_template(has_system, false);
    // Ollama's templates print a tool's JSON, and the vendors do not say what they make of it.
    let size = if call.is_from_ollama || is_ollama_api(call.api) { TextSize::of_json } else { TextSize::of_rewritable };
    let tools = tool_definitions(call)
        .map(|(name, text)| Item::new(Part::Tool, &start_of(name), Some(size(&text)), checksum(0, &text)));
    let mut items = Vec::from_iter([Item::new(Part::Other, TEMPLATE, Some(template), 0)].into_iter().chain(tools));
    call.messages.iter().take(call.system_outside_history).for_each(|message| add_message(&mut items, message));
    items
}

pub(super) fn add_message(items: &mut Vec<Item>, message: &Message) {
    let sum = checksum(0, &exact_text(message));
    if !message.reasoning.is_empty() {
        items.push(Item::new(
            Part::Reasoning,
            &start_of(&message.reasoning),
            Some(TextSize::of_reasoning(&message.reasoning)),
            sum,
        ));
    }
    let first_call = message.tool_calls.first().map(|call| &*call.name);
    let (part, name) = match message {
        _ if message.is_system() => (Part::System, message.stable_text()),
        _ if message.is_tool_result() => (Part::ToolResult, message.tool_name.as_deref().unwrap_or("a tool")),
        _ if message.is_assistant() => {
            (Part::Assistant, first_call.filter(|_| message.text.is_empty()).unwrap_or(&message.text))
        }
        _ => (Part::User, &*message.text),
    };
    items.push(Item::new(part, &start_of(name), Some(TextSize::of_plain_message(message)), sum));
    items.extend(
        message
            .images
            .iter()
            .map(|image| Item::new(Part::Image, image.media_type.as_deref().unwrap_or("an image"), None, sum)),
    );
    items.extend(message.other_parts.iter().map(|kind| Item::new(Part::Other, &start_of(kind), None, sum)));
}
