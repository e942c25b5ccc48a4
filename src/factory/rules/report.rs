//! What a run has shown: each row's verdict, and how far the whole can be trusted.

use serde::Serialize;

use super::machine::{Entry, Phase, Step, Work};
use super::oracle::{Row, table};
use super::proof::Verdict;
use crate::protocol::Attachment;
use crate::rules::text;

/// The page shows a longer text without its tables.
const EVIDENCE_BYTES: usize = 24 * 1024;
const FACT_CHARS: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Overall {
    Passed,
    PassedWithGaps,
    /// No row failed, and none passed.
    Unproven,
    Failed,
}

/// The figures are null until the work has ended or stopped.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub verdict: Option<Overall>,
    pub trust: Option<f64>,
    pub confidence: Option<f64>,
    pub coverage: Option<f64>,
    pub rows: Vec<RowReport>,
    pub slices: Vec<SliceReport>,
}

#[derive(Debug, Default, Serialize)]
pub struct RowReport {
    pub id: String,
    pub behaviour: String,
    pub verdict: Option<Verdict>,
    pub fact: String,
    pub fixes: u32,
    /// What QA said of its slice, and what it attached.
    pub qa: Option<String>,
    pub attachments: Vec<Attachment>,
}

#[derive(Debug, Serialize)]
pub struct SliceReport {
    pub number: usize,
    pub rows: Vec<String>,
    pub files: Vec<String>,
    pub after: Vec<usize>,
    pub strong: bool,
    pub state: &'static str,
    pub commit: Option<String>,
}

impl Report {
    pub fn of(work: &Work) -> Self {
        let rows: Vec<_> = (0..work.entries.len()).map(|index| row(work, index)).collect();
        let slices = (0..work.slices.len()).map(|index| slice(work, index)).collect();
        if work.phase != Phase::Done && work.stop.is_none() {
            return Self { rows, slices, ..Self::default() };
        }
        let verdicts = || rows.iter().filter_map(|row| row.verdict);
        let passed = verdicts().filter(|verdict| *verdict == Verdict::Pass).count();
        let checked = passed + verdicts().filter(|verdict| verdict.is_failure()).count();
        let share = |part: usize, whole: usize| Some(part as f64 / whole.max(1) as f64);
        let verdict = match passed {
            _ if work.stop.is_some() || checked > passed => Overall::Failed,
            0 => Overall::Unproven,
            _ if passed < rows.len() => Overall::PassedWithGaps,
            _ => Overall::Passed,
        };
        Self {
            verdict: Some(verdict),
            trust: share(passed, rows.len()),
            confidence: share(passed, checked),
            coverage: share(checked, rows.len()),
            rows,
            slices,
        }
    }

    /// For rows that no work has begun on.
    pub fn untried(rows: &[Row]) -> Self {
        let untried = |row: &Row| RowReport {
            id: row.id.clone(),
            behaviour: row.behaviour.clone(),
            fact: row.check.as_deref().map(|it| format!("To check: {it}")).unwrap_or_default(),
            verdict: row.check.is_none().then_some(Verdict::Todo),
            ..RowReport::default()
        };
        Self { rows: rows.iter().map(untried).collect(), ..Self::default() }
    }

    pub fn headline(&self) -> Option<String> {
        let verdict = match self.verdict? {
            Overall::Passed => "PASSED",
            Overall::PassedWithGaps => "PASSED_WITH_GAPS",
            Overall::Unproven => "UNPROVEN",
            Overall::Failed => "FAILED",
        };
        // Rounded down, so that only a whole one reads as 1.00.
        let [trust, confidence, coverage] = [self.trust?, self.confidence?, self.coverage?]
            .map(|share| (share * 100.0 + 1e-9).floor() / 100.0);
        Some(format!(
            "{verdict}: trust {trust:.2} = confidence {confidence:.2} × coverage {coverage:.2}"
        ))
    }

    /// For a terminal.
    pub fn plain(&self) -> String {
        let width = self.rows.iter().map(|row| row.id.chars().count()).max().unwrap_or(0);
        let lines = self.rows.iter().flat_map(|row| {
            let first = format!("{:13}  {:width$}  {}", row.word(), row.id, row.behaviour);
            let shown = if row.verdict == Some(Verdict::Pass) { 1 } else { 6 };
            let facts = row.fact.lines().take(shown).map(|line| text::one_line(line, FACT_CHARS));
            let facts = facts.chain(row.attached());
            [first].into_iter().chain(facts.map(move |line| format!("{:15}{line}", "")))
        });
        lines.chain(self.headline()).collect::<Vec<_>>().join("\n")
    }

