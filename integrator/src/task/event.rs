//! The facts that can be appended to a task's history.

use std::fmt;

use iop_agents::one_line;
use iop_overlay::layer::CheckpointId;
use iop_overlay::view::Backing;
use iop_overlay::{Hash, RepoPath, pin};
use serde::{Deserialize, Serialize};

use super::agent::AgentReport;
use super::blocker::Blocker;
use super::facts::{
    Approval, InheritedChanges, Pin, Revision, Role, Sheddable, TaskCheckpoint, TaskFacts, TaskKey,
    TryOf,
};
use super::settlement::Settlement;
use super::words::some_of;
use crate::spec::{Overrides, Spec};

/// Seconds since 1970.
pub fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs())
}

/// All that applying an event needs to know of the world.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub time: u64,
    /// The ordinal that a task gets if the event sends it to the back of the queue.
    pub back: u64,
}

/// An event, as the ledger keeps it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TimelineEntry {
    /// Its place among the events of all tasks, once it is stored.
    #[serde(default, skip_serializing)]
    pub version: u64,
    #[serde(flatten)]
    pub moment: Moment,
    pub event: TaskEvent,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NewTask {
    pub key: TaskKey,
    pub number: u64,
    pub run: u64,
    pub spec: Spec,
    pub overrides: Overrides,
    pub predecessors: Vec<TaskKey>,
    pub options: pin::Options,
    #[serde(default)]
    pub try_of: Option<TryOf>,
}

/// Stored by name: add variants freely, and give new fields `#[serde(default)]`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TaskEvent {
    /// The first event of a task.
    Added(Box<NewTask>),
    /// The first event of a task from a ledger that kept no events.
    Migrated(Box<TaskFacts>),
    /// Its plan, the settings or the command line say something else of it now.
    Amended {
        spec: Box<Spec>,
        overrides: Overrides,
        predecessors: Vec<TaskKey>,
    },
    /// Its snapshots are pinned in another way from now on, or from another place.
    Repinned(Box<pin::Options>),
    /// A plan has claimed a migrated task as its own.
    Joined {
        run: u64,
    },
    /// `inherited`: the unlanded work of predecessors, which it starts on.
    Dispatched {
        pin: Pin,
        deferred: bool,
        inherited: Option<Hash>,
    },
    /// Its work was done elsewhere, and waits to be released. `blocker`: that work is outside its scope.
    Imported {
        revision: Revision,
        inherited: Option<Hash>,
        blocker: Option<Blocker>,
    },
    /// It was made on work that has yet to land, so it leaves the queue until then.
    HeldBack,
    /// Its revision goes on to review, or into the queue.
    Released,
    ViewMade {
        backing: Backing,
        layer: String,
    },
    SetupPassed {
        name: String,
    },
    /// Its worker or resolver starts.
    Started {
        role: Role,
    },
    /// An agent has begun a conversation, or ended a turn.
    Conversed {
        role: Role,
        report: AgentReport,
    },
    /// The user gives its agent one more turn.
    Told(String),
    /// The role that was to run has no command, so a person takes it.
    Opened,
    WorkDone {
        boot: Option<String>,
    },
    /// Its worker is given this, if it has attempts left. Otherwise it is blocked.
    Failed(Blocker),
    Blocked(Blocker),
    /// A person hands in what its view holds.
    Submitted,
    /// `blocker`: what the gate found.
    Frozen {
        revision: Revision,
        blocker: Option<Blocker>,
    },
    Approved(Approval),
    Rejected(Blocker),
    /// Its view is on the present workspace now. `by_hand`: no resolver runs.
    Synced {
        conflicts: Vec<RepoPath>,
        by_hand: bool,
    },
    Deferred,
    /// The user ends its role.
    Stopped,
    /// It takes its place behind the task that it is stacked on, before it can start.
    Reserved,
    /// Its view holds this revision of the task below or, with `None`, stands on that no longer.
    Stacked {
        on: Option<Hash>,
        inherited: Option<InheritedChanges>,
    },
    BelowLanded,
    /// These forks of it do its work.
    Tried {
        tries: Vec<TaskKey>,
    },
    TryPassed,
    /// It leaves the queue until a person has chosen among its tries.
    PickAwaited,
    /// It takes over a try's work, and what stopped that try.
    Picked {
        number: u32,
        revision: Option<Revision>,
        approval: Option<Approval>,
        /// The try's, with what all the tries have spent.
        agent: Box<super::agent::AgentRecord>,
        blocker: Option<Blocker>,
    },
    /// `seen`: the workspace that the user accepts, if the queue blocked it.
    Retried {
        seen: Option<Pin>,
    },
    /// With `drift = "merge"`: it is merged with this workspace, and keeps its place.
    DriftTakenIn {
        seen: Pin,
    },
    /// What its conflict came to. `None`: it no longer has one.
    Settled(Option<Settlement>),
    VerifyStarted,
    VerifyAbandoned,
    /// The queue could not land it. Its resolver is next, if it has one for that.
    TurnedAway(Blocker),
    Landed {
        inherited: Option<InheritedChanges>,
    },
    /// `earlier_remains`: it has another landing, which stays.
    Undone {
        earlier_remains: bool,
    },
    /// Whether its view holds source edits that came after its landing.
    NewerEdits(bool),
    /// Its work is on this branch, or it has none.
    Branched(Option<String>),
    /// Its unlanded work is dropped. A landed task stays landed.
    Discarded,
    /// It landed, the user took its work out of the workspace, and now says that this is meant.
    WrittenOff,
    Checkpointed(Box<TaskCheckpoint>),
    /// Its view is as at this checkpoint. `restart`: for its interrupted command to start again.
    Rewound {
        to: String,
        restart: bool,
    },
    /// Its view, which is yet to be made, stands on this checkpoint. `from` says whose that is.
    Forked {
        from: String,
        checkpoint: Box<TaskCheckpoint>,
    },
    /// It has finished, and this checkpoint takes the place of its view and of all the others.
    Kept {
        checkpoint: Box<TaskCheckpoint>,
        sheddable: Sheddable,
    },
    /// The checkpoint that it keeps has lost some paths, or was found to have none to lose.
    Shed {
        from: CheckpointId,
        to: CheckpointId,
        sheddable: Sheddable,
    },
    CheckpointsDropped,
}

