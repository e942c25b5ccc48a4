//! Reads the process table from `/proc`.

use std::fs;

use crate::protocol::api::ProcessId;
use crate::protocol::vars;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Row {
    pub pid: i32,
    pub parent: i32,
    pub session: i32,
    pub started: u64,
    pub name: String,
}

/// Every live process. Empty where `/proc` is another pid namespace's, whose numbers would mislead.
pub(super) fn scan() -> Vec<Row> {
    let own = std::process::id().to_string();
    if fs::read_link("/proc/self").is_ok_and(|seen| seen.as_os_str() != own.as_str()) {
        return Vec::new();
    }
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| row(entry.file_name().to_str()?.parse().ok()?)).collect()
}

/// The processes whose current folder is in `dir`, each as its name and pid.
pub fn working_in(dir: &std::path::Path) -> Vec<String> {
    let is_inside = |row: &Row| {
        fs::read_link(format!("/proc/{}/cwd", row.pid)).is_ok_and(|at| at.starts_with(dir))
    };
    scan().into_iter().filter(is_inside).map(|row| format!("{} ({})", row.name, row.pid)).collect()
}

fn row(pid: i32) -> Option<Row> {
    parse(pid, &String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?))
}

fn parse(pid: i32, stat: &str) -> Option<Row> {
    // The name may hold spaces and brackets, so it ends at the last one.
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let fields: Vec<_> = rest.split(' ').collect();
    if matches!(*fields.first()?, "Z" | "X") {
        return None;
    }
    Some(Row {
        pid,
        parent: fields.get(1)?.parse().ok()?,
        session: fields.get(3)?.parse().ok()?,
        started: fields.get(19)?.parse().ok()?,
        name: name.to_owned(),
    })
}

pub(super) fn carries_marker(pid: i32, marker: &str) -> bool {
    let wanted = format!("{}={marker}", vars::TREE);
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    environment.split(|byte| *byte == 0).any(|entry| entry.starts_with(wanted.as_bytes()))
}

fn realm() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::read_link("/proc/self/ns/pid").ok()?;
    Some(format!("{} {} {}", super::host_name(), boot.trim(), namespace.display()))
}

pub fn this_process() -> Option<ProcessId> {
    identify(std::process::id() as i32)
}

pub fn identify(pid: i32) -> Option<ProcessId> {
    Some(ProcessId { realm: realm()?, pid, started: row(pid)?.started })
}

/// Completes once a process that is not our child has ended.
pub async fn ended(process: &ProcessId) {
    let open = |pid| rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::NONBLOCK).ok();
    // Checked after opening, so that the descriptor is known to be of this process and no later one.
    let fd = rustix::process::Pid::from_raw(process.pid).and_then(open);
    let Some(fd) = fd.filter(|_| is_alive(process) == Some(true)) else { return };
    // SAFETY: `fd` is owned and is never replaced.
    if let Ok(fd) = unsafe { tokio::io::unix::AsyncFd::register(fd) } {
        let _ = fd.readable().await;
    }
}

/// `None` for a process on another machine or in another container, which can't be seen from here.
pub fn is_alive(process: &ProcessId) -> Option<bool> {
    let here = realm()?;
    if process.realm == here {
        return Some(row(process.pid).is_some_and(|row| row.started == process.started));
    }
    let (mut theirs, mut ours) = (process.realm.split(' '), here.split(' '));
    let rebooted = theirs.next() == ours.next() && theirs.next() != ours.next();
    rebooted.then_some(false)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::rules::seeded())]

        #[test]
        fn no_name_shifts_the_fields(name in "[a-z() S0-9]{0,15}", noise in ".{0,80}") {
            let stat = format!("9 ({name}) S 4 5 6 {}77 0", "0 ".repeat(15));
            let row = super::parse(9, &stat).unwrap();
            prop_assert_eq!((row.name, row.parent, row.session, row.started), (name, 4, 6, 77));
            prop_assert!(super::parse(9, &noise).is_none());
        }
    }
}
