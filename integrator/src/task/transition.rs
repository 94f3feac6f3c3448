//! What each event does to a task, once the state machine has permitted it.

use iop_overlay::Hash;

use super::blocker::{Blocker, BlockerKind};
use super::event::{Moment, TaskEvent};
use super::facts::{
    InheritedChanges, Pin, Revision, Role, Stacking, TaskCheckpoint, TaskFacts, TaskState,
};

/// One permitted event, taking effect.
pub(super) struct Transition {
    pub task: TaskFacts,
    pub moment: Moment,
}

impl Transition {
    pub fn take(&mut self, event: TaskEvent) {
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

pub(super) const READY_TO_RUN: TaskState = TaskState::Running { started: false };
