//! Compares two requests as a server's prompt cache does: exactly, and in the server's order.

use std::fmt::Write;

use serde_json::{Value, value::RawValue};
use tapstone_adapters::{
    model::{Call, Message},
    secrets::Scanner,
};

use super::gist::start_of;
use crate::rows::{Difference, MissCause, TextSize};

/// The settings that some vendor's cache depends on.
const SETTINGS: &[&str] = &[
    "tool_choice",
    "toolChoice",
    "toolConfig",
    "thinking",
    "think",
    "reasoning",
    "reasoning_effort",
    "output_config",
    "speed",
    "service_tier",
    "prompt_cache_key",
    "response_format",
    "text",
    "verbosity",
    "chat_template_kwargs",
    "cache_salt",
    "cache_prompt",
    "additionalModelRequestFields",
];
/// How much of the texts is shown before their first difference, and in all.
const CHARS_BEFORE: usize = 30;
const CHARS_SHOWN: usize = 80;
/// How far around a difference a secret is looked for.
const BYTES_MASKED: usize = 8 << 10;

/// The first change between two requests.
pub(super) struct FirstChange {
    pub cause: MissCause,
    pub difference: Difference,
    /// About what share of the earlier request comes before the change.
    pub kept_share: f64,
}

/// One thing that a request holds.
struct Block {
    cause: MissCause,
    place: String,
    text: String,
}

/// Returns the name and the JSON of each tool that takes room in the prompt, without cache markers.
pub(crate) fn tool_definitions(call: &Call) -> impl Iterator<Item = (&str, String)> {
    let tools = call.tools.iter().flat_map(|tool| {
        let declared = ["functionDeclarations", "function_declarations"].iter().find_map(|key| tool[key].as_array());
        declared.map_or(std::slice::from_ref(tool), Vec::as_slice)
    });
    tools.filter(|tool| tool.get("cachePoint").is_none() && tool["defer_loading"] != true).map(|tool| {
        let own = ["function", "toolSpec"].iter().find_map(|key| tool.get(key)).unwrap_or(tool);
        let text = match own.as_object().filter(|members| members.contains_key("cache_control")) {
            Some(members) => {
                Value::from_iter(members.clone().into_iter().filter(|(key, _)| key != "cache_control")).to_string()
            }
            None => own.to_string(),
        };
        (own["name"].as_str().or(tool["type"].as_str()).unwrap_or("(unnamed)"), text)
    })
}

/// Returns all of a message that a model sees. Data stands as its checksum.
pub(crate) fn exact_text(message: &Message) -> String {
    let mut text = [&message.reasoning, message.stable_text()].concat();
    for call in &message.tool_calls {
        let _ = write!(text, " {} {}", call.name, call.arguments);
    }
    for image in &message.images {
        let _ =
            write!(text, " (image {:08x})", crc32fast::hash(image.url.as_ref().unwrap_or(&image.base64).as_bytes()));
    }
    for kind in &message.other_parts {
        let _ = write!(text, " ({kind} {:08x})", message.data_hash);
    }
    text
}

/// Continues the checksum `so_far` with `text`.
pub(crate) fn checksum(so_far: u32, text: &str) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(so_far);
    hasher.update(text.as_bytes());
    hasher.finalize().rotate_left(1)
}

fn settings(call: &Call) -> impl Iterator<Item = Block> {
    SETTINGS.iter().map(|name| Block {
        cause: MissCause::SettingsChanged,
        place: format!("the setting {name}"),
        text: call.settings.get(*name).map(Value::to_string).unwrap_or_default(),
    })
}

/// Returns the checksum of all that is outside the history.
pub(super) fn frame_checksum(call: &Call) -> u32 {
    let settings = SETTINGS.iter().filter_map(|name| Some(format!("{name}{}", call.settings.get(*name)?)));
    let system = call.messages.iter().take(call.system_outside_history).map(exact_text);
    tool_definitions(call).map(|(_, text)| text).chain(settings).chain(system).fold(0, |sum, text| checksum(sum, &text))
}

fn tools(call: &Call) -> Vec<Block> {
    let block = |(number, (name, text)): (usize, (&str, String))| Block {
        cause: MissCause::ToolsChanged,
        place: format!("tool {} ({})", number + 1, start_of(name)),
        text,
    };
    tool_definitions(call).enumerate().map(block).collect()
}

fn messages(call: &Call) -> impl Iterator<Item = Block> {
    call.messages.iter().enumerate().map(|(number, message)| {
        let (cause, place) = match (message.is_system(), &message.tool_name) {
            (true, _) if number == 0 => (MissCause::SystemChanged, "the system prompt".into()),
            (true, _) => (MissCause::SystemChanged, format!("message {} (system)", number + 1)),
            (_, Some(tool)) => {
                (MissCause::MessageChanged, format!("message {} (the result of {})", number + 1, start_of(tool)))
            }
            _ => (MissCause::MessageChanged, format!("message {} ({})", number + 1, start_of(&message.role))),
        };
        Block { cause, place, text: exact_text(message) }
    })
}

