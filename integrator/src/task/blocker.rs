//! Why a task cannot go on without help.

use iop_overlay::{Error, RepoPath};
use serde::{Deserialize, Serialize};

use super::words::{display_as_stored, some_of};
use crate::merge::Conflict;

display_as_stored!(BlockerKind);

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
    /// A later run does the same work, so `task discard` is the way on.
    #[serde(default)]
    pub superseded: bool,
}

impl Blocker {
    pub fn new(kind: BlockerKind, summary: impl ToString) -> Self {
        let retry = matches!(kind, BlockerKind::Drift | BlockerKind::Land);
        let (paths, evidence, with) = Default::default();
        Self { kind, paths, summary: summary.to_string(), evidence, with, retry, superseded: false }
    }

    /// The summary is `what`, followed by the first few paths.
    pub fn on(kind: BlockerKind, what: &str, paths: Vec<RepoPath>) -> Self {
        let summary = format!("{what} {}", some_of(&paths));
        Self { paths, ..Self::new(kind, summary) }
    }

    /// Of a command that may write only ignored files.
    pub fn changed_source(kind: BlockerKind, command: &str, paths: Vec<RepoPath>) -> Self {
        let evidence = "It may write only ignored files. Ignore these, or bring them up to date so \
            that it leaves them alone.";
        let what = format!("{command} changed the source in");
        Self { evidence: evidence.into(), ..Self::on(kind, &what, paths) }
    }

    /// An error of iop-agent's own, met while it worked on one task.
    pub fn of_error(kind: BlockerKind, error: &Error) -> Self {
        Self { evidence: error.hint.clone().unwrap_or_default(), ..Self::new(kind, error) }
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

    /// Other drift, such as a switched branch, is none that a merge makes right.
    pub fn is_drift_in_files(&self) -> bool {
        self.kind == BlockerKind::Drift && !self.paths.is_empty()
    }

    pub fn detail(&self) -> String {
        format!("{}\n{}", self.summary, self.evidence).trim_end().into()
    }
}
