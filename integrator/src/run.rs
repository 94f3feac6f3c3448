//! A run: one plan's tasks, from their first start until all are finished.

use std::path::PathBuf;

use iop_overlay::Hash;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// From 1.
    pub number: u64,
    pub origin: Origin,
    /// The last landing before it began. Later ones cannot weaken its checks.
    pub landing: u64,
    /// The tasks that a command line gave it.
    pub given: Vec<GivenLine>,
}

/// What a run is known by.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// Relative to the workspace if it lies inside, so that it moves with it.
    Plan(#[serde(with = "iop_overlay::path::os_text")] PathBuf),
    /// The hash of a command line's tasks, or of a plan that only imports tell of.
    Line(Hash),
    /// `task new`.
    ByHand,
    /// A ledger that had no runs.
    Migrated,
}

/// The tasks of one command line.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GivenLine {
    pub hash: Hash,
    /// In the line's order.
    pub ids: Vec<String>,
}

impl Run {
    pub fn plan(&self) -> Option<&std::path::Path> {
        if let Origin::Plan(path) = &self.origin { Some(path) } else { None }
    }

    /// Whether a task has its commands from this run's plan file.
    pub fn plans(&self, id: &str) -> bool {
        self.plan().is_some() && !self.given.iter().any(|line| line.ids.iter().any(|it| it == id))
    }
}
