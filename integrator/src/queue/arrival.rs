//! Writing the verified work of one or more tasks into the workspace, under one journal.

use iop_overlay::{ChangeSet, Error, Hash, Operation, Result};

use super::candidate::CandidateBase;
use super::drift::{self, Heads};
use super::landing_plan::Purpose;
use super::verify::PassedCandidate;
use crate::cache;
use crate::flow::dispatch;
use crate::history::MergedChanges;
use crate::land::{self, Outcome};
use crate::ledger::LandingRecord;
use crate::task::{Blocker, Task, now, some_of};
use crate::workspace_lock::WorkspaceLock;

/// One task's part of a landing.
pub struct Arrival<'a> {
    pub task: &'a Task,
    /// From the workspace, as the earlier parts leave it.
    pub merged: &'a MergedChanges,
    /// The fingerprint of the task's snapshot.
    pub base: Hash,
    pub heads: &'a Heads,
    pub purpose: Purpose,
}

/// Lands all parts or none, advances the verify cache, and dispatches what waited for them.
/// Returns the blocker that the landing itself met.
pub fn land(
    locked: &WorkspaceLock,
    parts: &[Arrival],
    verified: Option<(CandidateBase, PassedCandidate)>,
) -> Result<Option<Blocker>> {
    let (res, _span) = (locked.res, tracing::debug_span!("land").entered());
    let (storage, roots) = (&res.storage, parts[0].task.scope().roots());
    let store = |base: Hash, merged: &MergedChanges| -> Result<Hash> {
        let mut operations = merged.operations.clone();
        land::record_private_modes(&roots, &mut operations)?;
        let hash = ChangeSet::name(base, &operations);
        // With nothing to merge, what lands is the revision's own file.
        if !storage.change_set_path(hash).exists() {
            ChangeSet::create(&storage.state.change_sets(), base, operations, merged)?;
        }
        Ok(hash)
    };
    let records = parts.iter().map(|part| Ok(part.record(store(part.base, part.merged)?)));
    let records: Vec<_> = records.collect::<Result<_>>()?;
    let whole = match &records[..] {
        [only] => only.change_set,
        _ => {
            let mut whole = MergedChanges::default();
            parts.iter().for_each(|part| whole.then(part.merged));
            store(parts[0].base, &whole)?
        }
    };
    let (landing, scope) = (storage.change_set(whole)?, parts[0].task.scope());
    let exposed =
        iop_overlay::pin::withhold_exposed(&storage.state, scope, &landing.operations, &landing)?;
    let (path, tag) = (storage.change_set_path(whole), LandingRecord::tag(&records)?);
    let outcome =
        locked.settle(land::land(&storage.state.landing(), &roots, &path, &tag)?)?.outcome;
    locked.require_reconciled()?;
    match outcome {
        Outcome::Landed if exposed.is_empty() => {}
        Outcome::Landed => {
            let paths = Vec::from_iter(exposed.iter().map(|it| iop_overlay::path::printable(it)));
            res.observer.notice(format!(
                "git no longer ignores {}: take care with `git add`; until then, no task's work includes them",
                crate::task::some_of(&paths)
            ));
        }
        Outcome::Drift(obstacles) | Outcome::Failed(obstacles) => {
            return Ok(drift::blocker(obstacles));
        }
        _ => {
            return Err(
                Error::new("the landing was rolled back").hint("run `iop-agent integrate` again")
            );
        }
    }
    if let Some((base, PassedCandidate::Files(sealed))) = verified
        && parts[0].purpose != Purpose::Undo
    {
        base.cache.advance(&res.ledger, sealed.as_ref().map(|it| it.files.clone()))?;
    }
    for Arrival { task, merged, .. } in parts {
        let paths = merged.operations.iter().map(|it: &Operation| &it.at);
        let inputs = cache::setup_inputs_among(&task.spec, task.scope(), paths)?;
        if let Some(setup) = task.spec.setup.as_ref().filter(|_| !inputs.is_empty()) {
            let (key, inputs, setup) = (&task.key, some_of(&inputs), setup.trim());
            res.observer.notice(format!("{key} changed {inputs}: run your setup, `{setup}`"));
        }
    }
    dispatch::ready(locked).map(|_| None)
}

impl Arrival<'_> {
    fn record(&self, change_set: Hash) -> LandingRecord {
        LandingRecord {
            number: 0,
            nonce: format!("{:016x}", iop_overlay::unique()),
            task: self.task.key.clone(),
            change_set,
            skipped: Vec::new(),
            undo: self.purpose == Purpose::Undo,
            replaces: if let Purpose::Again(absent) = self.purpose { absent } else { None },
            heads: self.heads.iter().map(|(id, head)| (id.clone(), head.commit.clone())).collect(),
            time: now(),
        }
    }
}
