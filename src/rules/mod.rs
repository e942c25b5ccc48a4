//! Every decision, as a pure function or state machine. No I/O and no clock: time is an argument.

pub mod aftercare;
pub mod attention;
pub mod backoff;
pub mod card;
pub mod deferral;
pub mod lifecycle;
pub mod mask;
pub mod mode;
pub mod opening;
pub mod outcome;
pub mod output;
pub mod pack;
pub mod permission;
pub mod queue;
pub mod rights;
pub mod roles;
pub mod subagents;
pub mod text;
pub mod turn;
pub mod withhold;

/// Property tests run from a fixed seed, so a failure repeats.
#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}
