//! Finds the session that a person means.

use std::fmt;

use crate::cli::Error;
use crate::cli::client::Client;
use crate::protocol::api::{CardView, ListCards, SessionView, ShowCard};
use crate::protocol::{Card, Refusal, Status};
use crate::rules::text;

pub struct Choice {
    pub card: Card,
    pub session: SessionView,
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the {} session of {}", self.session.role, self.card.slug)
    }
}

pub async fn choose(board: &Client, name: Option<&str>) -> Result<Choice, Error> {
    let Some(name) = name else {
        let cards = ListCards { live: true, session: None };
        return only(sessions(board, cards, |session| session.live && !session.own_agent).await?);
    };
    match board.ask(ShowCard { card: name.to_owned() }).await {
        Ok(view) => newest(view),
        Err(refusal) if refusal.code == 404 => {
            let cards = ListCards { live: false, session: Some(name.trim().to_owned()) };
            let found = sessions(board, cards, |session| session.id == name.trim()).await?.pop();
            let name = text::one_line(name, 100);
            Ok(found.ok_or(format!("there is no session or card {name:?}; see `card list`"))?)
        }
        Err(refusal) => Err(refusal.into()),
    }
}

async fn sessions(
    board: &Client,
    cards: ListCards,
    wanted: impl Fn(&SessionView) -> bool,
) -> Result<Vec<Choice>, Refusal> {
    let of_card = |CardView { card, sessions, .. }| {
        sessions
            .into_iter()
            .filter(&wanted)
            .map(move |session| Choice { card: card.clone(), session })
    };
    Ok(board.ask(cards).await?.into_iter().flat_map(of_card).collect())
}

/// A planner that has handed over is live, but runs no program.
fn has_program(session: &SessionView) -> bool {
    session.live && !matches!(session.status, Status::Queued | Status::Dormant)
}

fn newest(CardView { card, sessions, .. }: CardView) -> Result<Choice, Error> {
    if sessions.last().is_some_and(|session| session.own_agent) {
        return Err(
            format!("{} has no terminal here: a person's own agent took it", card.slug).into()
        );
    }
    let session = sessions.into_iter().max_by_key(|session| (has_program(session), session.live));
    let session =
        session.ok_or_else(|| format!("{} has had no session; start it first", card.slug))?;
    Ok(Choice { card, session })
}

fn only(mut live: Vec<Choice>) -> Result<Choice, Error> {
    if live.iter().any(|choice| has_program(&choice.session)) {
        live.retain(|choice| has_program(&choice.session));
    }
    if live.len() > 1 {
        let rows = live.iter().map(|choice| format!("\n  {}  {choice}", choice.session.id));
        return Err(
            format!("several sessions are live; name one:{}", rows.collect::<String>()).into()
        );
    }
    Ok(live.pop().ok_or("no session is live; name a card to read its last terminal")?)
}
