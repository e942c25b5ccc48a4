//! The `card` commands.

mod plain;

use serde_json::json;

use super::client::Client;
use super::settings::Settings;
use super::{Error, args, inside, print};
use crate::protocol::CardStatus;
use crate::protocol::api::*;
use crate::rules::{pack, text};
use crate::workspace::Site;

pub async fn run(command: args::Card, settings: Settings, json: bool) -> Result<u8, Error> {
    let (board, site) = Client::for_checkout(&settings).await?;
    let host = |card: &str| board.clone().for_card(card, &settings);
    let view = match command {
        args::Card::List => return list(&board, &site, json).await,
        args::Card::Show { card } => return show(&board, &site, card, json).await,
        args::Card::File { card, name } => return download(&board, card, &name).await,
        args::Card::New(flags) => board.ask(new_card(flags, &site).await).await?,
        args::Card::Edit { card, plan, after } => board.ask(EditCard { card, plan, after }).await?,
        args::Card::Start { card, fan_out } => match board.ask(Start { card, fan_out }).await? {
            Started { view, lease: None } => view,
            Started { view, lease: Some(lease) } => {
                print_lease(&view, lease.variables(&board.url().await?), json);
                return Ok(0);
            }
        },
        args::Card::Stop { card } => host(&card)?.ask(Stop { card }).await?,
        args::Card::Interrupt { card } => host(&card)?.ask(Interrupt { card }).await?,
        args::Card::Withdraw { card, message } => {
            host(&card)?.ask(Withdraw { card, message }).await?
        }
        args::Card::Say { card, text } => {
            let text = if text == "-" { inside::read_stdin()? } else { text };
            host(&card)?.ask(Say { card, text }).await?
        }
        args::Card::Build { card } => host(&card)?.ask(Build { card }).await?,
        args::Card::Complete { card } => host(&card)?.ask(Complete { card }).await?,
        args::Card::Cancel { card } => host(&card)?.ask(Cancel { card }).await?,
    };
    if json {
        print::json(&view);
    } else {
        print::line(plain::row(&view.card.summary()));
        say_how_to_start(&board, view, &settings).await;
    }
    Ok(0)
}

async fn new_card(flags: args::NewCard, site: &Site) -> NewCard {
    NewCard {
        text: flags.text,
        plan: flags.plan,
        mode: flags.mode,
        parent: flags.parent,
        after: flags.after,
        feature_branch: flags.no_feature_branch.then_some(false),
        tags: flags.tags,
        labels: flags.labels,
        agent_name: flags.agent_name,
        taken_branches: site.branch_names().await.unwrap_or_default(),
    }
}

async fn list(board: &Client, site: &Site, json: bool) -> Result<u8, Error> {
    board.refresh(None, site).await;
    if json {
        print::json(&board.ask(ListCards::default()).await?);
        return Ok(0);
    }
    let cards = board.ask(ListSummaries {}).await?;
    if cards.is_empty() {
        print::note("No cards yet. Make one with `run` or `card new`.");
    } else {
        print::line(cards.iter().map(plain::row).collect::<Vec<_>>().join("\n"));
    }
    Ok(0)
}

async fn show(board: &Client, site: &Site, card: String, json: bool) -> Result<u8, Error> {
    board.refresh(Some(&card), site).await;
    let view = board.ask(ShowCard { card }).await?;
    if json {
        print::json(&view);
    } else {
        print::line(plain::page(&view));
    }
    Ok(0)
}

async fn download(board: &Client, card: String, name: &str) -> Result<u8, Error> {
    let files = board.ask(ShowCard { card }).await?.attachments;
    let file = files.iter().rfind(|file| file.name == name).ok_or_else(|| {
        let names: Vec<_> = files.iter().map(|file| &file.name).collect();
        format!("the card has no file {name:?}; it has [{}]", text::some_of(&names))
    })?;
    print::bytes(&board.download(file).await?);
    Ok(0)
}

async fn say_how_to_start(board: &Client, view: CardView, settings: &Settings) {
    // It is a child's pack that builds it.
    let parent = match view.card.parent_task_id.clone() {
        Some(card) => board.ask(ShowCard { card }).await.ok(),
        None => None,
    };
    let builds = |it: &CardView| pack::is_pack(&it.card) && !pack::is_landed(it.card.status);
    let view = parent.filter(builds).unwrap_or(view);
    let waits = matches!(view.card.status, Some(CardStatus::Open | CardStatus::ReviewPr));
    if waits && !view.sessions.iter().any(|session| session.live) {
        let how = match (&view.card.factory, &settings.board) {
            (Some(_), _) => "factory resume",
            (None, Some(_)) => "card start",
            (None, None) => "run --card",
        };
        print::note(format!(
            "Nothing is running it. To start: conveyor-agent {how} {}",
            view.card.slug
        ));
    }
}

/// For a board that launches nothing: what its pod is to be started with.
fn print_lease(view: &CardView, variables: [(&str, String); 5], json: bool) {
    if !json {
        return variables.iter().for_each(|(name, value)| print::line(format!("{name}={value}")));
    }
    let mut card = crate::protocol::encode(view);
    card["env"] = variables.into_iter().map(|(name, value)| (name, json!(value))).collect();
    print::json(&card);
}
