//! The fixed words of the format. A word that this version does not know is kept as it is, in `Other`.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    Fact,
    facts::{FromJson, unquoted},
};

/// Reads a word without copying it.
struct WordVisitor<T>(fn(&str) -> T);

impl<T> serde::de::Visitor<'_> for WordVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a word")
    }

    fn visit_str<E>(self, word: &str) -> Result<T, E> {
        Ok(self.0(word))
    }
}

macro_rules! open_words {
    ($($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($variant,)*
            Other(String),
        }

        impl $name {
            pub fn from_word(word: &str) -> Self {
                match word {
                    $($word => Self::$variant,)*
                    other => Self::Other(other.into()),
                }
            }

            pub fn word(&self) -> &str {
                match self {
                    $(Self::$variant => $word,)*
                    Self::Other(word) => word,
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.word())
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.word())
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(WordVisitor(Self::from_word))
            }
        }

        impl FromJson for $name {
            fn from_json(json: &str) -> Option<Self> {
                unquoted(json).map(|word| Self::from_word(&word))
            }
        }

        impl From<$name> for Fact {
            fn from(word: $name) -> Self {
match word {
                    $($name::$variant => Self::Word($word),)*
                    $name::Other(word) => Self::Name(word),
                }
            }
        }
    )*};
}

open_words! {
    /// What gives way when recording cannot keep up: the record (fail-open) or the traffic (fail-closed).
    Policy { FailOpen = "fail-open", FailClosed = "fail-closed" }

    /// How much of each header a run keeps.
    Headers { Masked = "masked", Exact = "exact", Names = "names" }

    GapReason { QueueFull = "queue-full", DiskFailing = "disk-failing", RecorderDied = "recorder-died", Unfollowed = "unfollowed", Damaged = "damaged", RecordsLost = "records-lost" }

    /// How a request reached the proxy.
    Via { Reverse = "reverse", Forward = "forward", Tunnel = "tunnel" }

    Protocol { Http1 = "http/1", Http2 = "http/2" }

    /// How a forwarded request differed from the one received.
    Edit {
        OriginForm = "origin-form",
        ProxyHeaders = "proxy-headers",
        PathPrefix = "path-prefix",
        Host = "host",
        ParentProxy = "parent-proxy",
    }

    /// The form of a stored head that is not the bytes from the wire.
    HeadForm { DecodedFields = "decoded-fields" }

    /// Why bytes were hashed and not kept.
    Omitted {
        RetentionRule = "retention-rule",
        Credentials = "credentials",
        TooLarge = "too-large",
        Tunnel = "tunnel",
        DiskFailing = "disk-failing",
    }

    /// What a tunnel or an upgraded connection held.
    Carried { Opaque = "opaque", Http = "http", Intercepted = "intercepted", Upgraded = "upgraded" }

    CallKind { Chat = "chat", Completion = "completion", Embedding = "embedding", Management = "management" }

    ErasureReason { Erase = "erase", Prune = "prune", Size = "size" }

    /// Who caused a failure.
    Side { Client = "client", Upstream = "upstream", Recorder = "recorder" }

    /// The kind of a failure.
    Category {
        Unreachable = "unreachable",
        Cut = "cut",
        Reset = "reset",
        Aborted = "aborted",
        Malformed = "malformed",
        AmbiguousFraming = "ambiguous-framing",
        BadCertificate = "bad-certificate",
        CertificateRejected = "certificate-rejected",
        Handshake = "handshake",
        HeadTooLarge = "head-too-large",
        HeadTimeout = "head-timeout",
        TooManyConnections = "too-many-connections",
        Loop = "loop",
        HostRefused = "host-refused",
        TokenRequired = "token-required",
        NotRecorded = "not-recorded",
        QueueFull = "queue-full",
        DiskFailing = "disk-failing",
        RecorderStopped = "recorder-stopped",
        RecorderDied = "recorder-died",
        Unfollowed = "unfollowed",
        GrpcStatus = "grpc-status",
        ErrorStatus = "error-status",
        ErrorInAnswer = "error-in-answer",
        Unreadable = "unreadable",
        Unfinished = "unfinished",
        NotKept = "not-kept",
        ReaderFailed = "reader-failed",
        NotStarted = "not-started",
    }

    /// What an artifact is to its event.
    Role {
        RetentionRules = "retention_rules",
        Torn = "torn",
        DetailBlock = "detail_block",
        Target = "target",
        Client = "client",
        Head = "head",
        Body = "body",
        Framing = "framing",
        Detail = "detail",
        Sent = "sent",
        Received = "received",
        Order = "order",
        RequestBody = "request_body",
        ResponseBody = "response_body",
        Argv = "argv",
        Stdin = "stdin",
        Stdout = "stdout",
        Stderr = "stderr",
        Erased = "erased",
        Destination = "destination",
        Content = "content",
        Name = "name",
        Fields = "fields",
        Declaration = "declaration",
        Receipt = "receipt",
    }
}
