//! What keeps a pod alive after its timer has fired.

#[derive(Clone, Debug, PartialEq)]
pub enum Hold {
    Child {
        kind: &'static str,
        id: String,
    },
    /// The board has not yet had its time to accept the first connection.
    Connecting,
    /// The last snapshot failed, so leaving would lose work.
    UnsavedWork,
    /// The board is away, and has not had everything.
    UnsentEvents,
    /// `run` ends its own pod, once it has its outcome.
    Run,
    /// The pack's children are being built in pods of their own.
    FanOut,
    /// The gates are running on the result of a merge.
    Checks,
    /// A command's turn has ended and processes of its own still run.
    BackgroundJob,
}

/// The first live child, in the order of the sources. A probe that failed holds nothing, or a
/// broken probe would keep the pod for ever.
pub fn first_live_child<E>(
    probes: impl IntoIterator<Item = (&'static str, Result<Vec<String>, E>)>,
) -> Option<Hold> {
    probes
        .into_iter()
        .find_map(|(kind, ids)| ids.ok()?.into_iter().next().map(|id| Hold::Child { kind, id }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_probe_neither_holds_nor_hides_another_child() {
        assert_eq!(first_live_child::<()>([]), None);
        assert_eq!(first_live_child([("builder", Err(())), ("tui", Ok(vec![]))]), None);
        assert_eq!(
            first_live_child([("builder", Err(())), ("tui", Ok(vec!["t1".to_owned()]))]),
            Some(Hold::Child { kind: "tui", id: "t1".to_owned() })
        );
    }
}
