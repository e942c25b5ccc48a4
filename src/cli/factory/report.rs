//! Where a run stands, as JSON or for a person.

use std::path::Path;

use serde::Serialize;

use crate::cli::client::Client;
use crate::cli::print;
use crate::factory::next_step;
use crate::factory::rules::oracle;
use crate::factory::rules::report::Report;
use crate::factory::rules::run::{Checkpoint, Run, Standing};
use crate::protocol::api::{CardView, ShowCard};
use crate::rules::outcome::{self, Outcome};

const UNSIGNED: u8 = 7;
const PENDING_REVIEW: u8 = 3;

pub struct Ending {
    pub run: Run,
    pub card: Option<CardView>,
    /// What ended this command, where that is not where the run stands.
    pub cause: Option<Outcome>,
}

#[derive(Default, Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    common: outcome::Report,
    run: Option<&'a str>,
    oracle: Option<&'a Path>,
    signed: bool,
    #[serde(flatten)]
    report: Report,
    checkpoint: Option<&'a Checkpoint>,
    warning: Option<String>,
}

pub fn refuse(refusal: Outcome, json: bool) -> u8 {
    let common = refusal.report(None);
    print::note(format!("refused: {}", common.reason.as_deref().unwrap_or_default()));
    if json {
        print::json(&Json { common, ..Json::default() });
    }
    refusal.name_and_exit_code().1
}

/// For the card's chat, once a driver has ended.
pub fn news(run: &Run) -> Option<String> {
    match run.standing_now() {
        Standing::Failed(failure) => {
            Some(format!("The run failed at {}: {failure}", failure.stage))
        }
        Standing::PendingReview => Report::of(run.work.as_ref()?).headline(),
        Standing::Unsigned(why) => Some(format!("The oracle {why}.")),
        Standing::Due => Some("The run was interrupted.".to_owned()),
        Standing::Asking(question) => Some(question),
        Standing::Accepted => None,
    }
}

impl Ending {
    pub fn bare(run: Run) -> Self {
        Self { run, card: None, cause: None }
    }

    pub async fn of(run: Run, board: &Client) -> Self {
        let card = board.ask(ShowCard { card: run.id.clone() }).await.ok();
        Self { card, ..Self::bare(run) }
    }

    /// Returns the exit code.
    pub fn print(&self, json: bool) -> u8 {
        let (run, now) = (&self.run, self.run.read_oracle());
        let standing = run.standing(now.as_deref());
        let (mut common, code) = self.outcome(&standing);
        let signed = run.is_signed(&standing);
        let work = run.work.as_ref().filter(|_| signed);
        let report = match work {
            Some(work) => Report::of(work),
            None => {
                Report::untried(&now.and_then(|it| oracle::parse(&it).ok()).unwrap_or_default())
            }
        };
        let proven = work.filter(|work| work.head != work.base).map(|work| work.head.clone());
        common.head = common.head.or(proven);
        common.cost_usd = self.card.as_ref().and_then(|view| view.cost_usd);

        let step =
            next_step(run, &standing).filter(|_| !matches!(self.cause, Some(Outcome::Failed(_))));
        if let (Some(Outcome::Interrupted { .. }), Some(reason), Some(step)) =
            (&self.cause, &mut common.reason, &step)
        {
            *reason = format!("{reason}. The work is kept. {step}");
        }
        let summary = format!("{}\n{}", report.plain(), summary(run, &common));
        if json {
            let (id, oracle) = (Some(&*run.id), Some(&*run.oracle));
            let checkpoint = Some(&run.checkpoint).filter(|it| it.at > 0);
            print::json(&Json {
                common,
                run: id,
                oracle,
                signed,
                report,
                checkpoint,
                warning: run.warning(),
            });
            print::note(summary.trim_start());
        } else {
            print::line(summary.trim_start());
        }
        run.warning().into_iter().chain(step).for_each(print::note);
        code
    }

    fn outcome(&self, standing: &Standing) -> (outcome::Report, u8) {
        let card = self.card.as_ref().map(|view| &view.card);
        let common = |outcome: &Outcome| (outcome.report(card), outcome.name_and_exit_code().1);
        let own = |outcome, code, reason: &str| {
            let reason = Some(reason.to_owned());
            (outcome::Report { outcome, reason, ..Outcome::Planned.report(card) }, code)
        };
        let (run, pull) = (&self.run, card.and_then(|card| card.pull_request.as_ref()));
        match (&self.cause, standing) {
            (Some(cause), _) => common(cause),
            (_, Standing::Unsigned(why)) => own("unsigned", UNSIGNED, why),
            (_, Standing::PendingReview) => {
                own("pending_review", PENDING_REVIEW, "nothing is pushed until a person accepts it")
            }
            (_, Standing::Asking(question)) => {
                common(&Outcome::Blocked { question: question.clone() })
            }
            (_, Standing::Failed(failure)) => common(&Outcome::Failed(failure.clone())),
            (_, Standing::Accepted) if pull.is_some_and(|pull| pull.number.is_none()) => {
                common(&Outcome::Pushed)
            }
            (_, Standing::Accepted) => {
                common(&card.and_then(outcome::settled).unwrap_or(Outcome::PrOpen))
            }
            // Only `sign` and `status` end here.
            (_, Standing::Due) if run.is_driven() => own("running", 0, &run.checkpoint.line),
            (_, Standing::Due) if run.work.is_none() && run.signature.is_some() => {
                own("signed", 0, "nothing is built yet")
            }
            (_, Standing::Due) => own("interrupted", 0, &run.checkpoint.line),
        }
    }
}

fn summary(run: &Run, report: &outcome::Report) -> String {
    let stage = report.stage.map(|stage| format!(" at {stage}")).unwrap_or_default();
    let cost = report.cost_usd.map(|cost| format!(" (${cost:.2})")).unwrap_or_default();
    let pull = report
        .pull_request
        .as_ref()
        .map(|pull| pull.url.clone().unwrap_or_else(|| format!("pull request #{}", pull.number)));
    let work = report.branch.as_ref().zip(report.head.as_ref());
    let work =
        work.map(|(branch, head)| format!("\n{branch} is at {head:.12}.")).unwrap_or_default();
    let detail = report.reason.clone().or(pull).unwrap_or_default();
    format!("Run {}: {}{stage}{cost}: {detail}{work}", run.id, report.outcome)
}
