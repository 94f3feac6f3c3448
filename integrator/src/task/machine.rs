//! The state machine. [`Task::apply`] is the only thing that changes a task.

use std::ops::Deref;

use iop_overlay::{Error, Fault, Hash, Result};
use serde::{Deserialize, Serialize};

use super::blocker::{Blocker, BlockerKind};
use super::event::{Moment, NewTask, TaskEvent, TimelineEntry};
use super::facts::{
    InheritedChanges, Pin, Revision, Role, Stacking, TaskCheckpoint, TaskFacts, TaskState,
};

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

/// One permitted event, taking effect.
struct Transition {
    task: TaskFacts,
    moment: Moment,
}

impl Transition {
    fn take(&mut self, event: TaskEvent) {
        let inherit = |change_set| InheritedChanges { change_set, layer: None };
        let task = &mut self.task;
        match event {
            TaskEvent::Added(_) | TaskEvent::Migrated(_) => {}
            TaskEvent::Amended { spec, overrides, predecessors } => {
                // Its agent would go on with what it was asked before.
                if spec.prompt != task.spec.prompt {
                    task.agent.conversations.clear();
                }
                (task.spec, task.overrides, task.predecessors) = (*spec, overrides, predecessors);
                let approved = task.revision().is_some_and(|it| task.is_approved(it.change_set));
                if task.is_queued() && !approved || task.state == TaskState::Reviewing && approved {
                    self.pass_gate(None);
                }
            }
            TaskEvent::Repinned(options) => task.options = *options,
            TaskEvent::Joined { run } => task.run = run,
            TaskEvent::Dispatched { pin, deferred, inherited } => {
                (task.dispatched, task.inherited) = (Some(pin), inherited.map(inherit));
                task.ordinal = task
                    .ordinal
                    .or(Some(self.moment.back))
                    .filter(|_| !deferred && task.try_of.is_none());
                self.start_work();
            }
            TaskEvent::Imported { revision, inherited, blocker } => {
                task.revisions.push(revision);
                // Its worker has had its attempts elsewhere.
                (task.inherited, task.failures) = (inherited.map(inherit), task.spec.attempts);
                blocker.into_iter().for_each(|blocker| self.block(blocker));
            }
            TaskEvent::HeldBack if task.state == TaskState::Trying => task.ordinal = None,
            TaskEvent::HeldBack => self.wait(),
            TaskEvent::Released => {
                self.go_to_back();
                self.pass_gate(None);
            }
            TaskEvent::ViewMade { backing, layer } => {
                task.backing = Some(backing);
                task.set_up.retain(|_| task.start.is_some());
                task.inherited.iter_mut().for_each(|it| _ = it.layer.get_or_insert(layer.clone()));
            }
            TaskEvent::SetupPassed { name } => task.set_up.push(name),
            TaskEvent::Started { .. } => {
                if task.has_started() && task.spec.prompt.is_some() {
                    let cause = "it was interrupted, and its view keeps what it wrote";
                    task.feedback.get_or_insert(cause.into());
                }
                task.state = TaskState::Running { started: true };
            }
            TaskEvent::Opened => self.enter(TaskState::Open),
            TaskEvent::Conversed { role, report } => task.agent.take(report, role == Role::Worker),
            TaskEvent::Told(text) => {
                task.agent.told.push(text);
                self.join_line();
                self.enter(READY_TO_RUN);
            }
            TaskEvent::WorkDone { boot } => {
                task.agent.answered = task.agent.told.len();
                self.enter(TaskState::Checking { boot });
            }
            TaskEvent::Failed(blocker) => self.fail(blocker),
            TaskEvent::Blocked(blocker) => {
                // What keeps a later step from running is no reason to run its worker again.
                let is_mishap = blocker.kind == BlockerKind::Worker && !blocker.superseded;
                let resumes = task.is_automatic() || task.state == TaskState::Trying;
                let state =
                    (is_mishap && resumes && task.is_past_worker()).then(|| task.state.clone());
                self.block(blocker);
                self.task.stopped_in = state;
            }
            TaskEvent::Submitted => {
                // A person has taken over: a failure now is theirs to see.
                task.failures = task.failures.max(task.spec.attempts);
                self.join_line();
                self.enter(TaskState::Checking { boot: None });
            }
            TaskEvent::Frozen { revision, blocker } => {
                self.add_revision(revision);
                self.pass_gate(blocker);
            }
            TaskEvent::Approved(approval) => {
                task.approval = Some(approval);
                task.settlement.iter_mut().for_each(|it| it.awaits_approval = false);
                self.queue();
            }
            TaskEvent::Rejected(blocker) => {
                task.approval = None;
                self.fail(blocker);
            }
            TaskEvent::Synced { conflicts, by_hand } => {
                let mut unsettled = task.synced.take().unwrap_or_default();
                unsettled.retain(|it| !conflicts.contains(it));
                task.synced = Some([unsettled, conflicts].concat());
                (task.approval, task.set_up) = (None, Vec::new());
                task.ordinal.take_if(|_| by_hand);
                self.enter(if by_hand { TaskState::Open } else { READY_TO_RUN });
            }
            TaskEvent::Deferred => {
                let needs_turn = task.is_queued()
                    || matches!(task.state, TaskState::AwaitingResolver | TaskState::Trying);
                task.ordinal = needs_turn.then_some(self.moment.back);
            }
            TaskEvent::Stopped => {
                let state = if task.is_queued() { TaskState::Queued } else { task.state.clone() };
                let blocker = Blocker::new(BlockerKind::Worker, "stopped by you");
                self.enter(TaskState::Blocked(Blocker { retry: true, ..blocker }));
                self.task.stopped_in = Some(state);
            }
            TaskEvent::Reserved => self.go_to_back(),
            TaskEvent::Stacked { on, inherited } => {
                if on.is_none() {
                    // A task below that has landed stays its predecessor.
                    task.predecessors.pop_if(|_| task.stacked.is_none_or(|it| !it.landed));
                    task.spec.on = None;
                }
                task.stacked = on.map(|change_set| Stacking { change_set, landed: false });
                task.inherited = inherited;
            }
            TaskEvent::BelowLanded => {
                task.stacked.iter_mut().for_each(|it| it.landed = true);
                if task.state == TaskState::Trying {
                    self.join_line();
                }
            }
            TaskEvent::Tried { tries } => {
                task.tries = tries;
                self.join_line();
                self.enter(TaskState::Trying);
            }
            TaskEvent::TryPassed => self.enter(TaskState::Contending { passed: true }),
            TaskEvent::PickAwaited => {
                task.ordinal = None;
                self.enter(TaskState::Picking);
            }
            TaskEvent::Picked { number, revision, approval, agent, blocker } => {
                (task.agent, task.spec.run) = (*agent, task.spec.performer_of_try(number));
                (task.picked, task.approval) = (Some(number), approval);
                task.revisions.extend(revision);
                self.join_line();
                match blocker {
                    Some(blocker) => self.turn_away(blocker),
                    None => self.pass_gate(None),
                }
            }
            TaskEvent::Retried { seen } => self.retry(seen),
            TaskEvent::DriftTakenIn { seen } => {
                task.revisions.last_mut().into_iter().for_each(|revision| revision.seen = seen);
                task.drift_merges += 1;
                if task.is_queued() {
                    self.enter(TaskState::Queued);
                }
            }
            TaskEvent::Settled(settlement) => {
                task.settlement = settlement;
                if task.settlement.as_ref().is_some_and(|it| it.awaits_approval) {
                    task.approval = None;
                    self.enter(TaskState::Reviewing);
                }
            }
            TaskEvent::VerifyStarted => self.enter(TaskState::Verifying),
            TaskEvent::VerifyAbandoned => self.enter(TaskState::Queued),
            TaskEvent::TurnedAway(blocker) => self.turn_away(blocker),
            TaskEvent::Landed { inherited } => {
                task.inherited = inherited;
                self.enter(TaskState::Landed { newer_edits: false, undone: false });
            }
            TaskEvent::Undone { earlier_remains } => {
                task.inherited = None;
                self.enter(match earlier_remains {
                    true => TaskState::Landed { newer_edits: false, undone: true },
                    false => TaskState::Discarded { undone: true },
                });
            }
            TaskEvent::NewerEdits(newer_edits) => self.set_newer_edits(newer_edits),
            TaskEvent::Checkpointed(checkpoint) => task.checkpoints.push(*checkpoint),
            TaskEvent::Rewound { to, restart } => self.rewind(&to, restart),
            TaskEvent::Forked { checkpoint, .. } => {
                self.restore(&checkpoint);
                (self.task.start, self.task.checkpoints) = (Some(checkpoint.id), vec![*checkpoint]);
            }
            TaskEvent::Kept { checkpoint, sheddable } => {
                (task.start, task.kept) = (Some(checkpoint.id), Some(sheddable));
                task.checkpoints = vec![*checkpoint];
            }
            TaskEvent::Shed { from, to, sheddable } => {
                (task.start, task.kept) = (Some(to), Some(sheddable));
                for checkpoint in
                    task.checkpoints.iter_mut().filter(|it| it.id == from && from != to)
                {
                    // What a setup installed may be what went.
                    (checkpoint.id, checkpoint.set_up, task.set_up) = (to, Vec::new(), Vec::new());
                }
            }
            TaskEvent::CheckpointsDropped => {
                (task.checkpoints, task.start, task.kept) = Default::default();
            }
            TaskEvent::Branched(name) => self.enter(TaskState::Branched(name)),
            TaskEvent::Discarded if task.is_finished() => self.set_newer_edits(false),
            TaskEvent::Discarded | TaskEvent::WrittenOff => {
                self.enter(TaskState::Discarded { undone: false });
            }
        }
    }

