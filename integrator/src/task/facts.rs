//! What is known of a task, and the questions that this answers.

use std::fmt;

use bstr::BString;
use iop_overlay::layer::CheckpointId;
use iop_overlay::scope::Access;
use iop_overlay::snapshot::LeftOut;
use iop_overlay::stat::Time;
use iop_overlay::view::Backing;
use iop_overlay::{Hash, RepoPath, Scope, pin};
use serde::{Deserialize, Serialize};

use super::agent::AgentRecord;
use super::blocker::{Blocker, BlockerKind};
use super::settlement::Settlement;
use super::words::display_as_stored;
use crate::patch::Totals;
use crate::spec::{Overrides, Performer, Review, Spec};

display_as_stored!(Stage, Role);

/// Names one task among those of all runs, in the ledger and on the disk. It is the task's id, or
/// else as [`Self::tagged`] makes it. It prints as the id.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskKey(String);

impl TaskKey {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// `-RUN-ID` for a task whose id an earlier one has, and `-RUN.N-ID` for the try `ID+N`. No id
    /// starts with `-`, and no path with such a name needs escaping.
    pub fn tagged(run: &str, id: &str) -> Self {
        Self(match id.split_once('+') {
            Some((id, number)) => format!("-{run}.{number}-{id}"),
            None => format!("-{run}-{id}"),
        })
    }

    pub fn id(&self) -> String {
        let (tag, id) =
            self.0.strip_prefix('-').and_then(|it| it.split_once('-')).unwrap_or(("", &self.0));
        tag.split_once('.').map_or_else(|| id.into(), |(_, number)| format!("{id}+{number}"))
    }
}

impl fmt::Display for TaskKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.id())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TaskState {
    /// For its predecessors to land.
    Waiting,
    /// A person or an outside agent works in its view.
    Open,
    /// Its worker or resolver is to run. `started`: it has been, and is at work or was interrupted.
    Running {
        started: bool,
    },
    /// `resolve` will sync it and run once it heads the queue, when nothing can land before it.
    AwaitingResolver,
    /// `boot` names the start of the machine in which its worker wrote. A power cut may have cut
    /// those writes.
    Checking {
        boot: Option<String>,
    },
    /// Its tries do the work.
    Trying,
    /// Some of its tries have passed, and a person is to choose.
    Picking,
    /// A try whose work is done. It never joins the queue: its task may take the work over.
    Contending {
        passed: bool,
    },
    Reviewing,
    Queued,
    Verifying,
    Blocked(Blocker),
    /// `newer_edits`: its view holds source edits that came after. `undone`: a later landing of it
    /// was taken back.
    Landed {
        newer_edits: bool,
        undone: bool,
    },
    /// It started from another revision, and is to be verified there and written as a branch.
    Branching,
    /// `None`: it changed nothing, so there is no branch.
    Branched(Option<String>),
    /// `undone`: it had landed, and that was taken back.
    Discarded {
        undone: bool,
    },
}

/// A state as users know it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Waiting,
    Open,
    Running,
    Checking,
    Reviewing,
    Queued,
    Verifying,
    Landed,
    /// It landed, and the disk no longer has its work. The ledger alone never says this.
    Absent,
    Blocked,
    Branched,
    Discarded,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Setup,
    Prepare,
    Worker,
    Selfcheck,
    Reviewer,
    Resolver,
    Verify,
    Teardown,
    /// Chooses among tries.
    Picker,
    /// Whoever drives the queue: its command is all there is to do.
    Integrator,
    /// The owner of the workspace, whose word is needed.
    User,
}

/// A snapshot, and the last landing that it has in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    pub snapshot: Hash,
    pub landing: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub change_set: Hash,
    /// What it was made on.
    pub base: Pin,
    /// The workspace that drift is measured from: `base`, until a retry accepts a later one.
    pub seen: Pin,
    pub totals: Totals,
    pub left_out: Vec<LeftOut>,
    /// The layer's generation at the freeze. While that stands, the view holds nothing newer.
    pub generation: Option<(u64, u64)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub change_set: Hash,
    pub by: String,
    pub reason: Option<String>,
}

impl fmt::Display for Approval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} by {}", self.change_set.short(), self.by)?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}

/// A change set that a task's view holds, and that is not the task's to land.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InheritedChanges {
    pub change_set: Hash,
    /// The layer of that view. `None` until the view is made.
    pub layer: Option<String>,
}

/// A checkpoint of a task's view, with the facts that were true of the view then.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskCheckpoint {
    pub name: String,
    pub id: CheckpointId,
    pub made: Time,
    /// The role that was about to start.
    pub role: Option<Role>,
    pub pin: Pin,
    /// The layer that the view began as.
    pub origin: String,
    pub set_up: Vec<String>,
    pub synced: Option<Vec<RepoPath>>,
    pub inherited: Option<InheritedChanges>,
}

