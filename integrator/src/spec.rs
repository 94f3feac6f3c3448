//! What a task was asked to do. The ledger stores it, so later edits of a plan or of the task's
//! own files cannot change the rules that it lands by.

use std::collections::BTreeMap;
use std::time::Duration;

use iop_guard::Guard;
use iop_overlay::scope::Access;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub id: String,
    /// The worker's command: `run`, or `agent` for a task with a prompt. Without one, a person or
    /// an outside agent does the work, and the task is `open` until submitted.
    pub run: Option<String>,
    pub prompt: Option<String>,
    /// A free label, such as `implementation`.
    pub kind: Option<String>,
    /// Runs in each new, synced or candidate view.
    pub setup: Option<String>,
    pub selfcheck: Option<String>,
    pub review: Option<Review>,
    /// Runs in the synced view after a conflict or a failed verify.
    pub resolve: Option<String>,
    /// All must pass on the candidate. A plain `verify` command is one check named `verify`.
    pub checks: Vec<Check>,
    pub after: Vec<String>,
    /// Globs, relative to the workspace. Empty: any path.
    pub paths: Vec<String>,
    /// The repositories that it may write or read. Empty: all, in their declared modes.
    pub repositories: BTreeMap<String, Access>,
    pub isolation: Isolation,
    pub guard: Guard,
    pub drift: Drift,
    pub allow_other: bool,
    /// For each command of each role.
    pub timeout: Option<Duration>,
    /// How often the worker may run in all. 0 counts as 1.
    pub attempts: u32,
    /// How often `resolve` may run in all. 0 counts as 1.
    pub resolve_attempts: u32,
}

impl Spec {
    /// Sets the check named `verify`.
    pub fn set_verify(&mut self, command: &str) {
        if !self.checks.iter().any(|check| check.name == "verify") {
            self.checks.insert(0, Check { name: "verify".into(), ..Default::default() });
        }
        self.checks
            .iter_mut()
            .filter(|it| it.name == "verify")
            .for_each(|it| it.run = command.into());
    }

    /// A check, after all that it waits for. Checks are stored in such an order.
    pub fn with_predecessors<'a>(&'a self, check: &'a Check) -> Vec<&'a Check> {
        let mut needed = vec![check];
        for earlier in self.checks.iter().rev() {
            if needed.iter().any(|it| it.after.contains(&earlier.name)) {
                needed.insert(0, earlier);
            }
        }
        needed
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Review {
    Manual,
    Command(String),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Check {
    pub name: String,
    pub run: String,
    /// The repository that it starts in. Default: the workspace.
    pub repository: Option<String>,
    /// Further repositories whose source it depends on. With no `repository` either: all.
    pub reads: Vec<String>,
    /// Checks that must pass first.
    pub after: Vec<String>,
    pub timeout: Option<Duration>,
}

impl Check {
    pub fn depends_on(&self, repository: &str) -> bool {
        let mut named = self.repository.iter().chain(&self.reads).peekable();
        named.peek().is_none() || named.any(|id| id == repository)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    #[default]
    Auto,
    Overlay,
    Clone,
    Worktree,
}

/// Which outside changes block a landing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Drift {
    /// Those on a path that the merge writes.
    #[default]
    Paths,
    Any,
}
