//! Ollama's lists of models: those that are loaded (`/api/ps`), and those that are installed (`/api/tags`).

use serde_json::Value;

use super::{json::Json, usage::number};

const MOST_MODELS: usize = 256;
const LONGEST_DIGEST: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loaded {
    pub name: String,
    pub digest: Option<String>,
    /// The window is given in tokens.
    pub window: Option<u64>,
    /// How much of it is in the memory of a GPU.
    pub gpu_percent: Option<u8>,
}

impl Loaded {
    /// A shorter `load_duration` is only the time that it took to find a model that was loaded.
    pub const SHORTEST_LOAD_MICROS: u64 = 200_000;

    /// `None` if `body` is no such list.
    pub fn list(body: &[u8]) -> Option<Vec<Self>> {
        let answer = crate::json::parse(body).ok()?;
        let models = answer.get("models")?.items();
        Some(models.iter().take(MOST_MODELS).filter_map(Self::of).collect())
    }

    fn of(model: &Value) -> Option<Self> {
        let sizes = number(&model["size_vram"]).zip(number(&model["size"]).filter(|size| *size > 0));
        Some(Self {
            name: model.text("name").or_else(|| model.text("model"))?,
            digest: model.text("digest").filter(|digest| (1..=LONGEST_DIGEST).contains(&digest.len())),
            window: number(&model["context_length"]).filter(|window| *window > 0),
            gpu_percent: sizes.map(|(on_gpu, all)| (on_gpu.min(all) as f64 * 100.0 / all as f64).round() as u8),
        })
    }
}
