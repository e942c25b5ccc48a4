//! Tests through the real binary. Those marked `ignore` need real programs: `tests/real/run`.

mod claude;
mod pod;
mod rig;
mod run;
