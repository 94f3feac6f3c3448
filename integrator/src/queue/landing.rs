//! Carrying a landing plan out: verify, then land.

use iop_overlay::scope::Access;
use iop_overlay::{Hash, Operation, Result, Snapshot};

use super::arrival::{self, Arrival};
use super::candidate::CandidateBase;
use super::landing_plan::{CallChecks, LandingPlan, Purpose};
use super::speculation::SpeculativeVerifier;
use super::verify::Verified;
use crate::cache::VerifyCache;
use crate::flow::review;
use crate::history::History;
use crate::rules;
use crate::spec::Drift;
use crate::task::{Blocker, BlockerKind, TaskEvent};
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
    let (mut verified, mut passed, mut rounds) = (None, None, 0);
    if plan.is_undo() && plan.blocker.is_none() {
        // It holds what was built and installed for the work that is taken back.
        VerifyCache::reset(&res.ledger)?;
    }
    while plan.blocker.is_none() {
        let must_look = plan.spec.drift == Drift::Any || verifies && (rounds == 0 || reads);
        if !must_look {
            break;
        }
        let present = locked.pin_only(&plan.task.options, None)?;
        plan.compare_all(history, &present.1);
        let read_now = Some(read_fingerprints(&present.1)?);
        if plan.blocker.is_some() || !verifies || verified == read_now {
            locked.collect_if_due();
            break;
        } else if rounds > REVERIFICATIONS {
            let summary = "a read repository moves during every verify";
            return Ok(Fate::Blocked(Blocker::new(BlockerKind::Drift, summary)));
        }
        (verified, rounds) = (read_now, rounds + 1);
        let base = CandidateBase::new(res, &plan.spec, present)?;
        let before = res.ledger.offer(&key, TaskEvent::VerifyStarted)?;
        drop(locked);
        let result = verifier.verify(&plan, &base, call)?;
        locked = WorkspaceLock::take(res)?;
        let after = rules::refresh_locked(&locked, res.ledger.task(&key)?)?;
        let undisturbed = after == before && !res.ledger.read(|rows| rows.is_paused())?;
        match result {
            Verified::Passed(left) if undisturbed => {
                passed = Some((base, left));
                plan.compare(history, theirs)?;
            }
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
        None if plan.purpose == Purpose::Trial => None,
        None => {
            let LandingPlan { ref task, ref merged, ref heads, purpose, .. } = plan;
            let part = Arrival { task, merged, base: history.base.fingerprint(), heads, purpose };
            arrival::land(&locked, &[part], passed)?
        }
        blocker => blocker,
    };
    Ok(blocker.map_or(Fate::Landed, Fate::Blocked))
}

pub(super) fn read_fingerprints(snapshot: &Snapshot) -> Result<Vec<Hash>> {
    let read = snapshot.scope().repositories.iter().filter(|it| it.access == Access::Read);
    read.map(|repository| snapshot.fingerprint_after(&repository.root, &[])).collect()
}
