//! Folding case and spaces, so that a search finds what a person would expect.

/// Lower case, with each run of spaces and control characters as one space.
pub(crate) fn fold(text: &str) -> String {
    if text.is_ascii() {
        return fold_ascii(text);
    }
    let mut folded = String::with_capacity(text.len());
    for word in words(text) {
        folded.extend((!folded.is_empty()).then_some(' '));
        match word.is_ascii() {
            true => folded.push_str(word),
            false => folded.extend(word.chars().flat_map(fold_letter)),
        }
    }
    folded.make_ascii_lowercase();
    folded
}

/// Several times faster, since it takes no branch for a word.
fn fold_ascii(text: &str) -> String {
    let mut folded = vec![0; text.len()];
    let mut length = 0;
    let mut follows_space = true;
    for byte in text.bytes() {
        let is_space = byte <= b' ' || byte == 0x7f;
        folded[length] = if is_space { b' ' } else { byte.to_ascii_lowercase() };
        length += usize::from(!(is_space && follows_space));
        follows_space = is_space;
    }
    folded.truncate(length.saturating_sub(follows_space.into()));
    String::from_utf8(folded).unwrap_or_default()
}

pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(is_space).filter(|word| !word.is_empty())
}

pub(crate) fn is_space(letter: char) -> bool {
    letter.is_whitespace() || letter.is_control()
}

/// A final sigma is a sigma, wherever a query happens to stop.
pub(crate) fn fold_letter(letter: char) -> impl Iterator<Item = char> {
    if letter == 'ς' { 'σ' } else { letter }.to_lowercase()
}
