//! A `Set-Cookie` header without its value. A replay needs the name, and where the cookie applies.

const ATTRIBUTES: [&str; 8] = ["domain", "expires", "httponly", "max-age", "partitioned", "path", "samesite", "secure"];

/// `None` if it has no name for certain. A bare token in base64 has an equals sign too.
pub(super) fn masked(header: &[u8]) -> Option<String> {
    let mut parts = str::from_utf8(header).ok()?.split(';');
    let (name, value) = parts.next()?.split_once('=')?;
    if value.trim().is_empty() || value.starts_with('=') {
        return None;
    }
    // After a second equals sign may come another cookie, which a gateway has joined to this one.
    let is_harmless = |attribute: &&str| {
        let (name, value) = attribute.split_once('=').unwrap_or((attribute, ""));
        ATTRIBUTES.iter().any(|known| name.trim().eq_ignore_ascii_case(known)) && !value.contains('=')
    };
    Some([name, "=***"].into_iter().chain(parts.filter(is_harmless).flat_map(|attribute| [";", attribute])).collect())
}
