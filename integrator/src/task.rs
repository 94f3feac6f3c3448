//! A task, and all that the ledger knows of it.

use iop_overlay::scope::Access;
use iop_overlay::snapshot::LeftOut;
use iop_overlay::view::Backing;
use iop_overlay::{Hash, RepoPath, Scope, pin};
use serde::{Deserialize, Serialize};

use crate::merge::Conflict;
use crate::patch::Totals;
use crate::spec::{Review, Spec};

/// Prints a unit variant as it is stored.
macro_rules! display_as_stored {
    ($($kind:ty),*) => {$(
        impl std::fmt::Display for $kind {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
pub(crate) use display_as_stored;

display_as_stored!(State, BlockerKind, Role);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Waiting,
    Open,
    Running,
    Checking,
    Reviewing,
    Queued,
    Verifying,
    Landed,
    Blocked,
    Discarded,
}

impl State {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Landed | Self::Discarded)
    }

    pub fn is_queued(self) -> bool {
        matches!(self, Self::Queued | Self::Verifying)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Setup,
    Worker,
    Selfcheck,
    Reviewer,
    Resolver,
    Verify,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BlockerKind {
    Worker,
    Selfcheck,
    Review,
    Scope,
    Conflict,
    Verify,
    Drift,
    Land,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Blocker {
    pub kind: BlockerKind,
    pub paths: Vec<RepoPath>,
    /// One line.
    pub summary: String,
    /// Hunks, or the end of a command's output.
    pub evidence: String,
    /// The landed tasks that it collides with.
    pub with: Vec<String>,
    /// `integrate retry` is the way on, and the view needs no change.
    pub retry: bool,
}

impl Blocker {
    pub fn new(kind: BlockerKind, summary: impl ToString) -> Self {
        let retry = matches!(kind, BlockerKind::Drift | BlockerKind::Land);
        let (paths, evidence, with) = Default::default();
        Self { kind, paths, summary: summary.to_string(), evidence, with, retry }
    }

    /// The summary is `what`, followed by the first few paths.
    pub fn on(kind: BlockerKind, what: &str, paths: Vec<RepoPath>) -> Self {
        let summary = format!("{what} {}", some_of(&paths));
        Self { paths, ..Self::new(kind, summary) }
    }

    pub fn conflict(conflicts: &[Conflict], with: Vec<String>) -> Self {
        let mut paths: Vec<_> = conflicts.iter().flat_map(|it| it.paths.clone()).collect();
        paths.sort();
        paths.dedup();
        let other = if with.is_empty() { "the workspace".into() } else { some_of(&with) };
        let describe =
            |it: &Conflict| format!("{}: {}\n{}", some_of(&it.paths), it.reason, it.hunks);
        let evidence = conflicts.iter().take(50).map(describe).collect::<Vec<_>>().join("\n");
        let what = format!("conflict with {other} in");
        Self { evidence, with, ..Self::on(BlockerKind::Conflict, &what, paths) }
    }

    pub fn detail(&self) -> String {
        format!("{}\n{}", self.summary, self.evidence).trim_end().into()
    }
}

/// `a, b, c and 4 more`
pub fn some_of(all: &[impl ToString]) -> String {
    let named = all.iter().take(3).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    match all.len().saturating_sub(3) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub change_set: Hash,
    pub by: String,
    pub reason: Option<String>,
}

impl std::fmt::Display for Approval {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} by {}", self.change_set.short(), self.by)?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}

/// A change set that a task's view holds, and that is not the task's to land again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Prior {
    pub change_set: Hash,
    /// The layer of that view. `None` until the view is made.
    pub layer: Option<String>,
}

/// Where a task is in settling a conflict or a failed verify.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resolution {
    /// `resolve` will sync it and run once it heads the queue, when nothing can land before it.
    Due,
    /// Synced. These paths were left in conflict.
    Synced(Vec<RepoPath>),
}

/// Fields added later take `#[serde(default)]`, so that stored tasks still open.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub spec: Spec,
    /// How its snapshots are pinned.
    pub options: pin::Options,
    /// Its place among all tasks, from 1.
    pub number: u64,
    pub state: State,
    /// When it came to this state, in seconds since 1970.
    pub since: u64,
    /// A blocked task keeps its last ordinal for show, and holds nobody.
    pub ordinal: Option<u64>,
    /// What its first view is made on. A view's own record says what it is on now.
    pub dispatched: Option<Pin>,
    pub backing: Option<Backing>,
    /// The setups that have passed in its view: a repository's id, or "" for the task's own.
    pub set_up: Vec<String>,
    /// Failures that the worker was given, and runs of `resolve`.
    pub failures: u32,
    pub resolutions: u32,
    /// Whether the command of its present state was ever started.
    pub started: bool,
    /// While `checking`: the boot in which its worker wrote. A power cut may have cut those writes.
    pub boot: Option<String>,
    pub resolution: Option<Resolution>,
    /// The last failure, for whoever works on it next.
    pub feedback: Option<String>,
    pub revisions: Vec<Revision>,
    pub prior: Option<Prior>,
    pub approval: Option<Approval>,
    /// The change set whose `scope` blocker the user overruled.
    pub waived: Option<Hash>,
    pub blocker: Option<Blocker>,
    /// It has landed, and its view holds source edits that came after.
    pub newer_edits: bool,
    /// It landed, and `integrate undo` took that back.
    pub undone: bool,
    /// What `run --verify` gave it. That outlasts a later reading of the plan.
    #[serde(default)]
    pub given_verify: Option<String>,
}

pub fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs())
}

