//! Three-way merge, with git's `ort` as the reference.
//!
//! `overlap` finds the operations that can affect each other. Only those become git trees
//! (`objects`) for gix to merge (`engine`), under the repository's settings (`settings`,
//! `convert`). `text` redoes the text merges in which gix departs from git.
//! `outcome` turns the merged tree back into operations and conflicts.

mod convert;
mod engine;
pub mod fine;
mod line_ends;
mod markers;
mod objects;
mod outcome;
mod overlap;
mod regions;
mod settings;
mod text;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use bstr::BString;
use bytes::Bytes;
use iop_overlay::{Contents, Hash, Operation, RepoPath, Result, Version};
use serde::{Deserialize, Serialize};

pub use markers::resolutions;
use objects::MergeObjects;
use overlap::Overlap;
use settings::MergeSettings;
pub use text::merge_cleanly;

/// One repository's source at the merge base. Paths are relative to the repository's root.
pub trait MergeBase {
    /// Source entries of a directory (`""` is the root): the name, and its version or `None` for a
    /// subdirectory. Empty if there is no such directory. A subdirectory may hold no source.
    fn list(&self, dir: &[u8]) -> Result<Vec<(BString, Option<Version>)>>;
    fn version(&self, path: &[u8]) -> Result<Option<Version>>;
}

pub struct RepositoryMerge<'a> {
    /// The id to put in paths.
    pub repository: &'a str,
    /// The repository's work tree, for its git settings.
    pub root: &'a Path,
    pub base: &'a dyn MergeBase,
    /// From the base to the workspace: this repository only, sorted.
    pub ours: &'a [Operation],
    /// From the base to the task's change set: this repository only, sorted.
    pub theirs: &'a [Operation],
    /// Any content of the base, ours or theirs.
    pub contents: &'a dyn Contents,
    /// The names of ours and theirs in markers and reasons.
    pub labels: (&'a str, &'a str),
}

#[derive(Debug, Default)]
pub struct RepositoryMergeResult {
    /// From ours to the result, sorted. With conflicts, the result is what git would leave in the
    /// work tree; where that drops a version of theirs, it stands beside ours as `path~label`.
    pub operations: Vec<Operation>,
    /// Content that the merge made.
    pub contents: HashMap<Hash, Bytes>,
    pub conflicts: Vec<Conflict>,
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// Every path involved, on both sides and in the result.
    pub paths: Vec<RepoPath>,
    /// `content`, or what each side did.
    pub reason: String,
    /// The conflict's hunks with line numbers: bounded in size, and safe for a terminal.
    pub hunks: String,
    /// The base, ours and theirs of each path that git would leave unmerged. Known only to the
    /// process that merged.
    #[serde(skip)]
    pub stages: Vec<(RepoPath, [Option<Version>; 3])>,
}

impl Conflict {
    /// The file with its base, ours and theirs, if all that conflicts is lines of its text.
    pub fn of_lines(&self) -> Option<(&RepoPath, [Version; 3])> {
        match &self.stages[..] {
            [(at, [Some(base), Some(ours), Some(theirs)])] if !self.hunks.is_empty() => {
                Some((at, [*base, *ours, *theirs]))
            }
            _ => None,
        }
    }
}

impl RepositoryMerge<'_> {
    /// `copy` makes a throwaway copy of the work tree, where merge drivers and filters may write.
    /// It is called only if one of those applies.
    pub fn run(&self, copy: &dyn Fn() -> Result<PathBuf>) -> Result<RepositoryMergeResult> {
        let Some(overlap) = Overlap::find(self)? else {
            return Ok(RepositoryMergeResult {
                operations: self.theirs.to_vec(),
                ..RepositoryMergeResult::default()
            });
        };
        let settings = MergeSettings::read(self, &overlap, copy)?;
        let converter = settings.converter()?;
        let engine = settings.engine(self, converter.filters.stack())?;
        let objects = MergeObjects::new(self, converter);
        let trees = objects.trees(&overlap)?;
        let (result, records) = engine.run(&objects, trees)?;
        outcome::collect(self, &overlap, &objects, [trees[1], result], &records)
    }

    /// What ours holds at `path`.
    fn our_version(&self, path: &[u8]) -> Result<Option<Version>> {
        overlap::at(self.ours, path).map_or_else(|| self.base.version(path), |it| Ok(it.new))
    }
}
