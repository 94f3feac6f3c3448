//! What stops a path from landing, and the user's word on it.

use std::fmt::Display;

use iop_overlay::RepoPath;
use serde::{Deserialize, Serialize};

/// Why a path cannot land.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Obstacle {
    pub at: RepoPath,
    pub kind: ObstacleKind,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ObstacleKind {
    /// The disk does not hold what the operation expects.
    Drift,
    /// Permissions, a full disk, or a process that has the file open for writing.
    Unwritable,
}

impl Obstacle {
    pub(super) fn drift(at: &RepoPath, reason: impl Display) -> Self {
        Self { at: at.clone(), kind: ObstacleKind::Drift, reason: reason.to_string() }
    }

    pub(super) fn unwritable(at: &RepoPath, reason: impl Display) -> Self {
        Self { kind: ObstacleKind::Unwritable, ..Self::drift(at, reason) }
    }
}

/// The user's word on a reconcile-required file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Choice {
    /// Leave what is there.
    Keep,
    /// Save what is there, and put back the version from before the landing.
    Restore,
}
