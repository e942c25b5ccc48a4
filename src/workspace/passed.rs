//! What the gates last passed, and what they and `setup` wrote, which is not the agent's work.

use std::collections::{BTreeMap, HashSet};
use std::fs;

use serde::{Deserialize, Serialize};

use super::changes::Changes;
use super::{Workspace, tamper};
use crate::disk;
use crate::git::Change;
use crate::protocol::Failure;

pub(super) const BYPRODUCT: &str = "written by setup or a gate";
const FILE: &str = "passed.json";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Passed {
    card: String,
    gates: Vec<String>,
    tree: Option<String>,
    /// That tree as the gates left it, if they edited tracked files.
    edited: Option<String>,
    /// The new files that `setup` or a gate wrote, each with its fingerprint.
    byproducts: BTreeMap<String, String>,
}

impl Workspace {
    fn passed(&self) -> Passed {
        let stored = disk::load_json::<Passed>(&self.checkout.state.join(FILE)).ok().flatten();
        stored.filter(|passed| passed.card == self.pin.card).unwrap_or_default()
    }

    pub(super) fn has_passed(&self, tree: &str) -> bool {
        let passed = self.passed();
        passed.tree.as_deref() == Some(tree) && passed.gates == self.pin.project.gates
    }

    /// Call it as soon as the gates have ended, with the tree that they passed, if they did.
    pub(super) async fn remember_gates(&self, green: Option<&str>) -> Result<(), Failure> {
        let mut passed = Passed {
            card: self.pin.card.clone(),
            gates: self.pin.project.gates.clone(),
            tree: green.map(str::to_owned),
            ..Passed::default()
        };
        if !passed.gates.is_empty() {
            let mut changes = self.changes().await?;
            for new in changes.kept.extract_if(.., |change| change.is_untracked()) {
                passed.byproducts.extend(self.fingerprint(&new).map(|mark| (new.name(), mark)));
            }
            if green.is_some() && !changes.kept.is_empty() {
                passed.edited = Some(self.tree_of(&changes).await?);
            }
        }
        Ok(disk::save_json(&self.checkout.state.join(FILE), &passed)?)
    }

    /// Call it as soon as `setup` has ended, with the changes from before it began.
    pub(super) async fn remember_setup(&self, before: &Changes) -> Result<(), Failure> {
        let known: HashSet<_> = before.kept.iter().map(|change| &change.path).collect();
        let mut passed = Passed { card: self.pin.card.clone(), ..self.passed() };
        let after = self.changes().await?.kept;
        for new in after.iter().filter(|new| new.is_untracked() && !known.contains(&new.path)) {
            passed.byproducts.extend(self.fingerprint(new).map(|mark| (new.name(), mark)));
        }
        Ok(disk::save_json(&self.checkout.state.join(FILE), &passed)?)
    }

    pub(super) async fn agents_changes(&self) -> Result<Changes, Failure> {
        let mut changes = self.changes().await?;
        self.withhold_byproducts(&mut changes);
        Ok(changes)
    }

    /// A byproduct becomes the agent's own once it edits or stages it.
    pub(super) fn withhold_byproducts(&self, changes: &mut Changes) {
        let byproducts = self.passed().byproducts;
        let is_byproduct = |change: &mut Change| {
            let mark = byproducts.get(&change.name()).filter(|_| change.is_untracked());
            mark.is_some() && mark == self.fingerprint(change).as_ref()
        };
        let found = changes.kept.extract_if(.., is_byproduct);
        changes.withheld.extend(found.map(|change| (change, BYPRODUCT)));
    }

    /// Whether `changes` hold anything but what the gates edited in a tree that passed.
    pub(super) async fn has_loose_work(&self, changes: &Changes) -> Result<bool, Failure> {
        if changes.kept.is_empty() {
            return Ok(false);
        }
        let Passed { tree: passed, edited: Some(edited), .. } = self.passed() else {
            return Ok(true);
        };
        let [tree] = self.git.resolve(["HEAD^{tree}"]).await?;
        Ok(tree != passed || self.tree_of(changes).await? != edited)
    }

    fn fingerprint(&self, change: &Change) -> Option<String> {
        let path = self.root().join(&change.path);
        Some(tamper::mark(&path, &fs::symlink_metadata(&path).ok()?))
    }
}
