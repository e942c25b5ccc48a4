//! The person at the terminal, if there is one.

use std::io::{IsTerminal, Write, stderr, stdin};

use tokio::sync::oneshot;

pub fn is_present() -> bool {
    stdin().is_terminal() && stderr().is_terminal()
}

pub fn agrees(question: &str) -> bool {
    is_present() && {
        let _ = write!(stderr(), "{question} [y/N] ");
        read_line().is_some_and(|answer| matches!(&*answer.to_lowercase(), "y" | "yes"))
    }
}

/// The next line that is not blank. `None` at the end of input.
pub fn next_message() -> oneshot::Receiver<Option<String>> {
    let (sender, receiver) = oneshot::channel();
    std::thread::spawn(move || {
        sender.send(std::iter::from_fn(read_line).find(|line| !line.is_empty()))
    });
    receiver
}

fn read_line() -> Option<String> {
    let mut line = String::new();
    (stdin().read_line(&mut line).ok()? > 0).then(|| line.trim().to_owned())
}
