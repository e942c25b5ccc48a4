//! Plain git: the remote has the commits, and a ledger has the rest.

mod mirror;
mod record;

use std::path::PathBuf;
use std::rc::Rc;

use async_trait::async_trait;

use super::{Error, Forge, LOG_BYTES, Result, foregone};
use crate::git::Git;
use crate::protocol::forge::{
    Check, CheckState, Checks, Issue, Merge, Pull, PullState, Remark, RemarkKind,
};
use crate::rules::text;
use mirror::{Mirror, Push};
use record::{CheckRun, Tips, Trial};
pub use record::{Ledger, Record};

const CHECK_NAME: &str = "gates";
/// Only the board can write in the ledger.
const AUTHOR: &str = "conveyor-agent";

pub struct Plain {
    mirror: Mirror,
    ledger: Rc<dyn Ledger>,
}

impl Plain {
    /// `mirror` is made on first use, and other processes may share it.
    pub fn new(url: String, mirror: PathBuf, git: Git, ledger: Rc<dyn Ledger>) -> Self {
        Self { mirror: Mirror::new(url, mirror, git), ledger }
    }

    /// From here on the remote's branches are listed once at most. It is for one pass over many
    /// pull requests, each of which would otherwise ask the remote.
    pub fn freeze(&self) {
        self.mirror.freeze();
    }

    /// Notes what was pushed, without asking git. A branch that is merged and deleted before its
    /// head was ever seen could not be told from one that was thrown away.
    pub fn record_head(&self, number: u64, head: &str) -> Result<()> {
        self.update(number, |record| head.clone_into(&mut record.head)).map(drop)
    }

    /// Notes how CI went on the merge of `head` into `base_commit`.
    pub fn record_check(
        &self,
        number: u64,
        head: &str,
        base_commit: &str,
        passed: bool,
        log: &str,
    ) -> Result<()> {
        let tips = Tips { head: head.to_owned(), base: base_commit.to_owned() };
        let note = |record: &mut Record| {
            let serial = record.check.as_ref().map_or(1, |last| last.serial + 1);
            record.check = Some(CheckRun { serial, tips, passed, log: text::tail(log, LOG_BYTES) });
        };
        self.update(number, note).map(drop)
    }

    fn load(&self, number: u64) -> Result<Record> {
        let unknown = || Error::lasting(format!("the board has no pull request #{number}"));
        self.ledger.load(number)?.ok_or_else(unknown)
    }

    /// Never spans an await, so it can't undo what was saved while git ran.
    fn update(&self, number: u64, change: impl FnOnce(&mut Record)) -> Result<Record> {
        let mut record = self.load(number)?;
        change(&mut record);
        self.ledger.save(&record)?;
        Ok(record)
    }

    /// Brings a record up to date with the remote.
    async fn refresh(&self, number: u64) -> Result<Record> {
        let known = self.load(number)?;
        if known.state != PullState::Open {
            return Ok(known);
        }
        let [tip, base] = self.mirror.tips([&known.branch, &known.base]).await?;
        let head = tip.clone().unwrap_or_else(|| known.head.clone());
        let Some(base) = base else { return self.end(number, head, PullState::Closed) };
        let tips = Tips { head, base };
        if tip.is_some() && known.current_trial().is_some_and(|trial| trial.tips == tips) {
            return self.load(number);
        }
        self.mirror.fetch(&known.base, &tips.base).await?;
        if let Some(commit) = self.mirror.landing(&tips).await? {
            return self.end(number, tips.head, PullState::Merged { commit });
        } else if tip.is_none() {
            return self.end(number, tips.head, PullState::Closed);
        }
        self.mirror.fetch(&known.branch, &tips.head).await?;
        let merged = self.mirror.merged_tree(&tips).await?;
        // A merge that would change nothing has been made already, as a squash or a rebase.
        if merged == Some(self.mirror.tree(&tips.base).await?) {
            return self.end(number, tips.head, PullState::Merged { commit: tips.base });
        }
        let conflicts = merged.is_none();
        self.update(number, |record| {
            record.head = tips.head.clone();
            record.trial = Some(Trial { tips, conflicts });
        })
    }

    fn end(&self, number: u64, head: String, state: PullState) -> Result<Record> {
        self.update(number, |record| {
            if record.state == PullState::Open {
                (record.head, record.state) = (head, state);
            }
        })
    }
}

#[async_trait(?Send)]
impl Forge for Plain {
    async fn check_access(&self) -> Result<String> {
        self.mirror.check_version().await?;
        self.mirror.default_branch().await
    }

