//! Ollama's lists of models: those that are loaded (`/api/ps`), and those that are installed (`/api/tags`).

use serde_json::Value;

use super::{json::JsonExt, usage::number};
use crate::json;

const MAX_MODELS: usize = 256;
const MAX_DIGEST_LEN: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OllamaModel {
    pub name: String,
    pub digest: Option<String>,
    /// The context window, in tokens.
    pub window: Option<u64>,
    /// How much of the model is in the memory of a GPU.
    pub gpu_percent: Option<u8>,
}

impl OllamaModel {
    /// A shorter `load_duration` is only the time that it took to find a model that was loaded.
    pub const MIN_LOAD_MICROS: u64 = 200_000;

    /// Parses a list of models, or returns `None` if `body` is not such a list.
    pub fn list(body: &[u8]) -> Option<Vec<Self>> {
        let answer = json::parse(body).ok()?;
        let models = answer.get("models")?.items();
        Some(models.iter().take(MAX_MODELS).filter_map(Self::of).collect())
    }

    /// Returns the largest window of the model that an answer from `/api/show` describes.
    pub fn max_window(body: &[u8]) -> Option<u64> {
        let answer = json::parse(body).ok()?;
        let facts = &answer["model_info"];
        number(&facts[format!("{}.context_length", facts["general.architecture"].as_str()?)])
            .filter(|window| *window > 0)
    }

    fn of(model: &Value) -> Option<Self> {
        let sizes = number(&model["size_vram"]).zip(number(&model["size"]).filter(|size| *size > 0));
        Some(Self {
            name: model.text("name").or_else(|| model.text("model"))?,
            digest: model.text("digest").filter(|digest| (1..=MAX_DIGEST_LEN).contains(&digest.len())),
            window: number(&model["context_length"]).filter(|window| *window > 0),
            gpu_percent: sizes.map(|(on_gpu, all)| (on_gpu.min(all) as f64 * 100.0 / all as f64).round() as u8),
        })
    }
}
