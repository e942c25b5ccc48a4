//! The TCP ports on which this process's descendants listen.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap};
use std::fs;

use super::reaper;
use super::table::{self, Row};

const LISTEN: &str = "0A";

/// One that nothing listens on at this moment.
pub fn free_port() -> std::io::Result<u16> {
    Ok(std::net::TcpListener::bind(("127.0.0.1", 0))?.local_addr()?.port())
}

/// Each port, with the name of a process that holds it. Those of our own daemons, and of the
/// agents that they run on their terminals, are left out.
pub fn listening_ports() -> BTreeMap<u16, String> {
    let mut ports = BTreeMap::new();
    if !reaper::reap() {
        return ports;
    }
    // The kernel walks its whole table of connections for this, which takes milliseconds.
    let listeners = LazyCell::new(listeners);
    for row in descendants() {
        let open = fs::read_dir(format!("/proc/{}/fd", row.pid)).into_iter().flatten().flatten();
        let targets = open.filter_map(|fd| fs::read_link(fd.path()).ok());
        let sockets: Vec<_> = targets
            .filter_map(|target| target.into_os_string().into_string().ok())
            .filter(|target| target.starts_with("socket:"))
            .collect();
        if sockets.is_empty() || is_daemon(row.pid) || is_agent(&row) {
            continue;
        }
        for port in sockets.iter().filter_map(|socket| listeners.get(socket)) {
            ports.entry(*port).or_insert_with(|| row.name.clone());
        }
    }
    ports
}

fn listeners() -> HashMap<String, u16> {
    let read = |table| fs::read_to_string(format!("/proc/self/net/{table}")).unwrap_or_default();
    ["tcp", "tcp6"].map(read).iter().flat_map(|table| table.lines()).filter_map(listener).collect()
}

/// A listening socket, by the name that a link under `fd` gives it, and its port.
fn listener(line: &str) -> Option<(String, u16)> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let port = u16::from_str_radix(fields.get(1)?.rsplit_once(':')?.1, 16).ok()?;
    (*fields.get(3)? == LISTEN).then_some((format!("socket:[{}]", fields.get(9)?), port))
}

fn descendants() -> Vec<Row> {
    let (mut rest, mut found) = (table::scan(), Vec::new());
    let mut parents = vec![std::process::id() as i32];
    while let Some(parent) = parents.pop() {
        for child in rest.extract_if(.., |row| row.parent == parent) {
            parents.push(child.pid);
            found.push(child);
        }
    }
    found
}

fn is_daemon(pid: i32) -> bool {
    let program = |pid: u32| fs::read_link(format!("/proc/{pid}/exe")).ok();
    let own = std::process::id();
    pid as u32 == own || program(pid as u32) == program(own)
}

/// A server that has detached itself leads a session under a daemon too, but has no terminal.
fn is_agent(row: &Row) -> bool {
    let has_terminal = || {
        let stat = fs::read_to_string(format!("/proc/{}/stat", row.pid)).ok()?;
        Some(stat.rsplit_once(") ")?.1.split(' ').nth(4)? != "0")
    };
    row.session == row.pid && is_daemon(row.parent) && has_terminal() == Some(true)
}
