//! Writing a change set into the workspace, whole or not at all.
//!
//! `plan` compares the operations with the disk, `journal` makes the plan durable, `apply` swaps
//! the files in, and `roll_back` takes them out again. The journal's `landed` record is the one
//! point of no return. docs/recovery.md gives the order of writes and its reasons.

mod apply;
mod flush;
mod journal;
mod outcome;
mod plan;
mod roll_back;
mod slot;
mod tree;

use std::path::{Path, PathBuf};

use iop_overlay::{ChangeSet, Context, Error, Operation, RepoPath, Result, Version};

use journal::Journal;
pub use outcome::{Choice, Item, ItemState, Landing, Obstacle, ObstacleKind, Outcome};
use plan::Plan;
use slot::Site;
use tree::{Tree, Trees};

/// Each repository's id and work tree, in landing order.
pub type Roots = [(String, PathBuf)];

/// Compares every operation's `old` with the disk, and checks all that can be known beforehand.
/// Writes nothing. A path that already holds `new` is no obstacle.
pub fn inspect(roots: &Roots, operations: &[Operation]) -> Result<Vec<Obstacle>> {
    Ok(Plan::new(&Trees::open(roots)?, operations)?.obstacles)
}

/// What the disk holds at a path, never following a symlink on the way. `None` if it is absent, a
/// directory or a special file.
pub fn on_disk(root: &Path, path: &[u8]) -> Result<Option<Version>> {
    let found = Tree::open(root)?.look(path);
    Ok(found.at("read", root.join(iop_overlay::path::as_path(path)))?.version())
}

/// Lands the change set in the file `change_set`, which must stay until [`Landing::finish`].
///
/// `dir` is a directory in the state for the journal, and the caller holds the workspace lock.
/// `tag` comes back in the [`Landing`], also from [`recover`]. A landing that is refused before its
/// first write has no journal. After an error there may be one, for [`recover`] to settle.
pub fn land(dir: &Path, roots: &Roots, change_set: &Path, tag: &str) -> Result<Landing> {
    Steps::SILENT.land(dir, roots, change_set, tag)
}

/// Settles the landing that the journal in `dir` describes. One system call if there is none.
pub fn recover(dir: &Path) -> Result<Option<Landing>> {
    Steps::SILENT.recover(dir)
}

/// Takes the user's word on one reconcile-required file. Then [`recover`] goes on.
pub fn reconcile(dir: &Path, at: &RepoPath, choice: Choice) -> Result<()> {
    Steps::SILENT.reconcile(dir, at, choice)
}

/// Calls a function before each step that writes, so that a test can stop or disturb a landing
/// there. Nothing here cleans up in `Drop`, so unwinding from it leaves what a kill would.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Steps<'a>(pub &'a dyn Fn(&'static str));

impl Steps<'_> {
    const SILENT: Steps<'static> = Steps(&|_| {});

    fn before(self, step: &'static str) {
        (self.0)(step);
    }

    pub fn land(self, dir: &Path, roots: &Roots, change_set: &Path, tag: &str) -> Result<Landing> {
        Journal::refuse_second(dir)?;
        let contents = ChangeSet::open(change_set)?;
        contents.verify().at("land", change_set)?;
        let trees = Trees::open(roots)?;
        let Plan { entries, obstacles } = Plan::new(&trees, &contents.operations)?;
        if !obstacles.is_empty() || entries.iter().all(|entry| entry.skipped) {
            return Ok(Landing::unwritten(tag, &entries, obstacles));
        }
        let header = journal::Header::new(tag, roots, change_set, entries)?;
        match Journal::create(dir, &header, self) {
            Ok(journal) => apply::run(&Site::new(dir, &header, trees, self), journal, &contents),
            Err(error) => {
                let obstacle = Obstacle::unwritable(&header.entries[0].operation.at, error);
                Ok(Landing::unwritten(tag, &header.entries, vec![obstacle]))
            }
        }
    }

    pub fn recover(self, dir: &Path) -> Result<Option<Landing>> {
        let Some((header, journal)) = Journal::open(dir, self)? else { return Ok(None) };
        let site = Site::reopen(dir, &header, self)?;
        let landing = match journal.state.end {
            Some(journal::End::Landed) => apply::clear_up(&site, &journal),
            Some(journal::End::RolledBack(_)) => Landing::new(&site, &journal.state),
            None => roll_back::after_crash(&site, journal),
        };
        landing.map(Some)
    }

    pub fn reconcile(self, dir: &Path, at: &RepoPath, choice: Choice) -> Result<()> {
        let refusal = || {
            Error::usage(format!("{at} is not reconcile-required"))
                .hint("`iop-agent integrate recover` lists the files that are")
        };
        let (header, mut journal) = Journal::open(dir, self)?.ok_or_else(refusal)?;
        let index = header.entries.iter().position(|entry| entry.operation.at == *at);
        let index = index.filter(|&index| journal.state.awaits(index)).ok_or_else(refusal)?;
        if choice == Choice::Restore {
            let site = Site::reopen(dir, &header, self)?;
            roll_back::restore(&site, index).context(|| format!("cannot restore {at}"))?;
        }
        journal.append(journal::Record::Decided(index, choice), self)?;
        journal.sync(self)
    }
}
