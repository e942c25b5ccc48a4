//! The answer to an agent that asks before it acts. No one is at its terminal to give one.

/// What the agent says that it is about to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    /// The daemon judges these itself, when they are called.
    OurTool,
    Read,
    /// A command or another server's tool, which may or may not write.
    Unknown,
    /// Changes files, or the agent's own rules for asking.
    Write,
}

/// A role that doesn't write may do what might write only where the kernel holds it.
pub fn allows(act: Act, writes: bool, confined: bool) -> bool {
    match act {
        Act::OurTool | Act::Read => true,
        Act::Unknown => writes || confined,
        Act::Write => writes,
    }
}
