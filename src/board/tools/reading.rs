//! The tools that only read.

use serde_json::{Value, json};

use crate::board::store::{Session, Tx};
use crate::protocol::tools::{ReadTaskChat, Tool};
use crate::protocol::{self, Card, CardStatus, Refusal, limits};
use crate::rules::text;

const LISTED_CARDS: u32 = 200;

/// The result of a tool that only reads. `None` for any other.
pub(super) fn read(
    tx: &Tx,
    session: &Session,
    own: &Card,
    tool: &Tool,
) -> Result<Option<Value>, Refusal> {
    let named =
        |name: &Option<String>| name.as_deref().map_or(Ok(own.clone()), |name| tx.card(name));
    Ok(Some(match tool {
        Tool::GetConnectionContext(_) => {
            json!({ "context": "pod", "taskId": own.id, "sessionId": session.id, "role": session.role })
        }
        Tool::GetTask(get) => protocol::encode(&named(&get.task_id)?),
        Tool::ListTasks(list) => {
            json!({ "tasks": tx.card_summaries(list.status.map(CardStatus::as_str), LISTED_CARDS)? })
        }
        Tool::ListSubtasks(list) => json!({ "tasks": named(&list.task_id)?.children }),
        Tool::ReadTaskChat(ReadTaskChat { task_id, limit, before }) => {
            let mut lines = tx.chat(&named(task_id)?.id, *before, limit.unwrap_or(50).min(500))?;
            let mut bytes = 0;
            let overflow = lines.iter().rposition(|line| {
                bytes += limits::json_size(line);
                bytes > limits::FRAME - 1000
            });
            lines.drain(..overflow.map_or(0, |at| at + 1));
            json!({ "messages": lines })
        }
        Tool::GetTag(get) => match tx.tag(&get.name)? {
            Some(tag) => protocol::encode(&tag),
            None => {
                let known: Vec<_> = tx.tags()?.into_iter().map(|tag| tag.name).collect();
                let (name, known) = (&get.name, text::some_of(&known));
                return Err(Refusal::not_found(format!(
                    "the tag {name:?} has no overview; these have: [{known}]"
                )));
            }
        },
        _ => return Ok(None),
    }))
}