    fn enter(&mut self, state: TaskState) {
        use TaskState::{Landed, Queued, Reviewing, Verifying};
        if !matches!(state, Reviewing | Queued | Verifying | Landed { .. }) {
            (self.task.settlement, self.task.drift_merges) = (None, 0);
        }
        (self.task.state, self.task.since) = (state, self.moment.time);
        self.task.stopped_in = None;
    }

    fn restore(&mut self, checkpoint: &TaskCheckpoint) {
        let TaskCheckpoint { set_up, synced, inherited, .. } = checkpoint.clone();
        (self.task.set_up, self.task.synced, self.task.inherited) = (set_up, synced, inherited);
    }

    fn rewind(&mut self, to: &str, restart: bool) {
        if !restart {
            self.task.agent.forget();
        }
        self.task.checkpoint(to).cloned().iter().for_each(|checkpoint| self.restore(checkpoint));
        let is_workers =
            |it: &Blocker| matches!(it.kind, BlockerKind::Worker | BlockerKind::Selfcheck);
        match &self.task.state {
            TaskState::Running { .. } if restart => {}
            TaskState::Running { .. } => self.enter(READY_TO_RUN),
            TaskState::Open => {}
            TaskState::Blocked(blocker) if is_workers(blocker) => self.task.stopped_in = None,
            // Its revision is not what the view holds any more, and must not land.
            _ => {
                (self.task.ordinal, self.task.approval) = (None, None);
                self.enter(TaskState::Open);
            }
        }
    }

