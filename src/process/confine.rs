//! Limits, held by the kernel (Landlock), on what a process and all its descendants read and write.

use std::cell::RefCell;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{fs, io};

use landlock::{
    ABI, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, path_beneath_rules,
};

/// The first version that guards truncation: Linux 6.2.
const NEEDED: ABI = ABI::V3;
/// A rule holds a file and not its name, so rules are made afresh once they are this old.
const RULES_LAST: Duration = Duration::from_secs(2);
/// What lets root look into other processes or past the kernel: `SYS_MODULE`, `SYS_RAWIO`,
/// `SYS_PTRACE`, `SYS_ADMIN`, `MKNOD`, `PERFMON` and `BPF`.
const DROPPED_CAPABILITIES: [libc::c_ulong; 7] = [16, 17, 19, 21, 27, 38, 39];

#[derive(Clone, Debug, Default)]
pub struct Paths {
    /// Files and folders that can be written, and read even under a hidden folder.
    pub writable: Vec<PathBuf>,
    /// Read even under a hidden folder.
    pub readable: Vec<PathBuf>,
    /// Their files can't be read. Everything else can.
    pub hidden: Vec<PathBuf>,
}

pub struct Confinement {
    paths: Paths,
    /// Folders among them that a confined process could swap for a link to anywhere.
    swappable: Vec<PathBuf>,
    made: RefCell<Option<(Instant, Rc<OwnedFd>)>>,
}

fn guarded() -> BitFlags<AccessFs> {
    AccessFs::from_write(NEEDED) | AccessFs::ReadFile
}

fn empty_ruleset() -> Result<landlock::RulesetCreated, landlock::RulesetError> {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    Ok(strict.handle_access(guarded())?.create()?.set_compatibility(CompatLevel::BestEffort))
}

pub fn can_confine() -> bool {
    empty_ruleset().is_ok()
}

impl Confinement {
    /// A `swappable` folder is allowed only while no link leads to it.
    pub fn new(paths: Paths, swappable: Vec<PathBuf>) -> Rc<Self> {
        Rc::new(Self { paths, swappable, made: RefCell::default() })
    }

    pub fn paths(&self) -> &Paths {
        &self.paths
    }

    pub(super) fn ruleset(&self) -> io::Result<Rc<OwnedFd>> {
        let mut made = self.made.borrow_mut();
        if let Some((_, fd)) = made.as_ref().filter(|(at, _)| at.elapsed() < RULES_LAST) {
            return Ok(fd.clone());
        }
        let fd: Option<OwnedFd> = self.build().map_err(io::Error::other)?.into();
        let fd = Rc::new(fd.ok_or_else(|| io::Error::other("this kernel has no Landlock"))?);
        *made = Some((Instant::now(), fd.clone()));
        Ok(fd)
    }

    fn build(&self) -> Result<landlock::RulesetCreated, landlock::RulesetError> {
        let hidden: Vec<_> = self.paths.hidden.iter().flat_map(fs::canonicalize).collect();
        let mut readable = self.paths.readable.clone();
        all_but(Path::new("/"), &hidden, &mut readable);
        let mut ruleset = empty_ruleset()?;
        for (paths, access) in
            [(&readable, AccessFs::ReadFile.into()), (&self.paths.writable, guarded())]
        {
            let (swappable, fixed): (Vec<_>, Vec<_>) =
                paths.iter().partition(|path| self.swappable.contains(path));
            ruleset = ruleset.add_rules(path_beneath_rules(fixed, access))?;
            for folder in swappable.into_iter().filter_map(|path| open_unlinked(path)) {
                ruleset = ruleset.add_rule(PathBeneath::new(folder, access))?;
            }
        }
        Ok(ruleset)
    }
}

/// Asked of the open folder, so that no link can be swapped in after the check.
fn open_unlinked(path: &Path) -> Option<fs::File> {
    let flags = libc::O_PATH | libc::O_DIRECTORY;
    let folder = fs::File::options().read(true).custom_flags(flags).open(path).ok()?;
    super::socket::path_of(&folder).is_ok_and(|real| real == path).then_some(folder)
}

/// Landlock can only allow, so a path is hidden by allowing every sibling on the way down to it.
fn all_but(path: &Path, hidden: &[PathBuf], allowed: &mut Vec<PathBuf>) {
    if !hidden.iter().any(|secret| secret.starts_with(path)) {
        allowed.push(path.to_owned());
    } else if !hidden.iter().any(|secret| secret == path) {
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        // A link's target has a rule of its own, or is hidden.
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
        {
            all_but(&entry.path(), hidden, allowed);
        }
    }
}

/// Runs between fork and exec, so it makes system calls and nothing else.
pub(super) fn restrict_self(ruleset: RawFd) -> io::Result<()> {
    // SAFETY: none of these calls takes a pointer.
    let failed = unsafe {
        for capability in DROPPED_CAPABILITIES {
            // This fails for an ordinary user, who has none to drop.
            libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0);
        }
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0
            || libc::syscall(libc::SYS_landlock_restrict_self, ruleset, 0) != 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}
