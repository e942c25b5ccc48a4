//! The log on standard error, with known tokens masked.

use std::cell::RefCell;
use std::io::{self, Write};
use std::rc::Rc;

use crate::rules::mask::Secrets;
use crate::rules::text;

thread_local!(static SECRETS: Rc<RefCell<Secrets>> = Rc::default());

/// A pod's sessions share one stream, so each line ends with `suffix`. Returns the masked secrets.
pub fn start(level: tracing::Level, suffix: String) -> Rc<RefCell<Secrets>> {
    let writer = move || Masked(suffix.clone());
    let _ = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_writer(writer)
        .try_init();
    SECRETS.with(Rc::clone)
}

struct Masked(String);

impl Write for Masked {
    /// The subscriber hands over one whole event at a time.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = SECRETS.with(|secrets| secrets.borrow().mask(&String::from_utf8_lossy(event)));
        let line = format!("{}{}\n", text::printable(line.trim_end()), self.0);
        // A log that no one reads any more must not stop the work.
        let _ = io::stderr().write_all(line.as_bytes());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
