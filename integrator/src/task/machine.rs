//! The state machine. [`Task::apply`] is the only thing that changes a task.

use std::ops::Deref;

use iop_overlay::{Error, Fault, Result};
use serde::{Deserialize, Serialize};

use super::blocker::{Blocker, BlockerKind};
use super::event::{Moment, NewTask, TaskEvent, TimelineEntry};
use super::facts::{TaskFacts, TaskState};
use super::transition::{READY_TO_RUN, Transition};

/// A task's facts, which can be read and never set.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Task(TaskFacts);

impl Deref for Task {
    type Target = TaskFacts;

    fn deref(&self) -> &TaskFacts {
        &self.0
    }
}

impl Task {
    /// The task that a first event makes.
    pub fn begin(event: &TaskEvent, moment: Moment) -> Result<Self> {
        let NewTask { key, number, run, spec, overrides, predecessors, options, try_of } =
            match event {
                TaskEvent::Added(new) => (**new).clone(),
                TaskEvent::Migrated(facts) => return Ok(Self((**facts).clone())),
                _ => return Err(Error::new(format!("a task cannot begin with: {event}"))),
            };
        Ok(Self(TaskFacts {
            key,
            number,
            run,
            spec,
            overrides,
            predecessors,
            options,
            state: TaskState::Waiting,
            since: moment.time,
            ordinal: None,
            dispatched: None,
            backing: None,
            set_up: Vec::new(),
            failures: 0,
            resolutions: 0,
            synced: None,
            feedback: None,
            revisions: Vec::new(),
            inherited: None,
            approval: None,
            waived: None,
            agent: Default::default(),
            settlement: None,
            drift_merges: 0,
            stopped_in: None,
            stacked: None,
            tries: Vec::new(),
            picked: None,
            try_of,
            checkpoints: Vec::new(),
            start: None,
            kept: None,
        }))
    }

    /// The task that a whole timeline makes.
    pub fn replay(timeline: &[TimelineEntry]) -> Result<Self> {
        let (first, rest) = timeline.split_first().ok_or(Error::new("the timeline is empty"))?;
        let task = Self::begin(&first.event, first.moment)?;
        rest.iter().try_fold(task, |task, entry| task.apply(&entry.event, entry.moment))
    }

    /// The task after an event, or the refusal of an event that cannot happen to it now. Pure.
    pub fn apply(&self, event: &TaskEvent, moment: Moment) -> Result<Self> {
        self.permits(event)?;
        let mut transition = Transition { task: self.0.clone(), moment };
        transition.take(event.clone());
        transition.task.ordinal.take_if(|_| self.overrides.from.is_some());
        Ok(Self(transition.task))
    }

