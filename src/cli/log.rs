//! The log on standard error, with known tokens masked.

use std::cell::RefCell;
use std::io::{self, Write};
use std::rc::Rc;

use super::settings::Settings;
use crate::rules::mask::Secrets;
use crate::rules::text;

thread_local!(static SECRETS: Rc<RefCell<Secrets>> = Rc::default());

/// Sessions share a stream, so every line has `fields`. Returns the secrets that are masked.
pub fn start(settings: &Settings, fields: &[(&str, &str)]) -> Rc<RefCell<Secrets>> {
    let json = settings.json_log;
    let field = |(name, value): &(&str, &str)| match json {
        true => format!(",\"{name}\":{}", serde_json::Value::from(*value)),
        false => format!(" {name}={value}"),
    };
    let ending = fields.iter().map(field).collect::<String>() + if json { "}" } else { "" };
    let writer = move || Masked { json, ending: ending.clone() };
    let builder = tracing_subscriber::fmt()
        .with_max_level(settings.log)
        .with_target(false)
        .with_writer(writer);
    let _ = if json { builder.json().flatten_event(true).try_init() } else { builder.try_init() };
    SECRETS.with(|secrets| secrets.replace(settings.secrets()));
    SECRETS.with(Rc::clone)
}

struct Masked {
    json: bool,
    ending: String,
}

impl Write for Masked {
    /// The subscriber hands over one whole event at a time.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = SECRETS.with(|secrets| secrets.borrow().mask(&String::from_utf8_lossy(event)));
        let line = line.trim_end();
        let open = line.strip_suffix('}').filter(|_| self.json).unwrap_or(line);
        let line = text::printable(&format!("{open}{}\n", self.ending));
        // A log that no one reads any more must not stop the work.
        let _ = io::stderr().write_all(line.as_bytes());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
