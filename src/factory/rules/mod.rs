//! The factory's decisions. Like `rules`, nothing here does I/O or reads a clock.

pub mod briefs;
pub mod machine;
pub mod oracle;
mod paths;
pub mod proof;
pub mod redact;
pub mod report;
pub mod run;
mod slicing;
pub mod transcript;
pub mod yardstick;