/// What of a finished task's checkpoint may go before the rest.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sheddable {
    /// The large ignored tree paths.
    pub large: Vec<BString>,
    /// The workspace's sizeable ignored paths that the task did not write in.
    pub untouched: Vec<BString>,
    /// The `hide` patterns that it is known to hold nothing of.
    pub hide: Vec<String>,
    /// What has gone, and why.
    pub gone: Vec<LeftOut>,
}

/// The revision of the task below that a stacked task's view holds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stacking {
    pub change_set: Hash,
    pub landed: bool,
}

/// Which try of which task.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TryOf {
    pub task: TaskKey,
    /// From 1.
    pub number: u32,
}

/// What a task's events add up to. Fields added later take `#[serde(default)]`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskFacts {
    pub key: TaskKey,
    /// Its place among all tasks, from 1.
    pub number: u64,
    pub run: u64,
    /// As its plan and the settings last gave it, with `overrides` laid over that.
    pub spec: Spec,
    pub overrides: Overrides,
    /// The tasks that [`Spec::predecessors`] names.
    pub predecessors: Vec<TaskKey>,
    /// How its snapshots are pinned.
    pub options: pin::Options,
    pub state: TaskState,
    /// When it came to this state, in seconds since 1970.
    pub since: u64,
    /// A blocked task keeps its last ordinal for show, and holds up no other.
    pub ordinal: Option<u64>,
    /// What its first view is made on. A view's own record says what it is on now.
    pub dispatched: Option<Pin>,
    pub backing: Option<Backing>,
    /// The setups that have passed in its view: a repository's id, or "" for the task's own.
    pub set_up: Vec<String>,
    /// Failures that the worker was given, and runs of `resolve`.
    pub failures: u32,
    pub resolutions: u32,
    /// From a sync until it is queued again: the paths that were left in conflict.
    pub synced: Option<Vec<RepoPath>>,
    /// The last failure, for whoever works on it next.
    pub feedback: Option<String>,
    pub revisions: Vec<Revision>,
    pub inherited: Option<InheritedChanges>,
    pub approval: Option<Approval>,
    /// The change set whose `scope` blocker the user overruled.
    pub waived: Option<Hash>,
    #[serde(default)]
    pub agent: AgentRecord,
    /// The conflict that was settled for the landing that it has, or is about to have.
    #[serde(default)]
    pub settlement: Option<Settlement>,
    /// How often it has taken in drift since it joined the queue.
    #[serde(default)]
    pub drift_merges: u32,
    /// While `task stop` or a mishap has it blocked: the state that a retry goes on from.
    #[serde(default)]
    pub stopped_in: Option<TaskState>,
    #[serde(default)]
    pub stacked: Option<Stacking>,
    /// Its tries, which are tasks of their own, and the number of the one whose work it took over.
    #[serde(default)]
    pub tries: Vec<TaskKey>,
    #[serde(default)]
    pub picked: Option<u32>,
    #[serde(default)]
    pub try_of: Option<TryOf>,
    /// The oldest first.
    #[serde(default)]
    pub checkpoints: Vec<TaskCheckpoint>,
    /// The one of them that a missing view is made from: a fork's first, or a finished task's last.
    #[serde(default)]
    pub start: Option<CheckpointId>,
    /// Set once it has finished and `start` is all that it keeps.
    #[serde(default)]
    pub kept: Option<Sheddable>,
}

impl TaskFacts {
    pub fn id(&self) -> &str {
        &self.spec.id
    }