    async fn open(&self, branch: &str, base: &str, title: &str, body: &str) -> Result<Pull> {
        if branch == base || !(text::is_branch_name(branch) && text::is_branch_name(base)) {
            let names = format!("{branch:?} and {base:?}");
            return Err(Error::lasting(format!("a pull request needs two branches, not {names}")));
        }
        if let Some(open) = self.ledger.find(branch, base)? {
            return Ok(open.to_pull());
        }
        let record = Record::new(branch, base, title, body);
        Ok(Pull { number: self.ledger.insert(record.clone())?, ..record.to_pull() })
    }

    async fn pull(&self, number: u64) -> Result<Pull> {
        Ok(self.refresh(number).await?.to_pull())
    }

    async fn edit(&self, number: u64, title: &str, body: &str) -> Result<()> {
        let words = (title.to_owned(), body.to_owned());
        self.update(number, |record| (record.title, record.body) = words).map(drop)
    }

    async fn set_draft(&self, number: u64, draft: bool) -> Result<()> {
        self.update(number, |record| record.draft = draft).map(drop)
    }

    async fn labels(&self, number: u64) -> Result<Vec<String>> {
        Ok(self.load(number)?.labels)
    }

    async fn add_labels(&self, number: u64, labels: &[String]) -> Result<()> {
        let add = |record: &mut Record| {
            record.labels.extend_from_slice(labels);
            record.labels.sort();
            record.labels.dedup();
        };
        self.update(number, add).map(drop)
    }

    async fn checks(&self, pull: &Pull) -> Result<Checks> {
        let record = self.load(pull.number)?;
        let Some(run) = record.check.filter(|run| run.tips.head == pull.head) else {
            return Ok(Checks::default());
        };
        let [head, base] = self.mirror.tips([&record.branch, &record.base]).await?;
        if head.zip(base).is_none_or(|(head, base)| run.tips != Tips { head, base }) {
            return Ok(Checks::default());
        }
        let check = Check {
            id: format!("{}-{}", pull.number, run.serial),
            name: CHECK_NAME.to_owned(),
            state: if run.passed { CheckState::Passed } else { CheckState::Failed },
            url: None,
            summary: format!("on the merge into {} at {:.12}", record.base, run.tips.base),
        };
        Ok(Checks { runs: vec![check], missing: Vec::new() })
    }

    async fn job_log(&self, check: &Check) -> Result<Option<String>> {
        let parse = |(number, serial): (&str, &str)| number.parse().ok().zip(serial.parse().ok());
        let Some((number, serial)): Option<(u64, u64)> = check.id.split_once('-').and_then(parse)
        else {
            return Ok(None);
        };
        Ok(self.load(number)?.check.filter(|run| run.serial == serial).map(|run| run.log))
    }

    async fn remarks(&self, number: u64) -> Result<Vec<Remark>> {
        let remark = |(index, text)| Remark {
            id: format!("comment-{index}"),
            author: AUTHOR.to_owned(),
            trusted: true,
            kind: RemarkKind::Comment,
            commit: None,
            place: None,
            text,
        };
        Ok(self.load(number)?.comments.into_iter().enumerate().map(remark).collect())
    }

    async fn comment(&self, number: u64, text: &str) -> Result<()> {
        let add = |record: &mut Record| {
            record.comments.push(text.to_owned());
            record.comments.dedup();
        };
        self.update(number, add).map(drop)
    }

    async fn merge(&self, number: u64, head: &str) -> Result<Merge> {
        let record = self.refresh(number).await?;
        if let Some(answer) = foregone(&record.to_pull(), head) {
            return Ok(answer);
        }
        let Some(Trial { tips, .. }) = record.current_trial() else { return Ok(Merge::NotYet) };
        if record.check.as_ref().is_some_and(|run| run.tips.head == head && run.tips != *tips) {
            return Ok(Merge::NotYet);
        }
        let commit = self.mirror.merge_commit(&record, tips).await?;
        let Push::Refused(reason) = self.mirror.push(&record, tips, &commit).await? else {
            self.end(number, head.to_owned(), PullState::Merged { commit: commit.clone() })?;
            return Ok(Merge::Done { commit });
        };
        let after = self.refresh(number).await?;
        let is_unmoved = after.current_trial().is_some_and(|trial| trial.tips == *tips);
        let refusal = reason.filter(|_| is_unmoved).map_or(Merge::NotYet, Merge::Held);
        Ok(foregone(&after.to_pull(), head).unwrap_or(refusal))
    }

    async fn contains(&self, branch: &str, commit: &str) -> Result<bool> {
        let [Some(base)] = self.mirror.tips([branch]).await? else { return Ok(false) };
        self.mirror.fetch(branch, &base).await?;
        self.mirror.is_merged(&Tips { head: commit.to_owned(), base }).await
    }

    async fn issue(&self, _: &str) -> Result<Issue> {
        Err(Error::lasting("plain git has no issues; give the task as text, or with --file"))
    }
}
