//! What the daemon saw when it tried a row, and what that proves.

use serde::{Deserialize, Serialize};

use super::oracle::{Kind, Row};
use crate::protocol::factory::Settings;
use crate::rules::text;

const STATE_CHARS: usize = 80;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Verdict {
    Pass,
    Fail,
    /// The check passed, and the probe did not move.
    StateMissing,
    Blocked,
    Unproven,
    Todo,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub verdict: Verdict,
    /// Its first line says what was seen, and the rest is the output that shows it.
    pub fact: String,
}

/// How one command ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ran {
    pub passed: bool,
    /// Such as "exit 1".
    pub status: String,
    pub log: String,
}

/// One row's `setup`, probe, check and probe again, on a clean checkout.
#[derive(Clone, Debug, PartialEq)]
pub enum Trial {
    NotSetUp(Ran),
    Checked(Ran, Option<Readings>),
    /// It also passes on the base with nothing added but these tests of the builder's.
    Toothless(Vec<String>),
    /// By now it also passes on the base, where it had failed.
    Overtaken,
}

/// A probe's output: twice with nothing done between, and once more after the check.
#[derive(Clone, Debug, PartialEq)]
pub struct Readings {
    pub before: [Ran; 2],
    pub after: Ran,
}

impl Verdict {
    pub fn with(self, fact: impl Into<String>) -> Finding {
        Finding { verdict: self, fact: fact.into() }
    }

    /// Whether a builder could put it right.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Fail | Self::StateMissing)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pass => "PASS",
            Self::Fail => "FAIL",
            Self::StateMissing => "STATE_MISSING",
            Self::Blocked => "BLOCKED",
            Self::Unproven => "UNPROVEN",
            Self::Todo => "TODO",
        }
    }
}

impl Trial {
    pub fn has_passed(&self) -> bool {
        matches!(self, Self::Checked(check, _) if check.passed)
    }

    pub fn has_failed(&self) -> bool {
        matches!(self, Self::Checked(check, _) if !check.passed)
    }
}

impl Ran {
    /// `summary`, with the status and the output.
    fn shows(&self, summary: &str) -> String {
        format!("{summary} ({}).\n{}", self.status, self.log).trim_end().to_owned()
    }
}

/// The finding for a row that no command can try.
pub fn left_to_a_person(row: &Row, settings: &Settings) -> Option<Finding> {
    let unlisted = row.probe.as_ref().filter(|name| !settings.probes.contains_key(*name));
    Some(Verdict::Todo.with(match (&row.check, unlisted) {
        (None, _) => "It has no check, so a person must try it.".to_owned(),
        (_, Some(name)) => format!(
            "Its probe {name:?} is not under [factory.probes] in the default branch's \
             conveyor.toml, so a person must try it."
        ),
        _ => return None,
    }))
}

/// How the check ended on the base, or why the row can go no further.
pub fn on_base(row: &Row, trial: Trial) -> Result<Ran, Finding> {
    match trial {
        Trial::NotSetUp(setup) => {
            Err(Verdict::Blocked.with(setup.shows("Its setup fails on the base")))
        }
        Trial::Checked(check, _) if check.passed && row.kind == Kind::New => {
            let summary = "Its check passes on the base, so it proves nothing and was not built";
            Err(Verdict::Unproven.with(check.shows(summary)))
        }
        Trial::Checked(check, _) => Ok(check),
        Trial::Toothless(_) | Trial::Overtaken => {
            Err(Verdict::Unproven.with("Its check passes on the base."))
        }
    }
}

/// The only place where a row is found to pass.
pub fn judge(row: &Row, on_base: &Ran, commit: &str, trial: &Trial) -> Finding {
    let at = format!("at {commit:.12}");
    let (check, readings) = match trial {
        Trial::NotSetUp(setup) => {
            return Verdict::Fail.with(setup.shows(&format!("Its setup fails {at}")));
        }
        Trial::Toothless(tests) => {
            return Verdict::Fail.with(format!(
                "Its check passes {at}, but it also passes on the base with only {} brought \
                 along, so that test asserts nothing new.",
                text::some_of(tests)
            ));
        }
        Trial::Overtaken => {
            return Verdict::Unproven.with(format!(
                "Its check passes {at}, but by now it passes on the base too. It depends on \
                 something outside the checkout, which its setup should reset."
            ));
        }
        Trial::Checked(check, readings) => (check, readings),
    };
    let base = match on_base.passed {
        true => "passed on the base".to_owned(),
        false => format!("failed on the base ({})", on_base.status),
    };
    if !check.passed {
        return Verdict::Fail.with(check.shows(&format!("Its check {base} and fails {at}")));
    }
    let passes = format!("Its check {base} and passes {at}");
    let (verdict, summary) = match (&row.probe, readings) {
        _ if on_base.passed && row.kind == Kind::New => (Verdict::Unproven, passes),
        (None, _) => (Verdict::Pass, passes),
        (Some(name), None) => (Verdict::Blocked, format!("{passes}, but {name} was not read")),
        (Some(name), Some(readings)) => {
            let (verdict, seen) = read(readings);
            let joint = if verdict == Verdict::Pass { "and" } else { "but" };
            (verdict, format!("{passes}, {joint} the probe {name} {seen}"))
        }
    };
    verdict.with(format!("{summary}.\n{}", check.log).trim_end())
}

/// A probe may fail before the check, when its state does not exist yet.
fn read(Readings { before: [first, before], after }: &Readings) -> (Verdict, String) {
    let state = |ran: &Ran| match ran.passed {
        true => format!("{:?}", text::one_line(&ran.log, STATE_CHARS)),
        false => "nothing".to_owned(),
    };
    let differ =
        |one: &Ran, other: &Ran| one.passed != other.passed || (one.passed && one.log != other.log);
    if differ(first, before) {
        let (first, second) = (state(first), state(before));
        (Verdict::Unproven, format!("changes by itself ({first}, then {second})"))
    } else if !after.passed {
        let log = text::one_line(&after.log, STATE_CHARS);
        (Verdict::StateMissing, format!("fails ({}): {log}", after.status))
    } else if differ(before, after) {
        (Verdict::Pass, format!("went from {} to {}", state(before), state(after)))
    } else {
        (Verdict::StateMissing, format!("stayed at {}", state(after)))
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn ran(passed: bool, log: &str) -> Ran {
        Ran { passed, status: format!("exit {}", u8::from(!passed)), log: log.to_owned() }
    }

    #[test]
    fn a_probe_counts_only_if_it_is_steady_by_itself_and_moves_with_the_check() {
        let row = Row { probe: Some("orders".to_owned()), ..Row::default() };
        let reading = |state: &str| ran(!state.starts_with('!'), state);
        for (states, expected) in [
            (["0", "0", "1"], Verdict::Pass),
            (["!no file 1", "!no file 2", "1"], Verdict::Pass),
            (["0", "0", "0"], Verdict::StateMissing),
            (["0", "0", "!crashed"], Verdict::StateMissing),
            (["12:01", "12:02", "12:03"], Verdict::Unproven),
        ] {
            let [first, second, after] = states.map(reading);
            let readings = Readings { before: [first, second], after };
            let trial = Trial::Checked(ran(true, ""), Some(readings));
            assert_eq!(judge(&row, &ran(false, ""), "c", &trial).verdict, expected, "{states:?}");
        }
    }
}
