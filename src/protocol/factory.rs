//! The factory's settings, and what a card shows of its run.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// `[factory]` in `conveyor.toml`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Commands that must pass at every phase.
    pub guards: Vec<String>,
    /// Commands that print some state, by the name that a row calls them.
    pub probes: BTreeMap<String, String>,
    /// A slice that touches one of these runs alone.
    pub hot: Vec<String>,
    pub builders: NonZeroUsize,
    pub fixes: u32,
    pub cycles: NonZeroU32,
    pub questions: u32,
    #[serde(with = "spelled")]
    pub heartbeat: Duration,
    #[serde(with = "spelled")]
    pub check_timeout: Duration,
    pub strong: Strong,
}

/// When a slice goes to the stronger model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Strong {
    pub model: Option<String>,
    pub files: usize,
    pub lines: u64,
    pub rows: usize,
    /// A slice that touches one of these has the risk flag.
    pub risky: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            guards: Vec::new(),
            probes: BTreeMap::new(),
            hot: Vec::new(),
            builders: const { NonZeroUsize::new(3).unwrap() },
            fixes: 4,
            cycles: const { NonZeroU32::new(3).unwrap() },
            questions: 5,
            heartbeat: Duration::from_secs(30),
            check_timeout: Duration::from_secs(10 * 60),
            strong: Strong::default(),
        }
    }
}

impl Default for Strong {
    fn default() -> Self {
        Self { model: None, files: 4, lines: 120, rows: 5, risky: Vec::new() }
    }
}

/// On a card that belongs to a factory run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Badge {
    /// What a person must do before the run can go on.
    pub needs_you: Option<String>,
}

/// A duration as people write one.
mod spelled {
    use std::time::Duration;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

    pub fn serialize<S: Serializer>(duration: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&humantime::format_duration(*duration))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        let parsed = humantime::parse_duration(&String::deserialize(from)?).ok();
        let sane = parsed.filter(|duration| !duration.is_zero() && *duration <= LONGEST);
        sane.ok_or_else(|| Error::custom("give a duration such as \"90s\" or \"30m\", up to a day"))
    }
}
