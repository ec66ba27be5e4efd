//! Masks the values of cookies. Names stay to show which were sent, and attributes so that a replay can set them.

use super::is_named;

const ATTRIBUTES: [&str; 8] = ["domain", "expires", "httponly", "max-age", "partitioned", "path", "samesite", "secure"];

/// Returns `value` with its cookies masked, or `None` if the header holds no cookies or must be masked as a whole.
pub(super) fn masked(header: &[u8], value: &[u8]) -> Option<String> {
    let value = str::from_utf8(value).ok()?;
    if is_named(header, "setcookie") {
        mask_set_cookie(value)
    } else {
        is_named(header, "cookie").then(|| mask_cookie(value))
    }
}

/// Returns the cookie's name, or `None` if `cookie` may be a bare token in base64, which has an equals sign too.
fn name_of(cookie: &str) -> Option<&str> {
    let (name, value) = cookie.split_once('=')?;
    (!value.trim().is_empty() && !value.starts_with('=')).then_some(name)
}

fn mask_cookie(cookies: &str) -> String {
    let mask = |cookie: &str| match name_of(cookie) {
        Some(name) => format!("{name}=***"),
        None if cookie.trim().is_empty() => cookie.into(),
        None => format!("{}***", &cookie[..cookie.len() - cookie.trim_start().len()]),
    };
    cookies.split(';').map(mask).collect::<Vec<_>>().join(";")
}

fn mask_set_cookie(header: &str) -> Option<String> {
    let mut parts = header.split(';');
    let name = name_of(parts.next()?)?;
    // After a second equals sign may come another cookie, which a gateway has joined to this one.
    let is_harmless = |attribute: &&str| {
        let (name, value) = attribute.split_once('=').unwrap_or((attribute, ""));
        ATTRIBUTES.iter().any(|known| name.trim().eq_ignore_ascii_case(known)) && !value.contains('=')
    };
    Some([name, "=***"].into_iter().chain(parts.filter(is_harmless).flat_map(|attribute| [";", attribute])).collect())
}