/// A line of a timeline.
impl fmt::Display for TaskEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let and = |blocker: &Option<Blocker>| {
            blocker.as_ref().map(|it| format!("; {}", it.summary)).unwrap_or_default()
        };
        f.write_str(&match self {
            Self::Added(task) => format!("added to run {}", task.run),
            Self::Migrated(task) => {
                format!("taken over from an earlier release as {}", task.stage())
            }
            Self::Amended { .. } => "its commands or rules changed".into(),
            Self::Repinned(_) => "the workspace's place or pin settings changed".into(),
            Self::Joined { run } => format!("joined run {run}"),
            Self::Dispatched { pin, .. } => {
                format!("dispatched on snapshot {}", pin.snapshot.short())
            }
            Self::Imported { revision, blocker, .. } => {
                format!("imported as {}{}", revision.change_set.short(), and(blocker))
            }
            Self::HeldBack => "left the queue until its predecessors land".into(),
            Self::Released => "took its place in the queue".into(),
            Self::ViewMade { .. } => "view made".into(),
            Self::SetupPassed { name } if name.is_empty() => "setup passed".into(),
            Self::SetupPassed { name } if name.starts_with('(') => "prepare passed".into(),
            Self::SetupPassed { name } => format!("the setup of {name} passed"),
            Self::Started { role } => format!("{role} started"),
            Self::Conversed { role, report } => match &report.answer {
                Some(answer) => format!("{role} said: {}", one_line(answer, 80)),
                None if report.added.tokens == 0 => format!("{role} began a conversation"),
                None => format!("{role} used {} tokens", report.added.tokens),
            },
            Self::Told(text) => format!("told: {}", one_line(text, 80)),
            Self::Opened => "opened for work by hand".into(),
            Self::WorkDone { .. } => "work done".into(),
            Self::Failed(blocker) => format!("failed: {}", blocker.summary),
            Self::Blocked(blocker) => format!("blocked: {}", blocker.summary),
            Self::Submitted => "submitted".into(),
            Self::Frozen { revision, blocker } => {
                format!("frozen as {}{}", revision.change_set.short(), and(blocker))
            }
            Self::Approved(approval) => format!("approved {approval}"),
            Self::Rejected(blocker) => blocker.summary.clone(),
            Self::Synced { conflicts, .. } if conflicts.is_empty() => "synced".into(),
            Self::Synced { conflicts, .. } => format!("synced; conflict in {}", some_of(conflicts)),
            Self::Stopped => "stopped".into(),
            Self::Reserved => "took its place behind the task below".into(),
            Self::Stacked { on: Some(hash), .. } => format!("stacked on {}", hash.short()),
            Self::Stacked { on: None, .. } => "no longer stacked".into(),
            Self::BelowLanded => "the task below landed".into(),
            Self::Tried { tries } => format!("forked into {} tries", tries.len()),
            Self::TryPassed => "passed".into(),
            Self::PickAwaited => "waits for a pick".into(),
            Self::Picked { number, blocker, .. } => {
                format!("took over try {number}{}", and(blocker))
            }
            Self::Deferred => "deferred".into(),
            Self::Retried { .. } => "retried".into(),
            Self::DriftTakenIn { .. } => "took in what changed in the workspace".into(),
            Self::Settled(Some(settlement)) => settlement.to_string(),
            Self::Settled(None) => "no longer conflicts".into(),
            Self::VerifyStarted => "verify started".into(),
            Self::VerifyAbandoned => "verify abandoned".into(),
            Self::TurnedAway(blocker) => format!("could not land: {}", blocker.summary),
            Self::Landed { .. } => "landed".into(),
            Self::Undone { .. } => "landing undone".into(),
            Self::NewerEdits(true) => "its view holds newer edits".into(),
            Self::NewerEdits(false) => "its view holds no newer edits".into(),
            Self::Branched(Some(name)) => format!("written as the branch {name}"),
            Self::Branched(None) => "ended with nothing to commit".into(),
            Self::Discarded => "discarded".into(),
            Self::Checkpointed(checkpoint) => format!("checkpoint {}", checkpoint.name),
            Self::Rewound { to, .. } => format!("rewound to {to}"),
            Self::Forked { from, .. } => format!("forked from {from}"),
            Self::Kept { checkpoint, .. } => format!("its view is kept as {}", checkpoint.name),
            Self::Shed { from, to, .. } if from == to => {
                "what it keeps holds nothing hidden".into()
            }
            Self::Shed { .. } => "large or hidden paths went from what it keeps".into(),
            Self::CheckpointsDropped => "its checkpoints were freed".into(),
            Self::WrittenOff => "discarded, since its work was taken out of the workspace".into(),
        })
    }
}
