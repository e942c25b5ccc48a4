//! `run --queue`, and what it shares with every local run.

mod claims;
