//! For operators: readiness, and metrics in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use axum::Router;
use axum::extract::State;
use axum::routing::get;

use super::http::Person;
use super::{Board, lock};
use crate::protocol::{self, CardStatus, Refusal};

pub(super) fn routes() -> Router<Board> {
    Router::new().route("/readyz", get(ready)).route("/metrics", get(metrics))
}

/// Ready means that a write can be made, since every call needs one.
async fn ready(State(board): State<Board>) -> Result<&'static str, Refusal> {
    board.write(|_| Ok("ready")).map_err(|_| Refusal::unreachable("the database is not writable"))
}

async fn metrics(_: Person, State(board): State<Board>) -> Result<String, Refusal> {
    let (cards, sessions, cost) =
        board.read(|tx| Ok((tx.card_counts()?, tx.live_sessions()?, tx.total_cost()?)))?;
    let mut by_status: BTreeMap<_, _> =
        CardStatus::ALL.iter().map(|status| (status.to_string(), 0)).collect();
    by_status.extend(cards);
    let mut live = BTreeMap::<String, u32>::new();
    for session in &sessions {
        let status = protocol::encode(&session.status)["status"].take();
        *live.entry(format!("{{role=\"{}\",status={status}}}", session.role)).or_default() += 1;
    }
    let cards = by_status.iter().map(|(status, count)| (format!("{{status=\"{status}\"}}"), count));
    let calls = lock(&board.0.calls)
        .clone()
        .into_iter()
        .map(|((method, code), count)| (format!("{{method=\"{method}\",code=\"{code}\"}}"), count));
    let connected = lock(&board.0.links).len();
    Ok([
        family("cards", "gauge", "Cards.", cards),
        family("sessions", "gauge", "Live sessions.", live),
        family("sessions_connected", "gauge", "Sessions that have a socket.", [("", connected)]),
        family("calls_total", "counter", "Calls from sessions since the board started.", calls),
        family("cost_usd_total", "counter", "What agents say that they have spent.", [("", cost)]),
    ]
    .concat())
}

fn family(
    name: &str,
    kind: &str,
    help: &str,
    samples: impl IntoIterator<Item = (impl Display, impl Display)>,
) -> String {
    let mut text = format!("# HELP conveyor_{name} {help}\n# TYPE conveyor_{name} {kind}\n");
    for (labels, value) in samples {
        let _ = writeln!(text, "conveyor_{name}{labels} {value}");
    }
    text
}
