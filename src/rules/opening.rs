//! What a newly started agent must hear first.

use crate::protocol::Role;

#[derive(Clone, Copy, Debug)]
pub struct Start {
    pub role: Role,
    /// The role for which this session has given its agent the card.
    pub briefed: Option<Role>,
    pub memory: Memory,
    pub cut_short: Option<CutShort>,
    /// The role's work is concluded, or git shows all of it in the pull request.
    pub handed_over: bool,
    pub has_mail: bool,
}

/// What has become of the agent's conversation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memory {
    /// It has had none, or keeps none.
    Blank,
    Resumed,
    Lost,
}

/// A turn that began and never ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CutShort {
    /// The agent needs only to be told to go on.
    Resumable,
    /// The conversation lacks the message that began it.
    UnheardMessage,
    /// The conversation lacks the prompt of ours that began it.
    UnheardPrompt,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Opening {
    pub preface: Preface,
    pub body: Body,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Preface {
    None,
    /// Notes on the workspace, and the earlier messages that its conversation lacks.
    News,
    /// The card, and the news.
    Card,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Body {
    /// The preface is the whole turn.
    None,
    GoOn,
    /// The prompt of the turn that was cut short.
    Again,
    NextMessage,
}

/// `None` if there is nothing to say, and so no reason to start the agent.
pub fn decide(start: Start) -> Option<Opening> {
    let Start { role, briefed, memory, cut_short, handed_over, has_mail } = start;
    let preface = match (memory, briefed) {
        (Memory::Lost, _) | (Memory::Blank, None) => Preface::Card,
        (Memory::Resumed, None) => Preface::News,
        // A planner that is promoted to chat goes on with the same conversation.
        (_, Some(briefed)) if briefed == role || role.converses() => Preface::None,
        (_, Some(_)) => Preface::Card,
    };
    let body = match (cut_short, preface) {
        (None, _) if handed_over => has_mail.then_some(Body::NextMessage)?,
        (Some(CutShort::UnheardMessage), _) => Body::Again,
        (_, Preface::Card) => Body::None,
        (Some(CutShort::UnheardPrompt), _) => Body::Again,
        (Some(CutShort::Resumable), _) => Body::GoOn,
        (None, _) if has_mail => Body::NextMessage,
        (None, Preface::News) => Body::GoOn,
        (None, Preface::None) => return None,
    };
    Some(Opening { preface, body })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEW: Start = Start {
        role: Role::Builder,
        briefed: None,
        memory: Memory::Blank,
        cut_short: None,
        handed_over: false,
        has_mail: false,
    };
    /// On another pod, with the board's copy of its transcript.
    const MOVED: Start = Start { memory: Memory::Resumed, ..NEW };
    const RESTARTED: Start = Start { briefed: Some(Role::Builder), ..MOVED };
    const LOST: Start = Start { memory: Memory::Lost, ..RESTARTED };

    #[track_caller]
    fn assert_opens(start: Start, preface: Preface, body: Body) {
        assert_eq!(decide(start), Some(Opening { preface, body }));
    }

    #[test]
    fn the_card_is_a_turn_of_its_own_before_any_message() {
        let was_planner = Start { briefed: Some(Role::Planner), ..RESTARTED };
        for start in [NEW, LOST, was_planner] {
            assert_opens(start, Preface::Card, Body::None);
            assert_opens(Start { has_mail: true, ..start }, Preface::Card, Body::None);
        }
        assert_eq!(decide(Start { role: Role::Chat, ..was_planner }), None);
    }

    #[test]
    fn work_that_is_handed_over_waits_for_a_message() {
        use Preface::*;
        for (start, preface) in [(NEW, Card), (LOST, Card), (MOVED, News), (RESTARTED, None)] {
            let done = Start { handed_over: true, ..start };
            assert!(decide(done).is_none());
            assert_opens(Start { has_mail: true, ..done }, preface, Body::NextMessage);
        }
    }

    #[test]
    fn a_turn_that_was_cut_short_comes_first_and_nothing_is_said_twice() {
        let after =
            |cut, start| Start { cut_short: Some(cut), handed_over: true, has_mail: true, ..start };
        assert_opens(after(CutShort::Resumable, RESTARTED), Preface::None, Body::GoOn);
        assert_opens(after(CutShort::UnheardPrompt, RESTARTED), Preface::None, Body::Again);
        assert_opens(after(CutShort::UnheardMessage, RESTARTED), Preface::None, Body::Again);
        assert_opens(after(CutShort::UnheardPrompt, LOST), Preface::Card, Body::None);
        assert_opens(after(CutShort::UnheardMessage, LOST), Preface::Card, Body::Again);
    }

    #[test]
    fn only_a_conversation_that_has_moved_goes_on_unasked() {
        assert_opens(MOVED, Preface::News, Body::GoOn);
        assert_opens(Start { has_mail: true, ..MOVED }, Preface::News, Body::NextMessage);
        assert_eq!(decide(RESTARTED), None);
    }
}
