//! The `card` and `tag` commands.

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;

use super::client::Client;
use super::settings::Settings;
use super::{Error, args, inside, print};
use crate::protocol::api::*;
use crate::protocol::{Card, CardStatus, Place, Tag};
use crate::rules::{pack, text};
use crate::workspace::Site;

async fn open(settings: &Settings) -> Result<(Client, Site), Error> {
    // These commands run no program that would need a scratch folder.
    let site = settings.site(Place::Local, Path::new(""));
    Ok((Client::open(settings, async || site.project_key().await).await?, site))
}

pub async fn card(command: args::Card, settings: Settings, json: bool) -> Result<u8, Error> {
    let (board, site) = open(&settings).await?;
    let host = |card: &str| board.clone().for_card(card, &settings);
    let view = match command {
        args::Card::New {
            text,
            parent,
            after,
            no_feature_branch,
            plan,
            mode,
            tags,
            labels,
            agent_name,
        } => {
            let taken_branches = site.branch_names().await.unwrap_or_default();
            board
                .ask(NewCard {
                    text,
                    plan,
                    mode,
                    parent,
                    after,
                    feature_branch: no_feature_branch.then_some(false),
                    tags,
                    labels,
                    agent_name,
                    taken_branches,
                })
                .await?
        }
        args::Card::List => {
            board.refresh(None, &site).await;
            let cards = board.ask(ListCards {}).await?;
            match (json, cards.is_empty()) {
                (true, _) => print::json(&cards),
                (false, true) => print::note("No cards yet. Make one with `run` or `card new`."),
                (false, false) => print::line(
                    cards.iter().map(|view| row(&view.card)).collect::<Vec<_>>().join("\n"),
                ),
            }
            return Ok(0);
        }
        args::Card::Show { card } => {
            board.refresh(Some(&card), &site).await;
            let view = board.ask(ShowCard { card }).await?;
            if json {
                print::json(&view)
            } else {
                print::line(page(&view))
            }
            return Ok(0);
        }
        args::Card::File { card, name } => {
            let files = board.ask(ShowCard { card }).await?.attachments;
            let names: Vec<_> = files.iter().map(|file| &file.name).collect();
            let missing =
                format!("the card has no file {name:?}; it has [{}]", text::some_of(&names));
            print::bytes(
                &board
                    .download(files.iter().rfind(|file| file.name == name).ok_or(missing)?)
                    .await?,
            );
            return Ok(0);
        }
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
        return Ok(0);
    }
    print::line(row(&view.card));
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
    Ok(0)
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

fn row(card: &Card) -> String {
    let status = card.status.map_or("", CardStatus::as_str);
    format!("{}  {status:<10}  {}", card.id, text::one_line(&card.title, 80))
}

fn page(view: &CardView) -> String {
    let card = &view.card;
    let pull = card.pull_request.as_ref();
    let list = |names: &[String]| Some(names.join(", ")).filter(|joined| !joined.is_empty());
    let facts = [
        ("slug", Some(card.slug.clone())),
        ("needs you", view.needs_you.clone()),
        ("mode", card.agent_mode.map(|mode| mode.to_string())),
        ("branch", card.branch.clone()),
        ("base", card.base_branch.clone()),
        ("pull", pull.and_then(|pull| pull.url.clone())),
        ("parent", card.parent_task_id.clone()),
        (
            "children",
            list(&card.children.iter().map(|child| child.slug.clone()).collect::<Vec<_>>()),
        ),
        ("after", list(&card.after)),
        ("size", card.story_points.map(|points| points.to_string())),
        ("risk", card.risk.map(|risk| risk.to_string())),
        ("tags", list(&card.tags)),
        ("labels", list(&card.labels)),
        ("cost", view.cost_usd.map(|cost| format!("${cost:.2}"))),
        (
            "ports",
            list(
                &view
                    .sessions
                    .iter()
                    .flat_map(|session| &session.ports)
                    .map(|port| port.url.clone())
                    .collect::<Vec<_>>(),
            ),
        ),
        ("files", list(&view.attachments.iter().map(|file| file.name.clone()).collect::<Vec<_>>())),
    ];
    let mut page = row(card) + "\n";
    for (name, value) in facts {
        page.extend(value.map(|value| format!("\n{name:<9} {value}")));
    }
    let mut section = |title: &str, body: Option<String>| {
        page.extend(
            body.filter(|body| !body.is_empty()).map(|body| format!("\n\n## {title}\n\n{body}")),
        );
    };
    section("Question", card.question.clone());
    let queued = view
        .queue
        .iter()
        .map(|message| format!("{}  {}", message.id, text::one_line(&message.text, 100)));
    section("Queued messages", Some(queued.collect::<Vec<_>>().join("\n")));
    let skipped = card.skipped.iter().map(ToString::to_string);
    section("Skipped", Some(skipped.collect::<Vec<_>>().join("\n")));
    section("Description", Some(card.description.clone()));
    section("Plan", card.plan.clone());
    let number =
        pull.and_then(|pull| pull.number).map(|number| format!(" #{number}")).unwrap_or_default();
    section(
        &format!("Pull request{number}"),
        pull.map(|pull| format!("{} ({:.12})\n\n{}", pull.title, pull.head, pull.body)),
    );
    if let Some(guide) = pull.and_then(|pull| pull.guide.as_ref()) {
        let parts = guide
            .sections
            .iter()
            .map(|s| format!("\n- {} ({}): {}", s.title, s.files.join(", "), s.explanation));
        let title = if guide.stale { "Review guide (stale)" } else { "Review guide" };
        section(title, Some(guide.overview.clone() + &parts.collect::<String>()));
    }
    let lines = view.chat.iter().map(|line| {
        let at = humantime::format_rfc3339_seconds(
            UNIX_EPOCH + Duration::from_millis(line.at.min(1 << 47)),
        );
        format!("{at}  {}: {}", line.author, line.text.replace('\n', "\n    "))
    });
    section("Chat", Some(lines.collect::<Vec<_>>().join("\n")));
    page
}

pub async fn tag(command: args::Tag, settings: Settings, json: bool) -> Result<u8, Error> {
    let (board, _) = open(&settings).await?;
    let show = |tag: &Tag| {
        print::line(
            format!("{}  {}  {}", tag.name, text::one_line(&tag.overview, 80), tag.files.join(" "))
                .trim_end(),
        )
    };
    match command {
        args::Tag::Set { name, overview, files } => {
            let files = Some(files).filter(|files| !files.is_empty());
            let tag = board.ask(SetTag { name, overview, files }).await?;
            if json { print::json(&tag) } else { show(&tag) }
        }
        args::Tag::List => {
            let tags = board.ask(ListTags {}).await?;
            if json { print::json(&tags) } else { tags.iter().for_each(show) }
        }
    }
    Ok(0)
}
