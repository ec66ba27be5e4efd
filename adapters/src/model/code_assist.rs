//! The parser for Google's Code Assist, which Gemini's agents call under a Google login. Code Assist wraps Gemini's
//! request and each piece of the answer.

use serde_json::Value;

use super::{
    Call,
    api::Api,
    gemini::{self, GENERATE},
    json::JsonExt,
};

const WRAPPED: Api = Api {
    parser: "tapstone:reader/code-assist/v3",
    path: "v1internal:generateContent",
    history: None,
    read_request: request,
    read_answer: |call, piece| piece.get("response").is_some_and(|inner| gemini::candidates(call, inner)),
    ..GENERATE
};

pub(super) const APIS: &[Api] = &[WRAPPED, Api { path: "v1internal:streamGenerateContent", ..WRAPPED }];

fn request(call: &mut Call, path: &str, mut wrapper: Value) {
    gemini::request(call, path, wrapper.take_member("request"));
    call.model = wrapper.text("model").filter(|model| !model.is_empty());
}