impl Task {
    pub fn new(spec: Spec, options: pin::Options) -> Self {
        Self {
            spec,
            options,
            number: 0,
            state: State::Waiting,
            since: now(),
            ordinal: None,
            dispatched: None,
            backing: None,
            set_up: Vec::new(),
            failures: 0,
            resolutions: 0,
            started: false,
            boot: None,
            resolution: None,
            feedback: None,
            revisions: Vec::new(),
            prior: None,
            approval: None,
            waived: None,
            blocker: None,
            newer_edits: false,
            undone: false,
            given_verify: None,
        }
    }

    pub fn id(&self) -> &str {
        &self.spec.id
    }

    pub fn scope(&self) -> &Scope {
        &self.options.scope
    }

    pub fn revision(&self) -> Option<&Revision> {
        self.revisions.last()
    }

    pub fn enter(&mut self, state: State) {
        (self.state, self.since, self.started, self.blocker) = (state, now(), false, None);
        self.boot = None;
    }

    /// The state in which its work gets done.
    pub fn working_state(&self) -> State {
        if self.spec.run.is_some() { State::Running } else { State::Open }
    }

    pub fn block(&mut self, blocker: Blocker) {
        self.enter(State::Blocked);
        self.feedback = Some(blocker.detail());
        self.blocker = Some(blocker);
    }

    /// Blocks it, unless the worker has attempts left to put the failure right.
    pub fn fail(&mut self, blocker: Blocker) {
        let again = !blocker.retry && self.resolution.is_none() && self.spec.run.is_some();
        self.failures += 1;
        self.block(blocker);
        if again && self.failures < self.spec.attempts {
            self.enter(State::Running);
        }
    }

    /// Whether it has a place in the queue, so that later tasks wait for it.
    pub fn is_in_line(&self) -> bool {
        self.ordinal.is_some() && !self.state.is_finished() && self.state != State::Blocked
    }

    /// Whether a command of iop-agent's running is what it needs next.
    pub fn is_automatic(&self) -> bool {
        match self.state {
            State::Running | State::Checking => true,
            State::Reviewing => matches!(self.spec.review, Some(Review::Command(_))),
            _ => false,
        }
    }

    pub fn is_approved(&self, change_set: Hash) -> bool {
        self.spec.review.is_none()
            || self.approval.as_ref().is_some_and(|approval| approval.change_set == change_set)
    }

    /// `None` for a repository outside its scope.
    pub fn access(&self, repository: &str) -> Option<Access> {
        let declared = self.scope().repository(repository).ok()?.access;
        match self.spec.repositories.is_empty() {
            true => Some(declared),
            false => self.spec.repositories.get(repository).map(|access| declared.min(*access)),
        }
    }
}
