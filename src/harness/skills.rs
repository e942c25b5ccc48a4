//! The skills under `skills/`, embedded so that the binary is all there is to install.

/// Each skill's name and text.
pub const SKILLS: &[(&str, &str)] = &[
    ("conveyor-build", include_str!("../../skills/conveyor-build/SKILL.md")),
    ("conveyor-plan", include_str!("../../skills/conveyor-plan/SKILL.md")),
];