    /// Refuses as [`Self::apply`] would, for a step that must know before it does its work.
    pub fn permits(&self, event: &TaskEvent) -> Result<()> {
        use TaskEvent as E;
        use TaskState as S;
        let (task, state) = (&self.0, &self.0.state);
        let has_revision = task.revision().is_some();
        let has_work = has_revision || task.dispatched.is_some();
        let in_review = *state == S::Reviewing
            || has_revision && task.blocker().is_some_and(|it| it.kind == BlockerKind::Review);
        let is_tried = task.is_tried();
        let (permitted, why) = match event {
            E::Added(_) | E::Migrated(_) => (false, "exists already"),
            E::Landed { .. } | E::Synced { .. } if task.overrides.from.is_some() => {
                (false, "started from another revision, and ends as a branch")
            }
            E::Branched(_) => {
                (task.overrides.from.is_some() && !task.is_finished(), "does not end as a branch")
            }
            E::Amended { .. } | E::Repinned(_) | E::Joined { .. } => (true, ""),
            E::ViewMade { .. } | E::SetupPassed { .. } => (has_work, "has no view"),
            E::Dispatched { .. } | E::Imported { .. } => {
                (*state == S::Waiting && !has_work, "has begun already")
            }
            E::HeldBack => {
                (task.is_queued() || matches!(state, S::Waiting | S::Trying), "is not queued")
            }
            E::Stopped => {
                (task.is_automatic() || task.is_queued() || *state == S::Trying, "is not at work")
            }
            E::Reserved => (*state == S::Waiting && task.below().is_some(), "is not stacked"),
            E::Stacked { .. } | E::BelowLanded => (task.below().is_some(), "is not stacked"),
            E::Tried { .. } => {
                (*state == READY_TO_RUN && task.tries.is_empty(), "has begun already")
            }
            E::TryPassed => (matches!(state, S::Contending { .. }), "is no finished try"),
            E::PickAwaited => (*state == S::Trying, "has no tries at work"),
            E::Picked { .. } => (is_tried, "has no tries to pick from"),
            E::Submitted | E::Synced { .. } | E::Rewound { .. } | E::Told(_) if is_tried => {
                (false, "is done by its tries")
            }
            E::Released => (*state == S::Waiting && has_revision, "is not held back"),
            E::Started { .. } | E::Opened => (matches!(state, S::Running { .. }), "is not to run"),
            E::Conversed { .. } => (true, ""),
            E::Told(_) if !has_work || matches!(state, S::Discarded { .. }) => {
                (false, "has no view")
            }
            E::Told(_) => {
                let has_resolver = task.synced.is_some() && task.spec.resolve.is_some();
                (
                    has_resolver || task.spec.prompt.is_some() && task.spec.run.is_some(),
                    "has no agent",
                )
            }
            E::WorkDone { .. } => (task.has_started(), "is not at work"),
            E::Failed(_) => (task.is_automatic() || *state == S::Reviewing, "is not at work"),
            E::Blocked(_) => (!task.is_finished(), "has finished"),
            E::Submitted | E::Synced { .. } => {
                (has_work && !matches!(state, S::Discarded { .. }), "has no view")
            }
            E::Frozen { .. } => (matches!(state, S::Checking { .. }), "is not being checked"),
            E::Approved(approval) => {
                let is_last =
                    task.revision().is_some_and(|it| it.change_set == approval.change_set);
                (in_review && is_last, "is not up for review")
            }
            E::Rejected(_) => (in_review || task.is_queued(), "is not up for review"),
            E::Deferred => {
                let holds = !task.is_finished() && !matches!(state, S::Waiting | S::Blocked(_));
                (holds, "holds nobody")
            }
            E::Retried { .. } => (task.blocker().is_some(), "is not blocked"),
            E::VerifyStarted | E::TurnedAway(_) => (task.is_queued(), "is not queued"),
            E::DriftTakenIn { .. } if *state == (S::Contending { passed: false }) => (true, ""),
            E::DriftTakenIn { .. } | E::Settled(_) => (task.is_queued(), "is not queued"),
            E::VerifyAbandoned => (*state == S::Verifying, "is not being verified"),
            // A finished task lands again after an undo, or after the user took its work out.
            E::Landed { .. } => {
                (has_revision && (task.is_queued() || task.is_finished()), "is not queued")
            }
            E::Undone { .. } => (task.is_finished(), "has not landed"),
            E::NewerEdits(_) | E::WrittenOff => (task.has_landed(), "has not landed"),
            E::Checkpointed(it) if task.checkpoint(&it.name).is_some() => {
                return Err(Error::of(
                    Fault::Refused,
                    format!("{} has a checkpoint {} already", task.id(), it.name),
                )
                .hint("choose another name"));
            }
            E::Checkpointed(_) => (has_work, "has no view"),
            E::Rewound { to, .. } => {
                (!task.is_finished() && task.checkpoint(to).is_some(), "cannot be rewound")
            }
            E::Forked { .. } => {
                (task.backing.is_none() && !task.is_finished(), "has begun already")
            }
            E::Kept { .. } | E::CheckpointsDropped => (task.is_finished(), "has not finished"),
            E::Shed { from, .. } => {
                (task.is_finished() && task.start == Some(*from), "keeps another checkpoint now")
            }
            E::Discarded => (true, ""),
        };
        if permitted { Ok(()) } else { Err(self.refusal(why)) }
    }

    /// `why` follows the id, as in "is not blocked".
    pub fn refusal(&self, why: &str) -> Error {
        Error::of(Fault::Refused, format!("{} {why}: it is {}", self.id(), self.stage()))
            .hint("`iop-agent next` says what it needs")
    }

    /// Whether a retry merges its revision again, as opposed to running a role again.
    pub fn was_turned_away(&self) -> bool {
        use BlockerKind::{Conflict, Drift, Land, Verify};
        let by_queue = |it: &Blocker| matches!(it.kind, Conflict | Verify | Drift | Land);
        self.overrides.from.is_none()
            && self.synced.is_none()
            && self.revision().is_some()
            && self.blocker().is_some_and(by_queue)
    }
}
