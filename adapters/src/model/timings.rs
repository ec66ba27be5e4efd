//! The times that llama.cpp and LM Studio add to an answer, on their own endpoints and on OpenAI's.

use serde_json::Value;

use super::{
    Call, Timing,
    usage::{Usage, micros, number, sum},
};

/// Takes the times and counts that llama.cpp adds to the last piece of every answer.
pub(super) fn add_llama_cpp_times(call: &mut Call, timings: &Value) {
    if !timings.is_object() {
        return;
    }
    let cached = number(&timings["cache_n"]);
    let input = sum([cached, number(&timings["prompt_n"])]);
    call.count(Usage { input, cached, output: number(&timings["predicted_n"]), ..Usage::default() });
    let [prompt_micros, generation_micros] = ["prompt_ms", "predicted_ms"].map(|key| micros(&timings[key], 1e3));
    call.time(Timing { prompt_micros, generation_micros, ..Timing::default() });
}

/// Takes the times from LM Studio's `stats`. The token counts must have been read first.
pub(super) fn add_lm_studio_times(call: &mut Call, stats: &Value) {
    let Some(rate) = stats["tokens_per_second"].as_f64().filter(|rate| *rate > 0.0) else { return };
    let first_token = stats.get("time_to_first_token_seconds").unwrap_or(&stats["time_to_first_token"]);
    call.time(Timing {
        waited_micros: None,
        load_micros: micros(&stats["model_load_time_seconds"], 1e6),
        prompt_micros: micros(first_token, 1e6),
        generation_micros: call.output_tokens.map(|tokens| (tokens as f64 * 1e6 / rate) as u64),
    });
}