/// Returns the first change to what `earlier` had. Added messages are no change.
pub(super) fn first_change(earlier: &Call, later: &Call) -> Option<FirstChange> {
    let nothing = |like: &Block| Block { cause: like.cause, place: like.place.clone(), text: String::new() };
    let [mut old_tools, mut new_tools] = [earlier, later].map(tools);
    old_tools.extend(Vec::from_iter(new_tools.iter().skip(old_tools.len()).map(nothing)));
    new_tools.extend(Vec::from_iter(old_tools.iter().skip(new_tools.len()).map(nothing)));
    let pairs = old_tools.into_iter().zip(new_tools).chain(settings(earlier).zip(settings(later)));
    // A request that continues a stored answer has only its system prompt in common with the one before.
    let is_resent = |(old, new): &(Block, Block)| {
        later.continues.is_none() || [old, new].iter().all(|it| it.cause == MissCause::SystemChanged)
    };
    let pairs = Vec::from_iter(pairs.chain(messages(earlier).zip(messages(later)).take_while(is_resent)));
    let changed = pairs.iter().position(|(old, new)| old.text != new.text)?;
    let (old, new) = &pairs[changed];
    let same = common_start(&old.text, &new.text);
    let size = |text: &str| TextSize::of_text(text).usual_tokens();
    let kept = pairs[..changed].iter().map(|(old, _)| size(&old.text)).sum::<f64>() + size(&old.text[..same]);
    let all = pairs.iter().map(|(old, _)| size(&old.text)).sum::<f64>();
    let changed = if old.cause == MissCause::SystemChanged { old } else { new };
    Some(FirstChange {
        cause: changed.cause,
        difference: difference(&changed.place, &old.text, &new.text),
        kept_share: (kept / all.max(1.0)).min(1.0),
    })
}

/// Returns the change to Claude Code's billing line, which only Anthropic's own cache ignores.
pub(super) fn change_of_billing_line(earlier: &Call, later: &Call) -> Option<FirstChange> {
    let [old, new] = [earlier, later].map(|call| call.messages.first().map_or("", |first| &first.text));
    let difference = difference("the system prompt (set CLAUDE_CODE_ATTRIBUTION_HEADER=0)", old, new);
    (old != new && old.starts_with("x-anthropic-billing-header:")).then_some(FirstChange {
        cause: MissCause::SystemChanged,
        difference,
        kept_share: 0.0,
    })
}

/// Returns a change to the order of the keys in the tools of two bodies, which a parsed call does not show.
pub(super) fn change_of_key_order(earlier: &[u8], later: &[u8]) -> Option<FirstChange> {
    #[derive(serde::Deserialize)]
    struct Request<'a> {
        #[serde(borrow, alias = "toolConfig")]
        tools: &'a RawValue,
    }
    let written = |body| {
        Some(serde_json::from_slice::<Request<'_>>(body).ok()?.tools.get().split_whitespace().collect::<String>())
    };
    let (old, new) = written(earlier).zip(written(later))?;
    let is_reordered = old != new && serde_json::from_str::<Value>(&old).ok() == serde_json::from_str(&new).ok();
    is_reordered.then(|| FirstChange {
        cause: MissCause::ToolsChanged,
        difference: difference("the order of the keys in the tools", &old, &new),
        kept_share: 0.0,
    })
}

fn common_start(a: &str, b: &str) -> usize {
    a.char_indices().zip(b.chars()).find(|((_, a), b)| a != b).map_or(a.len().min(b.len()), |((at, _), _)| at)
}

/// Cuts two texts down to the words around their first difference. Secrets are masked first, since half a key is not
/// recognised.
fn difference(place: &str, old: &str, new: &str) -> Difference {
    let same = common_start(old, new);
    let boundary = |text: &str, at: usize| (0..=at.min(text.len())).rfind(|at| text.is_char_boundary(*at)).unwrap_or(0);
    let from = boundary(old, same.saturating_sub(BYTES_MASKED));
    let [old, new] =
        [old, new].map(|text| Scanner::default().mask(&text[from..boundary(text, same + BYTES_MASKED)]).into_owned());
    let same = if old == new { boundary(&old, same - from) } else { common_start(&old, &new) };
    let near = old[..same].char_indices().rev().nth(CHARS_BEFORE).map_or(0, |(at, _)| at);
    let start = if near == 0 { 0 } else { old[near..same].find(' ').map_or(near, |space| near + space + 1) };
    let [before, after] = [&old, &new].map(|text| {
        let mut rest = text[start..].chars();
        let shown = String::from_iter(rest.by_ref().take(CHARS_SHOWN));
        format!("{}{shown}{}", if from + start > 0 { "…" } else { "" }, if rest.next().is_some() { "…" } else { "" })
    });
    Difference { place: place.into(), before, after }
}
