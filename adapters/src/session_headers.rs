//! The headers in which agents name their session. tapstone reads them later, so they must not be masked.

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

/// The headers in which a sub-agent with a session of its own names its parent's session.
pub(crate) const PARENT_HEADERS: &[&str] = &["x-codex-parent-thread-id", "x-parent-session-id"];