    fn set_newer_edits(&mut self, value: bool) {
        if let TaskState::Landed { newer_edits, .. } = &mut self.task.state {
            *newer_edits = value;
        }
    }

    fn go_to_back(&mut self) {
        self.task.ordinal = self.task.try_of.is_none().then_some(self.moment.back);
    }

    /// A deferred, blocked or landed task rejoins the queue at the back.
    fn join_line(&mut self) {
        if !self.task.is_in_line() {
            self.go_to_back();
        }
    }

    fn wait(&mut self) {
        self.task.ordinal = None;
        self.enter(TaskState::Waiting);
    }

    fn start_work(&mut self) {
        let has_command = self.task.spec.run.is_some() || self.task.synced.is_some();
        self.enter(if has_command { READY_TO_RUN } else { TaskState::Open });
    }

    fn queue(&mut self) {
        self.join_line();
        let is_try = self.task.try_of.is_some();
        self.enter(if is_try {
            TaskState::Contending { passed: false }
        } else if self.task.overrides.from.is_some() {
            TaskState::Branching
        } else {
            TaskState::Queued
        });
        (self.task.synced, self.task.feedback) = (None, None);
    }

    fn add_revision(&mut self, revision: Revision) {
        let hash: Hash = revision.change_set;
        self.task.approval.take_if(|approval| approval.change_set != hash);
        match self.task.revisions.last_mut() {
            Some(last) if (last.change_set, last.base) == (hash, revision.base) => {
                *last = Revision { seen: last.seen, ..revision };
            }
            _ => self.task.revisions.push(revision),
        }
    }