    /// `RUN/ID`, which names it whatever other tasks there are.
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.run, self.id())
    }

    /// The task that it is stacked on.
    pub fn below(&self) -> Option<&TaskKey> {
        self.predecessors.last().filter(|_| self.spec.on.is_some())
    }

    /// The task whose state has consequences for it: the one that it is a try of, or stacked on.
    pub fn anchor(&self) -> Option<&TaskKey> {
        self.try_of.as_ref().map(|it| &it.task).or(self.below())
    }

    pub fn scope(&self) -> &Scope {
        &self.options.scope
    }

    pub fn revision(&self) -> Option<&Revision> {
        self.revisions.last()
    }

    pub fn stage(&self) -> Stage {
        match self.state {
            TaskState::Waiting => Stage::Waiting,
            TaskState::Open => Stage::Open,
            TaskState::Running { .. } | TaskState::AwaitingResolver | TaskState::Trying => {
                Stage::Running
            }
            TaskState::Checking { .. } | TaskState::Branching => Stage::Checking,
            TaskState::Branched(_) => Stage::Branched,
            TaskState::Reviewing | TaskState::Picking => Stage::Reviewing,
            TaskState::Queued | TaskState::Contending { .. } => Stage::Queued,
            TaskState::Verifying => Stage::Verifying,
            TaskState::Blocked(_) => Stage::Blocked,
            TaskState::Landed { .. } => Stage::Landed,
            TaskState::Discarded { .. } => Stage::Discarded,
        }
    }

    pub fn blocker(&self) -> Option<&Blocker> {
        if let TaskState::Blocked(blocker) = &self.state { Some(blocker) } else { None }
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.stage(), Stage::Landed | Stage::Branched | Stage::Discarded)
    }

    pub fn has_landed(&self) -> bool {
        self.stage() == Stage::Landed
    }

    pub fn is_queued(&self) -> bool {
        matches!(self.state, TaskState::Queued | TaskState::Verifying)
    }

    pub fn has_started(&self) -> bool {
        self.state == TaskState::Running { started: true }
    }

    /// Whether its tries do its work, or will again once it is retried.
    pub fn is_tried(&self) -> bool {
        matches!(
            self.stopped_in.as_ref().unwrap_or(&self.state),
            TaskState::Trying | TaskState::Picking
        )
    }

    /// Whether its worker's part is over, so that not even a retry runs it again.
    pub fn is_past_worker(&self) -> bool {
        use BlockerKind::{Review, Selfcheck, Worker};
        match self.stopped_in.as_ref().unwrap_or(&self.state) {
            _ if self.synced.is_some() => true,
            TaskState::Open | TaskState::Running { .. } => false,
            TaskState::Blocked(it) if matches!(it.kind, Worker | Selfcheck | Review) => false,
            TaskState::Blocked(_) | TaskState::Waiting => self.revision().is_some(),
            _ => true,
        }
    }

    pub fn has_newer_edits(&self) -> bool {
        matches!(self.state, TaskState::Landed { newer_edits: true, .. })
    }

    pub fn is_undone(&self) -> bool {
        use TaskState::{Discarded, Landed};
        matches!(self.state, Landed { undone: true, .. } | Discarded { undone: true })
    }

    /// Whether it has a place in the queue, so that later tasks wait for it.
    pub fn is_in_line(&self) -> bool {
        self.ordinal.is_some() && !self.is_finished() && self.blocker().is_none()
    }

    /// Whether a command of iop-agent's running is what it needs next.
    pub fn is_automatic(&self) -> bool {
        match self.stage() {
            _ if matches!(self.state, TaskState::Trying | TaskState::Picking) => false,
            Stage::Running | Stage::Checking => true,
            Stage::Reviewing => matches!(self.spec.review, Some(Review::Command(_))),
            _ => false,
        }
    }

    /// Who works in its view next. With no resolver, its own agent can be told to settle a conflict.
    pub fn performer(&self) -> Option<&Performer> {
        let is_told = self.spec.prompt.is_some() && !self.agent.unanswered().is_empty();
        match self.synced {
            Some(_) => self.spec.resolve.as_ref().or(self.spec.run.as_ref().filter(|_| is_told)),
            None => self.spec.run.as_ref(),
        }
    }

    pub fn is_approved(&self, change_set: Hash) -> bool {
        self.spec.review.is_none()
            || self.approval.as_ref().is_some_and(|approval| approval.change_set == change_set)
    }

    /// Its revision, once a shard has no more to do for it. A manual review is the importer's.
    pub fn exportable(&self) -> Option<&Revision> {
        let awaits_person = self.state == TaskState::Reviewing && !self.is_automatic();
        self.revision().filter(|_| self.is_queued() || awaits_person)
    }

    /// The change set that this layer of the task holds already. A sync makes a layer without one.
    pub fn inherited_in(&self, layer: &str) -> Option<Hash> {
        let is_there = |it: &&InheritedChanges| it.layer.as_ref().is_none_or(|it| it == layer);
        self.inherited.as_ref().filter(is_there).map(|inherited| inherited.change_set)
    }

    pub fn checkpoint(&self, name: &str) -> Option<&TaskCheckpoint> {
        self.checkpoints.iter().find(|it| it.name == name)
    }

    /// The first of `stem-1`, `stem-2` and so on that names no checkpoint.
    pub fn numbered_checkpoint(&self, stem: &str) -> String {
        let mut names = (1..).map(|number| format!("{stem}-{number}"));
        names.find(|name| self.checkpoint(name).is_none()).expect("numbers do not end")
    }

    pub fn starting_checkpoint(&self) -> Option<&TaskCheckpoint> {
        self.checkpoints.iter().find(|it| Some(it.id) == self.start)
    }

    /// `None` for a repository outside its scope.
    pub fn access(&self, repository: &str) -> Option<Access> {
        self.spec.access(self.scope(), repository)
    }
}
