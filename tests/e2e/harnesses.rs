//! One suite of behaviour for every harness, and then what only one of them does.

mod acp;
mod ask;
mod bench;
mod conformance;
mod headless;
