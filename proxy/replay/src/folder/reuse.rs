//! Keeping an answer's bytes when its request has changed, so that a diff shows only the request.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::reply::Reply;
use crate::media::whole_text;

/// The members of an answer that depend on its prompt: the counts of tokens, and Ollama's `context`.
static FROM_PROMPT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""(?:\w*(?:_tokens|Tokens|TokenCount|_eval_count)":\s*\d+|context":\s*\[[\d,\s]*\])"#)
        .expect("the pattern is valid")
});

/// Returns `old` with the counts of `new`, since a test may read those. `None` if their counts cannot be paired.
pub(super) fn with_counts_of(old: &Reply, new: &Reply) -> Option<Reply> {
    whole_text(&old.body)?;
    let [stale, fresh] = [old, new].map(|reply| Vec::from_iter(FROM_PROMPT.find_iter(&reply.body)));
    let name =
        |member: &regex::bytes::Match<'_>| member.as_bytes().split(|&byte| byte == b':').next().map(<[u8]>::to_vec);
    if !stale.iter().map(name).eq(fresh.iter().map(name)) {
        return None;
    }
    let mut members = stale.iter().zip(&fresh).peekable();
    let mut body = Vec::new();
    let mut chunks = Vec::new();
    let (mut copied, mut end) = (0, 0);
    for &(millis, length) in &old.chunks {
        end += length;
        let start = body.len();
        while let Some((stale, fresh)) = members.next_if(|(stale, _)| stale.start() < end) {
            body.extend([old.body.get(copied..stale.start())?, fresh.as_bytes()].concat());
            copied = stale.end();
        }
        body.extend(old.body.get(copied..end.max(copied))?);
        copied = end.max(copied);
        chunks.push((millis, body.len() - start));
    }
    Some(Reply { body: body.into(), chunks, ..old.clone() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_counts_change_wherever_the_chunks_end() {
        let reply = |text: &str, chunks| Reply { body: text.to_owned().into(), chunks, ..Reply::default() };
        let old = r#"{"id":1,"prompt_eval_count":9,"context":[1, 2],"end":1}"#;
        let new = reply(r#"{"id":2,"prompt_eval_count":100,"context":[3],"end":2}"#, Vec::new());
        for first in 0..old.len() {
            let reused = with_counts_of(&reply(old, vec![(1, first), (2, old.len() - first)]), &new).unwrap();
            assert_eq!(reused.body, r#"{"id":1,"prompt_eval_count":100,"context":[3],"end":1}"#);
            assert_eq!(reused.chunks[0].1 + reused.chunks[1].1, reused.body.len());
        }
        assert!(with_counts_of(&reply(r#"{"total_tokens":1}"#, Vec::new()), &new).is_none());
    }
}
