//! Tests through the real binary. Those marked `ignore` need real programs: `tests/real/run`.

mod board;
mod children;
mod claude;
mod claude_life;
mod confinement;
mod credentials;
mod fault_run;
mod forges;
mod launcher;
mod layers;
mod link;
mod lost_work;
mod page;
mod pod;
mod processes;
mod publishing;
mod queue;
mod repositories;
mod review;
mod rig;
mod run;
mod services;
mod steering;
mod terminal;
mod tools;
mod viewers;
