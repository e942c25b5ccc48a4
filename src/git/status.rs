//! How the work tree differs from HEAD.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::{Error, Git};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub head: Head,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Head {
    /// None before the first commit.
    pub commit: Option<String>,
    /// None when detached.
    pub branch: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub path: PathBuf,
    pub kind: Kind,
    /// The index differs from HEAD.
    pub staged: bool,
    /// The file differs from the index.
    pub unstaged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// HEAD does not have it.
    New,
    Tracked,
    /// `both_edited` is false where one side deleted it, which leaves no markers.
    Conflict {
        both_edited: bool,
    },
    /// `moved` to another commit, or `dirty` inside, where no commit of ours can reach.
    Submodule {
        moved: bool,
        dirty: bool,
    },
}

impl Status {
    /// Takes no lock and leaves the index as it is.
    pub async fn read(git: &Git) -> Result<Self, Error> {
        let git = git.clone().with_env("GIT_OPTIONAL_LOCKS", "0");
        let flags = ["--branch", "--no-ahead-behind", "--no-renames", "--untracked-files=all"];
        let args = [&["status", "--porcelain=v2", "-z"][..], &flags].concat();
        Ok(Self::parse(&git.call(&args).bytes().await?))
    }

    fn parse(output: &[u8]) -> Self {
        let mut status = Self::default();
        for record in output.split(|byte| *byte == 0) {
            let header = |name: &str| {
                let value = String::from_utf8_lossy(record.strip_prefix(name.as_bytes())?);
                Some((!matches!(&*value, "(initial)" | "(detached)")).then(|| value.into_owned()))
            };
            if let Some(commit) = header("# branch.oid ") {
                status.head.commit = commit;
            } else if let Some(branch) = header("# branch.head ") {
                status.head.branch = branch;
            } else {
                status.changes.extend(Change::parse(record));
            }
        }
        status
    }
}

impl Change {
    fn parse(record: &[u8]) -> Option<Self> {
        let before_path = match record.first()? {
            b'?' => 1,
            b'1' => 8,
            b'u' => 10,
            _ => return None,
        };
        let fields: Vec<_> = record.splitn(before_path + 1, |byte| *byte == b' ').collect();
        let path = OsStr::from_bytes(fields.get(before_path)?).into();
        let (kind, staged, unstaged) = match fields[..before_path] {
            [b"?"] => (Kind::New, false, true),
            [b"u", sides, ..] => {
                (Kind::Conflict { both_edited: matches!(sides, b"UU" | b"AA") }, false, true)
            }
            [_, &[x, y], &[b'S', commit, tracked, untracked], ..] => {
                let moved = commit == b'C' || y == b'D';
                let dirty = tracked == b'M' || untracked == b'U';
                (Kind::Submodule { moved, dirty }, x != b'.', moved)
            }
            [_, &[x, y], ..] => (
                if x == b'A' || y == b'A' { Kind::New } else { Kind::Tracked },
                x != b'.',
                y != b'.',
            ),
            _ => return None,
        };
        Some(Self { path, kind, staged, unstaged })
    }

    pub fn is_untracked(&self) -> bool {
        self.kind == Kind::New && !self.staged
    }

    pub fn name(&self) -> String {
        self.path.to_string_lossy().into_owned()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::rules::seeded())]

        #[test]
        fn any_file_name_comes_back_whole(
            name in prop::collection::vec(1..=255u8, 1..20), noise in r"[?1u#S. \x00]{0,40}",
        ) {
            let records: [&[u8]; 3] = [b"? ", b"1 .M N... 1 2 3 a b ", b"u UU N... 1 2 3 4 a b c "];
            let status = Status::parse(&records.map(|start| [start, &name, b"\0"].concat()).concat());
            let kinds = [Kind::New, Kind::Tracked, Kind::Conflict { both_edited: true }];
            let found: Vec<_> =
                status.changes.iter().map(|c| (c.path.as_os_str().as_bytes(), c.kind)).collect();
            prop_assert_eq!(found, kinds.map(|kind| (&name[..], kind)));
            prop_assert!(Status::parse(noise.as_bytes()).head.commit.is_none());
        }
    }
}