    /// For the card and the pull request.
    pub fn markdown(&self) -> String {
        let line = |row: &RowReport| {
            let fact = text::one_line(row.fact.lines().next().unwrap_or_default(), FACT_CHARS);
            let evidence = [fact].into_iter().chain(row.attached()).collect::<Vec<_>>().join(" ");
            table::line([&row.id, &table::code(row.word()), &row.behaviour, &evidence])
        };
        let mut parts = Vec::from_iter(self.headline().map(|headline| format!("**{headline}**")));
        let head = table::head(&["id", "verdict", "behaviour", "evidence"]);
        parts.push(head + self.rows.iter().map(line).collect::<String>().trim_end());
        let (mut room, mut last_qa) = (EVIDENCE_BYTES, None);
        for row in &self.rows {
            let log = row.fact.split_once('\n').filter(|_| row.verdict != Some(Verdict::Pass));
            let qa = row.qa.as_deref().filter(|qa| last_qa.replace(*qa) != Some(*qa));
            for (title, body) in [("Output of", log.map(|(_, log)| log)), ("QA on", qa)] {
                let Some(body) = body.filter(|body| !body.is_empty() && room > 0) else { continue };
                let body = table::block(&text::head(body, 2048));
                room = room.saturating_sub(body.len());
                parts.push(format!("{title} {}:\n{body}", table::code(&row.id)));
            }
        }
        parts.join("\n\n")
    }
}

impl RowReport {
    fn word(&self) -> &'static str {
        self.verdict.map_or("…", Verdict::as_str)
    }

    fn attached(&self) -> Option<String> {
        let names: Vec<_> = self.attachments.iter().map(|file| &file.name).collect();
        (!names.is_empty()).then(|| format!("QA attached {}.", text::some_of(&names)))
    }
}

fn row(work: &Work, index: usize) -> RowReport {
    let entry @ Entry { row, finding, fixes, on_base, .. } = &work.entries[index];
    let so_far = finding.as_ref().map(|finding| finding.fact.clone());
    let is_final = work.phase == Phase::Done || on_base.is_none();
    let (verdict, fact) = match (finding, &work.stop) {
        (Some(finding), stop) if is_final || (stop.is_some() && !entry.passes()) => {
            (Some(finding.verdict), finding.fact.clone())
        }
        (_, Some(_)) => {
            let fact = "The run stopped before this was proven on the whole.".to_owned();
            (
                Some(Verdict::Blocked),
                [fact].into_iter().chain(so_far).collect::<Vec<_>>().join("\n"),
            )
        }
        (_, None) => (None, so_far.unwrap_or_default()),
    };
    let approval = work.approval_of(index);
    RowReport {
        id: row.id.clone(),
        behaviour: row.behaviour.clone(),
        verdict,
        fact,
        fixes: *fixes,
        qa: approval.map(|approval| approval.body.clone()),
        attachments: approval.map(|approval| approval.attachments.clone()).unwrap_or_default(),
    }
}

fn slice(work: &Work, index: usize) -> SliceReport {
    let slice = &work.slices[index];
    SliceReport {
        number: index + 1,
        rows: work.rows_in(index).iter().map(|row| row.id.clone()).collect(),
        files: slice.files.clone(),
        after: slice.after.iter().map(|other| other + 1).collect(),
        strong: work.needs_strong(index),
        state: slice.step.as_str(),
        commit: slice.commit().map(str::to_owned),
    }
}

/// Where the work is, in one line.
pub fn checkpoint(work: &Work) -> String {
    let doing = match work.phase {
        Phase::Baseline => return "trying the rows on the base".to_owned(),
        Phase::Build => "building",
        Phase::Backup => "backing up",
        Phase::Merge => "merging",
        Phase::Whole => "trying the rows on the whole",
        Phase::Done => "done",
    };
    let mut counts = Vec::<(&Step, usize)>::new();
    for step in work.slices.iter().map(|slice| &slice.step) {
        match counts.iter_mut().find(|(known, _)| known.as_str() == step.as_str()) {
            Some((_, count)) => *count += 1,
            None => counts.push((step, 1)),
        }
    }
    let counts = counts.iter().map(|(step, count)| format!("{count} {}", step.as_str()));
    let slices = Some(counts.collect::<Vec<_>>().join(", ")).filter(|all| !all.is_empty());
    format!("cycle {}, {doing}; slices: {}", work.cycle, slices.as_deref().unwrap_or("none"))
}
