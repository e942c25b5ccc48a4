//! Holds a read-only turn to the file modes that it found, since the kernel doesn't guard them.

use crate::pod::session::Session;
use crate::pod::subagents::parent;
use crate::protocol::Role;
use crate::rules::text;

/// Before a read-only turn in the shared checkout, while nothing else is changing it.
pub async fn note_file_modes(session: &Session, role: Role) {
    if !parent::at_work(session).is_empty() {
        // Its subagents have gone on since its last turn, and are read-only too.
        check_file_modes(session);
    }
    let quiet = session
        .keeper
        .custodian
        .quiet_spell()
        .filter(|_| matches!(role, Role::Planner | Role::Advisor));
    let (Some(spell), Ok(workspace)) = (quiet, session.keeper.workspace()) else { return };
    session.file_modes.replace(workspace.file_modes().await.ok().map(|modes| (modes, spell)));
}

/// Undoes a read-only turn's `chmod`, unless a builder or `setup` may have made the change.
pub fn check_file_modes(session: &Session) {
    let Some((modes, spell)) = session.file_modes.take() else { return };
    if session.keeper.custodian.quiet_spell() != Some(spell) {
        return;
    }
    let restored = modes.restore();
    if !restored.is_empty() {
        let files = text::some_of(&restored);
        session.chat(&format!(
            "File modes changed during a read-only turn, and were put back: {files}."
        ));
    }
    session.file_modes.replace(Some((modes, spell)));
}
