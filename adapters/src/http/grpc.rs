//! Reads how a gRPC call ended, since the HTTP status is 200 whatever happened.

/// The names of the errors, in the order of their codes, starting at 1.
const ERRORS: [&str; 16] = [
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];
const UNKNOWN: u32 = 2;

/// Returns the `grpc-status` in `fields`, which are the trailers or a head that is the whole response. A status that is
/// not a number counts as `UNKNOWN`, as it does for clients. Of several, the highest wins.
pub fn status(fields: &[u8]) -> Option<u64> {
    let values = fields.split(|&byte| byte == b'\n').filter_map(|line| line.strip_prefix(b"grpc-status:"));
    let code = |value: &[u8]| str::from_utf8(value.trim_ascii()).ok().and_then(|text| text.parse().ok());
    values.map(|value| code(value).unwrap_or(UNKNOWN).into()).max()
}

/// Describes the error with this `code`. Returns `None` for success.
pub fn problem(code: u64) -> Option<String> {
    let place = usize::try_from(code.checked_sub(1)?).unwrap_or(usize::MAX);
    let name = ERRORS.get(place).map(|name| format!(" ({name})")).unwrap_or_default();
    Some(format!("the gRPC call ended with status {code}{name}"))
}
