//! Reads the first line and headers of a stored head. The head may be masked, so parsing is lenient.

use bstr::ByteSlice;

#[derive(Clone, Copy, Debug)]
pub struct Head<'a>(pub &'a [u8]);

impl<'a> Head<'a> {
    fn lines(self) -> impl Iterator<Item = &'a [u8]> {
        self.0.trim_ascii_start().lines()
    }

    /// Returns a request's target, as written.
    pub fn target(self) -> Option<&'a [u8]> {
        self.lines().next()?.split(|&byte| byte == b' ').nth(1)
    }

    pub fn status(self) -> Option<u16> {
        let mut words =
            self.lines().next()?.strip_prefix(b"HTTP/")?.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        str::from_utf8(words.nth(1)?).ok()?.parse().ok()
    }

    /// Returns a request's path and query, even if the target is a whole URL. The result is empty for `CONNECT`.
    pub fn path_and_query(self) -> &'a [u8] {
        let target = self.target().unwrap_or_default();
        if target.starts_with(b"/") {
            return target;
        }
        let rest = memchr::memmem::find(target, b"://").map_or(&[][..], |at| &target[at + 3..]);
        &rest[memchr::memchr3(b'/', b'?', b'#', rest).unwrap_or(rest.len())..]
    }

    pub fn fields(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        self.lines().skip(1).filter_map(|line| {
            let (name, value) = line.split_at(memchr::memchr(b':', line)?);
            Some((name.trim_ascii_end(), value[1..].trim_ascii()))
        })
    }

    pub fn values(self, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
        self.fields().filter(move |(found, _)| found.eq_ignore_ascii_case(name.as_bytes())).map(|(_, value)| value)
    }

    /// Returns the first value of the header `name`, as text.
    pub fn value(self, name: &str) -> Option<String> {
        self.values(name).next().map(|value| String::from_utf8_lossy(value).into_owned())
    }

    /// Returns the `Content-Type`, or an empty string if there is none.
    pub fn content_type(self) -> String {
        self.value("content-type").unwrap_or_default()
    }
}
