//! Sizes past which a request is refused.

use super::Refusal;

/// One socket.io message. Servers drop the connection at a million bytes.
pub const FRAME: usize = 990_000;
/// A message, or a card's title, description and plan together, as JSON.
pub const TEXT: usize = 900_000;
/// One request from an agent's process to its daemon. A hook carries a whole file that is written.
pub const KNOCK: usize = 16 * 1024 * 1024;
pub const TITLE_CHARS: usize = 200;
pub const ATTACHMENT: u64 = 25 * 1024 * 1024;
pub const CARD_CHILDREN: usize = 200;
/// Live child sessions in one pod.
pub const SESSION_CHILDREN: usize = 32;
/// Subagents that a pod's agents have at work at once.
pub const LIVE_SUBAGENTS: usize = 8;
/// Starts and resumes of subagents in one pod, so that a loop of them ends.
pub const SUBAGENT_RUNS: usize = 200;
/// A subagent's task with its instructions, a message to it, or its result.
pub const SUBAGENT_TEXT: usize = 300_000;
/// Tool calls of one session in a minute.
pub const CALLS_PER_MINUTE: u32 = 3000;
/// An untracked file above this stays out of commits and snapshots.
pub const UNTRACKED_FILE: u64 = 50 * 1024 * 1024;

/// The size of `value` on the wire.
pub fn json_size(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(usize::MAX, |json| json.len())
}

pub fn check_text(what: &str, value: &impl serde::Serialize) -> Result<(), Refusal> {
    match json_size(value) {
        size if size > TEXT => Err(Refusal::too_large(format!(
            "{what} takes {size} bytes and the limit is {TEXT}; \
             shorten it, or put the bulk in a file and name the file"
        ))),
        _ => Ok(()),
    }
}
