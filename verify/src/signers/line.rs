//! Parses one line that names a key: `PRINCIPALS [OPTIONS] KEY`, a bare public key, or a fingerprint.

use jiff::Timestamp;

use super::{
    options::LineOptions,
    signer::{Refusal, Signer, list_matches},
};

const KEY_TYPE: &str = "ssh-ed25519";
const BLANKS: [char; 2] = [' ', '\t'];
const SPACES: [char; 3] = [' ', '\t', '\r'];
/// Each principal that is tried is matched against the whole list, so only the first few are tried.
const MAX_PRINCIPALS_TRIED: usize = 16;

/// Returns the key that `line` trusts at the time `now`, or `None` for an empty line or a comment.
pub(super) fn read(line: &str, now: Timestamp) -> Result<Option<Signer>, Refusal> {
    // ssh-keygen reads a line only as far as its first zero byte.
    let line = line.split('\0').next().unwrap_or_default().trim_start_matches(SPACES);
    if line.starts_with('#') && line.trim_end().contains('\r') {
        return Err(Refusal::LoneCarriageReturn);
    }
    if line.is_empty() || line.starts_with('#') {
        return Ok(None);
    }
    if let Some(signer) = key_at_start(line).or_else(|| fingerprint(line)) {
        return Ok(Some(signer));
    }
    let (principals, rest) = split_principals(line)?;
    if !allows_somebody(&principals) {
        return Err(Refusal::NoPrincipal);
    }
    if let Some(signer) = key_at_start(rest) {
        return Ok(Some(signer));
    }
    let (options, rest) = split_options(rest)?;
    let signer = key_at_start(rest.trim_start_matches(BLANKS)).ok_or(Refusal::NoKey)?;
    let options = LineOptions::parse(options)?;
    options.allow_use_at(now)?;
    Ok(Some(Signer { namespaces: options.namespaces, ..signer }))
}

/// Returns the key that `text` begins with. Whatever follows the key is a comment.
fn key_at_start(text: &str) -> Option<Signer> {
    let after_type = text.strip_prefix(KEY_TYPE)?.strip_prefix(BLANKS)?;
    let encoded = after_type.trim_start_matches(BLANKS).split(SPACES).next()?;
    Signer::new(&format!("{KEY_TYPE} {encoded}"), Vec::new())
}

/// Reads a fingerprint, alone or after words as `ssh-keygen -l` prints it. Refuses any word that could restrict it.
fn fingerprint(line: &str) -> Option<Signer> {
    let has_key = line.split_whitespace().any(|word| word.starts_with("AAAA"));
    let is_plain = |word: &&str| {
        !word.contains(['=', '"', '!', '#']) && !word.starts_with('@') && !word.eq_ignore_ascii_case("cert-authority")
    };
    let word = line.split_whitespace().take_while(is_plain).find(|word| word.starts_with("SHA256:"))?;
    if has_key { None } else { Signer::new(word, Vec::new()) }
}

/// Splits off the first field, which ends at a space or at the end of its first quoted part.
fn split_principals(line: &str) -> Result<(String, &str), Refusal> {
    let end = line.find([' ', '\t', '\r', '"']).ok_or(Refusal::NoKey)?;
    let (bare, rest) = line.split_at(end);
    let (quoted, rest) = match rest.strip_prefix('"') {
        Some(inside) => inside.split_once('"').ok_or(Refusal::Unquoted)?,
        None => ("", rest),
    };
    Ok((format!("{bare}{quoted}"), rest.trim_start_matches(SPACES)))
}

/// Returns whether ssh-keygen would accept the line for some principal, since tapstone is given none to match.
fn allows_somebody(principals: &str) -> bool {
    // `@revoked` and `@cert-authority` belong in known_hosts. ssh-keygen reads them here as names, which no signer has.
    if ["@revoked", "@cert-authority"].iter().any(|marker| principals.eq_ignore_ascii_case(marker)) {
        return false;
    }
    let patterns = principals.split(',').filter(|pattern| !pattern.is_empty() && !pattern.starts_with('!'));
    patterns.take(MAX_PRINCIPALS_TRIED).any(|pattern| list_matches(principals, &pattern.replace(['*', '?'], "_")))
}

/// Splits off the options, which end at the first blank outside quotation marks.
fn split_options(text: &str) -> Result<(&str, &str), Refusal> {
    let mut is_quoted = false;
    for (at, c) in text.char_indices() {
        if c == '"' && !text[..at].ends_with('\\') {
            is_quoted = !is_quoted;
        } else if BLANKS.contains(&c) && !is_quoted {
            return Ok(text.split_at(at));
        }
    }
    Err(if is_quoted { Refusal::Unquoted } else { Refusal::NoKey })
}
