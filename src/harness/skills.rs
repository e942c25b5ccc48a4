//! The skills under `skills/`, embedded so that the binary is all there is to install.

use std::path::Path;

use crate::disk;

pub struct Skill {
    pub name: &'static str,
    /// Each file's path in the skill's folder, and its text. `SKILL.md` is the first.
    pub files: &'static [(&'static str, &'static str)],
    /// Whether a session's agent gets it.
    pub for_sessions: bool,
    /// Whether `skills install` gives it to a person's own agent.
    pub personal: bool,
}

macro_rules! skills {
    ($($name:literal $([$($reference:literal),+])? { $($audience:tt)* })+) => {
        pub const ALL: &[Skill] = &[$(Skill {
            name: $name,
            files: &[skills!(@file $name "SKILL.md") $($(, skills!(@file $name $reference))+)?],
            $($audience)*
        }),+];
    };
    (@file $name:literal $path:literal) => {
        ($path, include_str!(concat!("../../skills/", $name, "/", $path)))
    };
}

skills! {
    "conveyor-build" ["references/task.md", "references/pack.md"] { for_sessions: true, personal: true }
    "conveyor-plan" { for_sessions: true, personal: true }
    "conveyor-subagents" { for_sessions: true, personal: false }
    "conveyor-local-loop" { for_sessions: false, personal: true }
}

impl Skill {
    pub fn write(&self, folder: &Path) -> Result<(), disk::Error> {
        self.files.iter().try_for_each(|(path, text)| disk::replace(&folder.join(path), text))
    }
}

/// Gives each of a session's skills a folder in `dir`.
pub fn write_into(dir: &Path) -> Result<(), disk::Error> {
    let mut skills = ALL.iter().filter(|skill| skill.for_sessions);
    skills.try_for_each(|skill| skill.write(&dir.join(skill.name)))
}
