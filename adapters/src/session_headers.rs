//! The headers in which agents name their session. They are read, and so must not be masked.

/// The headers in which agents and gateways name a session, the narrowest first. They grant nothing.
pub(crate) const SESSION_HEADERS: &[&str] = &[
    "thread-id",
    "x-thread-id",
    "x-claude-code-session-id",
    "session_id",
    "session-id",
    "conversation_id",
    "x-conversation-id",
    "x-openwebui-chat-id",
    "x-opencode-session",
    "x-session-affinity",
    "x-session-id",
    "x-litellm-session-id",
    "helicone-session-id",
    "x-grok-conv-id",
];

/// A sub-agent with a session of its own names its parent's in one of these.
pub(crate) const PARENT_HEADERS: &[&str] = &["x-codex-parent-thread-id", "x-parent-session-id"];
