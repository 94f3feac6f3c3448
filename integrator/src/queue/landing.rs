//! Carrying a landing plan out: verify, then land.

use iop_overlay::scope::Access;
use iop_overlay::{ChangeSet, Error, Hash, Operation, Result, Snapshot};

use super::drift;
use super::landing_plan::{CallChecks, LandingPlan, Purpose};
use super::speculation::SpeculativeVerifier;
use super::verify::Verified;
use crate::flow::{dispatch, review};
use crate::history::History;
use crate::land::{self, Outcome};
use crate::ledger::LandingRecord;
use crate::rules;
use crate::spec::Drift;
use crate::task::{Blocker, BlockerKind, TaskEvent, now};
use crate::workspace_lock::WorkspaceLock;

/// How often a candidate is verified again because a read repository moved meanwhile.
const REVERIFICATIONS: u32 = 3;

/// What became of a landing plan.
pub enum Fate {
    Landed,
    Blocked(Blocker),
    /// The queue was paused or stopped, or the task changed, during its verify.
    Undecided,
}

/// Verifies a plan without the workspace lock, then takes the lock again and lands it.
pub fn carry_out(
    mut locked: WorkspaceLock,
    mut plan: LandingPlan,
    history: &History,
    theirs: &[Operation],
    verifier: &mut SpeculativeVerifier,
    call: &CallChecks,
) -> Result<Fate> {
    let (res, key) = (locked.res, plan.task.key.clone());
    locked.require_own_tree()?;
    plan.spec = call.spec_of(&plan.task);
    let verifies = !plan.spec.checks.is_empty() && !plan.operations().is_empty();
    let reads = plan.task.scope().repositories.iter().any(|it| it.access == Access::Read);
    let (mut verified, mut rounds) = (None, 0);
    while plan.blocker.is_none() {
        let must_look = plan.spec.drift == Drift::Any || verifies && (rounds == 0 || reads);
        if !must_look {
            break;
        }
        let present = locked.pin(&plan.task.options)?;
        if rounds == 0 {
            plan.compare_all(history, &present.1);
        }
        let read_now = Some(read_fingerprints(&present.1)?);
        if plan.blocker.is_some() || !verifies || verified == read_now {
            break;
        } else if rounds > REVERIFICATIONS {
            let summary = "a read repository moves during every verify";
            return Ok(Fate::Blocked(Blocker::new(BlockerKind::Drift, summary)));
        }
        (verified, rounds) = (read_now, rounds + 1);
        let before = res.ledger.offer(&key, TaskEvent::VerifyStarted)?;
        drop(locked);
        let result = verifier.verify(&plan, &present, call)?;
        locked = WorkspaceLock::take(res)?;
        let after = rules::refresh_locked(&locked, res.ledger.task(&key)?)?;
        let undisturbed = after == before && !res.ledger.read(|rows| rows.is_paused())?;
        match result {
            Verified::Passed if undisturbed => plan.compare(history, theirs)?,
            Verified::Failed(blocker) if undisturbed => return Ok(Fate::Blocked(blocker)),
            _ => {
                return res.ledger.offer(&key, TaskEvent::VerifyAbandoned).map(|_| Fate::Undecided);
            }
        }
        if !plan.is_undo() {
            plan.blocker = review::voided(res, &plan.task)?.or(plan.blocker);
        }
    }
    let blocker = match plan.blocker.take() {
        None => land(&locked, &plan, history.base.fingerprint())?,
        blocker => blocker,
    };
    if blocker.is_none() {
        dispatch::ready(&locked)?;
    }
    Ok(blocker.map_or(Fate::Landed, Fate::Blocked))
}

fn read_fingerprints(snapshot: &Snapshot) -> Result<Vec<Hash>> {
    let read = snapshot.scope().repositories.iter().filter(|it| it.access == Access::Read);
    read.map(|repository| snapshot.fingerprint_after(&repository.root, &[])).collect()
}

/// Lands a plan that has no blocker. Returns the blocker that the landing itself met.
fn land(locked: &WorkspaceLock, plan: &LandingPlan, base: Hash) -> Result<Option<Blocker>> {
    let (storage, task) = (&locked.res.storage, &plan.task);
    let (roots, mut operations) = (task.scope().roots(), plan.operations().to_vec());
    land::record_private_modes(&roots, &mut operations)?;
    let hash = ChangeSet::name(base, &operations);
    let (path, _span) = (storage.change_set_path(hash), tracing::debug_span!("land").entered());
    // With nothing to merge, what lands is the revision's own file.
    if !path.exists() {
        let dir = storage.state.change_sets();
        ChangeSet::create(&dir, base, operations, &plan.merged)?;
    }
    let record = LandingRecord {
        number: 0,
        nonce: format!("{:016x}", iop_overlay::unique()),
        task: task.key.clone(),
        change_set: hash,
        skipped: Vec::new(),
        undo: plan.is_undo(),
        replaces: if let Purpose::Again(absent) = plan.purpose { absent } else { None },
        heads: plan.heads.iter().map(|(id, head)| (id.clone(), head.commit.clone())).collect(),
        time: now(),
    };
    let tag = serde_json::to_string(&record)?;
    let outcome =
        locked.settle(land::land(&storage.state.landing(), &roots, &path, &tag)?)?.outcome;
    locked.require_reconciled()?;
    match outcome {
        Outcome::Drift(obstacles) | Outcome::Failed(obstacles) => Ok(drift::blocker(obstacles)),
        Outcome::Landed => Ok(None),
        _ => Err(Error::new("the landing was rolled back").hint("run `iop-agent integrate` again")),
    }
}
