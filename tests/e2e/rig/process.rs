//! A started program whose output a test can wait on.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;

use serde_json::Value;

use super::{PATIENCE, wait_for};

#[derive(Default)]
struct Lines {
    seen: Mutex<(Vec<String>, bool)>,
    changed: Condvar,
}

impl Lines {
    fn collect(stream: impl Read + Send + 'static) -> (Arc<Self>, JoinHandle<()>) {
        let lines = Arc::new(Self::default());
        let filled = lines.clone();
        let reader = std::thread::spawn(move || {
            for line in BufReader::new(stream).split(b'\n').map_while(Result::ok) {
                filled.seen.lock().unwrap().0.push(String::from_utf8_lossy(&line).into_owned());
                filled.changed.notify_all();
            }
            filled.seen.lock().unwrap().1 = true;
            filled.changed.notify_all();
        });
        (lines, reader)
    }

    fn text(&self) -> String {
        self.seen.lock().unwrap().0.join("\n")
    }

    /// Offers each line once, until one gives a result. `None` if the stream or the patience ends.
    fn find<T>(&self, mut look: impl FnMut(&str) -> Option<T>) -> Option<T> {
        let (mut next, mut found) = (0, None);
        let waiting = |(lines, closed): &mut (Vec<String>, bool)| {
            found = lines[next..].iter().find_map(|line| look(line));
            next = lines.len();
            found.is_none() && !*closed
        };
        drop(self.changed.wait_timeout_while(self.seen.lock().unwrap(), PATIENCE, waiting));
        found
    }
}

pub struct Process {
    child: Child,
    stdout: Arc<Lines>,
    stderr: Arc<Lines>,
    readers: Vec<JoinHandle<()>>,
}

#[derive(Debug)]
pub struct Finished {
    /// None if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let (stdout, first) = Lines::collect(child.stdout.take().unwrap());
        let (stderr, second) = Lines::collect(child.stderr.take().unwrap());
        Self { child, stdout, stderr, readers: vec![first, second] }
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn signal(&self, number: i32) {
        signal(self.pid(), number);
    }

    pub fn write_line(&self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    #[track_caller]
    pub fn find_on_stdout<T>(&self, what: &str, look: impl FnMut(&str) -> Option<T>) -> T {
        let Some(found) = self.stdout.find(look) else {
            panic!("never saw {what} in:\n{:.20000}\n{}", self.stdout(), self.stderr());
        };
        found
    }

    /// Waits for a line on standard error that has `text` in it.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        self.wait_for_logs(text, 1)
    }

    /// Waits for the `count`th such line.
    #[track_caller]
    pub fn wait_for_logs(&self, text: &str, mut count: usize) -> String {
        let is_last = |line: &str| {
            count -= usize::from(line.contains(text));
            (count == 0).then(|| line.to_owned())
        };
        let Some(line) = self.stderr.find(is_last) else {
            panic!("never saw {text:?} in:\n{}\n{}", self.stderr(), self.stdout());
        };
        line
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Closes its input, and waits for it and for whatever shares its output to end.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        self.child.stdin.take();
        let status = wait_for("the process end", || self.child.try_wait().unwrap());
        wait_for("its output close", || {
            self.readers.iter().all(JoinHandle::is_finished).then_some(())
        });
        Finished { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    #[expect(clippy::print_stderr, reason = "the test harness shows it for a failing test")]
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- standard error of {}:\n{}", self.pid(), self.stderr());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Finished {
    /// Asserts the exit code, and returns standard output as JSON.
    #[track_caller]
    pub fn json(&self, code: i32) -> Value {
        assert_eq!(self.code, Some(code), "{}\n{}", self.stdout, self.stderr);
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

pub fn signal(pid: i32, number: i32) {
    // SAFETY: `kill` takes no pointer.
    unsafe { libc::kill(pid, number) };
}
