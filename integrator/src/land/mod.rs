//! Writing a change set into the workspace, whole or not at all.
//!
//! `plan` compares the operations with the disk, `journal` makes the plan durable, `apply` swaps
//! the files in, and `roll_back` takes them out again. The journal's `landed` record is the one
//! point of no return. docs/recovery.md gives the order of writes and its reasons.

mod apply;
mod attributes;
mod draft;
mod flush;
mod journal;
mod obstacle;
mod outcome;
mod plan;
mod roll_back;
mod slot;
mod steps;
mod tree;

use std::path::Path;

use iop_overlay::{ChangeSet, Context, Error, Operation, RepoPath, Result, Version};

use journal::LandingJournal;
pub use obstacle::{Choice, Obstacle, ObstacleKind};
pub use outcome::{Item, ItemState, Landing, Outcome};
use plan::WritePlan;
use slot::LandingSite;
pub use steps::StepHook;
pub use tree::Roots;
use tree::{WorkTree, WorkTrees};

/// Compares every operation's `old` with the disk, and checks all that can be known beforehand.
/// Writes nothing. A path that already holds `new` is no obstacle.
pub fn inspect(roots: &Roots, operations: &[Operation]) -> Result<Vec<Obstacle>> {
    Ok(WritePlan::new(&WorkTrees::open(roots)?, operations)?.obstacles)
}

/// What the disk holds at a path, never following a symlink on the way. `None` if it is absent, a
/// directory or a special file.
pub fn on_disk(root: &Path, path: &[u8]) -> Result<Option<Version>> {
    let found = WorkTree::open(root)?.look(path);
    Ok(found.at("read", root.join(iop_overlay::path::as_path(path)))?.version())
}

/// Records in each deletion what keeps its file private on disk, so that an undo restores that.
/// Call it before the change set that is to land is named.
pub fn record_private_modes(roots: &Roots, operations: &mut [Operation]) -> Result<()> {
    let trees = WorkTrees::open(roots)?;
    for operation in operations {
        let tree = &trees[trees.position(&operation.at.repository)?];
        operation.record_old_modes(|path| tree.mode(path));
    }
    Ok(())
}

/// Lands the change set in the file `change_set`, which must stay until [`Landing::finish`].
///
/// `dir` is a directory in the state for the journal, and the caller holds the workspace lock.
/// `tag` comes back in the [`Landing`], also from [`recover`]. A landing that is refused before its
/// first write has no journal. After an error there may be one, for [`recover`] to settle.
pub fn land(dir: &Path, roots: &Roots, change_set: &Path, tag: &str) -> Result<Landing> {
    StepHook::SILENT.land(dir, roots, change_set, tag)
}

/// Settles the landing that the journal in `dir` describes. One system call if there is none.
pub fn recover(dir: &Path) -> Result<Option<Landing>> {
    StepHook::SILENT.recover(dir)
}

/// Takes the user's word on one reconcile-required file. Then [`recover`] goes on.
pub fn reconcile(dir: &Path, at: &RepoPath, choice: Choice) -> Result<()> {
    StepHook::SILENT.reconcile(dir, at, choice)
}

impl StepHook<'_> {
    pub fn land(self, dir: &Path, roots: &Roots, change_set: &Path, tag: &str) -> Result<Landing> {
        let _span = tracing::debug_span!("land", change_set = %change_set.display()).entered();
        LandingJournal::refuse_second(dir)?;
        let contents = ChangeSet::open(change_set)?;
        contents.verify().at("land", change_set)?;
        let trees = WorkTrees::open(roots)?;
        let WritePlan { entries, obstacles } = WritePlan::new(&trees, &contents.operations)?;
        tracing::debug!(
            files = entries.len(),
            obstacles = obstacles.len(),
            "inspected the workspace"
        );
        if !obstacles.is_empty() || entries.iter().all(|entry| entry.skipped) {
            return Ok(Landing::unwritten(tag, &entries, obstacles));
        }
        let header = journal::JournalHeader::new(tag, roots, change_set, entries)?;
        match LandingJournal::create(dir, &header, self) {
            Ok(journal) => {
                apply::run(&LandingSite::new(dir, &header, trees, self), journal, &contents)
            }
            Err(error) => {
                let obstacle = Obstacle::unwritable(&header.entries[0].operation.at, error);
                Ok(Landing::unwritten(tag, &header.entries, vec![obstacle]))
            }
        }
    }

    pub fn recover(self, dir: &Path) -> Result<Option<Landing>> {
        let Some((header, journal)) = LandingJournal::open(dir, self)? else { return Ok(None) };
        tracing::debug!(
            token = header.token,
            ended = journal.state.end.is_some(),
            "recover a landing"
        );
        let site = LandingSite::reopen(dir, &header, self)?;
        let landing = match journal.state.end {
            Some(journal::JournalEnd::Landed) => apply::clear_up(&site, &journal),
            Some(journal::JournalEnd::RolledBack(_)) => Landing::new(&site, &journal.state),
            None => roll_back::after_crash(&site, journal),
        };
        landing.map(Some)
    }

    pub fn reconcile(self, dir: &Path, at: &RepoPath, choice: Choice) -> Result<()> {
        let refusal = || {
            Error::usage(format!("{at} is not reconcile-required"))
                .hint("`iop-agent integrate recover` lists the files that are")
        };
        let (header, mut journal) = LandingJournal::open(dir, self)?.ok_or_else(refusal)?;
        let index = header.entries.iter().position(|entry| entry.operation.at == *at);
        let index = index.filter(|&index| journal.state.awaits(index)).ok_or_else(refusal)?;
        if choice == Choice::Restore {
            let site = LandingSite::reopen(dir, &header, self)?;
            roll_back::restore(&site, index).context(|| format!("cannot restore {at}"))?;
        }
        journal.append(journal::JournalRecord::Decided(index, choice), self)?;
        journal.sync(self)
    }
}