    /// Sends its last revision on to review or into the queue, unless the gate found something.
    fn pass_gate(&mut self, blocker: Option<Blocker>) {
        let approved = self.task.revision().is_some_and(|it| self.task.is_approved(it.change_set));
        match blocker {
            Some(blocker) => self.fail(blocker),
            None if approved => self.queue(),
            None => {
                self.task.feedback = None;
                self.enter(TaskState::Reviewing);
            }
        }
    }

    fn block(&mut self, blocker: Blocker) {
        self.task.feedback = Some(blocker.detail());
        self.enter(TaskState::Blocked(blocker));
    }

    fn fail(&mut self, blocker: Blocker) {
        let task = &mut self.task;
        task.failures += 1;
        let can_mend = !blocker.retry && task.synced.is_none() && task.spec.run.is_some();
        let again = can_mend && task.failures < task.spec.attempts && task.blocker().is_none();
        self.block(blocker);
        if again {
            self.enter(READY_TO_RUN);
        }
    }

    fn turn_away(&mut self, blocker: Blocker) {
        let task = &mut self.task;
        let resolves = matches!(blocker.kind, BlockerKind::Conflict | BlockerKind::Verify)
            && task.spec.resolve.is_some()
            && task.resolutions < task.spec.resolve_attempts.max(1);
        task.approval.take_if(|_| blocker.kind == BlockerKind::Review);
        self.block(blocker);
        if resolves {
            self.task.resolutions += 1;
            self.go_to_back();
            self.enter(TaskState::AwaitingResolver);
        }
    }

    fn retry(&mut self, seen: Option<Pin>) {
        self.go_to_back();
        match self.task.stopped_in.take() {
            // Its review may have been changed meanwhile.
            Some(TaskState::Queued | TaskState::Reviewing) => return self.pass_gate(None),
            Some(state) => return self.enter(state),
            None => {}
        }
        let task = &mut self.task;
        let scope = task.blocker().filter(|it| it.kind == BlockerKind::Scope).map(|it| it.retry);
        let kind = task.blocker().map(|it| it.kind);
        let failed_to_branch = matches!(kind, Some(BlockerKind::Verify | BlockerKind::Land));
        match (task.revision().cloned(), seen, scope) {
            (Some(_), ..) if task.overrides.from.is_some() && failed_to_branch => {
                self.pass_gate(None)
            }
            (Some(revision), Some(seen), _) => {
                task.revisions.push(Revision { seen, ..revision });
                task.state = TaskState::Reviewing;
                self.pass_gate(None);
            }
            (Some(revision), _, Some(waivable)) => {
                task.waived = waivable.then_some(revision.change_set);
                self.enter(TaskState::Checking { boot: None });
            }
            (None, ..) if task.dispatched.is_none() => self.wait(),
            _ => {
                task.failures = 0;
                self.start_work();
            }
        }
    }
}

const READY_TO_RUN: TaskState = TaskState::Running { started: false };
