//! Whether a path that the snapshot's source lacks has become source in a view.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use rustc_hash::FxHashMap;
use rustix::fs::CWD;
use rustix::io::Errno;

use crate::git::ignore::{IgnoreRules, gitignore};
use crate::git::notes::USER_EXCLUDES;
use crate::git::source::{SourceRules, Standing};
use crate::git::{Notes, Repository};
use crate::path::{self, as_bytes, split};
use crate::pin::{hidden, open_dir};
use crate::stat::Stat;
use crate::view::Backing;
use crate::{Context, Result, Snapshot, View};

const IGNORED: &str = "ignored";
pub(super) const SUBMODULE: &str = "a submodule that the workspace has not checked out";
pub(super) const WORKTREE: &str = "another git worktree";

/// Claude Code's sandbox makes these as empty mount points, and leaves them if it is killed.
const PLACEHOLDERS: [&str; 16] = [
    ".bash_profile",
    ".bashrc",
    ".claude/agents",
    ".claude/commands",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/skills",
    ".gitconfig",
    ".gitmodules",
    ".idea",
    ".mcp.json",
    ".profile",
    ".ripgreprc",
    ".vscode",
    ".zprofile",
    ".zshrc",
];

/// What a touched path is, if the snapshot's source lacks it.
pub enum NewPath {
    Source,
    /// A directory, or a path that came and went.
    Nothing,
    LeftOut(&'static str),
}

#[derive(Clone, Default)]
struct ViewDirectory {
    source: SourceRules,
    /// The outermost directory on the way here whose new files are no source, and why.
    closed: Option<(BString, &'static str)>,
    hidden: bool,
}

/// What is known of a view's directories, learnt as paths ask for it.
pub struct ViewDirectories<'a> {
    view: &'a View,
    snapshot: &'a Snapshot,
    /// An untouched index holds only the pinned source, and is not worth reading.
    index_touched: bool,
    hidden: IgnoreRules,
    /// The submodules that had no repository at the pin.
    absent_submodules: BTreeSet<BString>,
    known: FxHashMap<BString, ViewDirectory>,
    modes: FxHashMap<BString, Option<u32>>,
}

/// Only a plain "not there" is absence. Any other error must not freeze as a deletion.
pub(super) fn look(real: &Path) -> Result<Option<Stat>> {
    match Stat::at(CWD, as_bytes(real)) {
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
        stat => stat.map(Some).at("read", real),
    }
}

impl<'a> ViewDirectories<'a> {
    pub fn new(view: &'a View, snapshot: &'a Snapshot, git: &[BString]) -> Result<Self> {
        let index_touched = view.record.backing == Backing::Worktree
            || git.iter().any(|path| path.ends_with(b"/index"));
        let (about, mut absent_submodules) = (&snapshot.about, BTreeSet::new());
        for pinned in about.repositories.iter().filter(|it| it.has_submodules) {
            let links = Notes::read(snapshot, pinned)?.gitlinks.into_iter();
            absent_submodules.extend(links.map(|(path, _)| path::join(&pinned.root, &path)));
        }
        absent_submodules.retain(|root| about.repositories.iter().all(|it| it.root != *root));
        let (hidden, (known, modes)) = (hidden(&about.scope, &about.hide), Default::default());
        Ok(Self { view, snapshot, index_touched, hidden, absent_submodules, known, modes })
    }

    /// The mode of a tree path that is a directory, reached through no symlink.
    pub fn mode(&mut self, dir: &[u8]) -> Result<Option<u32>> {
        if let Some(known) = self.modes.get(dir) {
            return Ok(*known);
        }
        let stat = match dir.is_empty() || self.is_real(split(dir).0)? {
            true => look(&path::under(&self.view.root(), dir))?,
            false => None,
        };
        let mode = stat.filter(Stat::is_dir).map(|it| it.mode);
        self.modes.insert(dir.into(), mode);
        Ok(mode)
    }

    pub fn is_real(&mut self, dir: &[u8]) -> Result<bool> {
        Ok(self.mode(dir)?.is_some())
    }

    /// How a file stands with the view's git.
    pub fn standing(&mut self, tree_path: &[u8]) -> Result<Standing> {
        self.directory(split(tree_path).0)?.source.judge(tree_path, false)
    }

    /// The directory that keeps a path from being source, if there is one, and why.
    pub fn ignored_parent(&mut self, tree_path: &[u8]) -> Result<Option<(BString, &'static str)>> {
        let closed = self.directory(split(tree_path).0)?.closed;
        Ok(if closed.is_some() && self.standing(tree_path)?.tracked { None } else { closed })
    }

    /// `stat` is what the view has there.
    pub fn judge(&mut self, tree_path: &[u8], stat: Option<&Stat>) -> Result<NewPath> {
        let dir = self.directory(split(tree_path).0)?;
        let pinned = self.snapshot.find(tree_path).map(|index| self.snapshot.entry(index));
        let pinned_file = pinned.is_some_and(|entry| !entry.stat.is_dir());
        let shared = self.snapshot.about.shares.iter().any(|it| it.as_bytes() == tree_path);
        Ok(match stat {
            _ if shared => NewPath::Nothing,
            None if pinned.is_some_and(|entry| !entry.is_source()) => NewPath::LeftOut(IGNORED),
            None => NewPath::Nothing,
            Some(stat) if stat.is_dir() => match self.directory(tree_path)?.closed {
                Some((root, reason)) if root == tree_path => NewPath::LeftOut(reason),
                _ => NewPath::Nothing,
            },
            Some(_) if dir.source.repository().is_none() => NewPath::LeftOut("in no repository"),
            Some(_) if pinned_file => NewPath::LeftOut("ignored at the pin"),
            Some(_) if dir.hidden || self.hidden.ignores(tree_path, false) => {
                NewPath::LeftOut("hidden")
            }
            Some(stat) if !stat.is_file() && !stat.is_symlink() => {
                NewPath::LeftOut("a FIFO, socket or device")
            }
            Some(stat) if is_placeholder(tree_path, stat) => {
                NewPath::LeftOut("a sandbox's placeholder")
            }
            Some(_) if dir.source.judge(tree_path, false)?.is_source() => NewPath::Source,
            Some(_) => NewPath::LeftOut(IGNORED),
        })
    }

    fn directory(&mut self, dir: &[u8]) -> Result<ViewDirectory> {
        if let Some(known) = self.known.get(dir) {
            return Ok(known.clone());
        }
        let mut here = ViewDirectory::default();
        if !dir.is_empty() {
            let parent = self.directory(split(dir).0)?;
            let source = parent.source.enter(parent.source.judge(dir, true)?);
            let is_ignored = source.repository().is_some() && source.standing().ignored;
            let closed = parent.closed.or(is_ignored.then(|| (dir.into(), IGNORED)));
            here = ViewDirectory {
                source,
                closed,
                hidden: parent.hidden || self.hidden.ignores(dir, true),
            };
        }
        let declared = self.snapshot.scope().repositories.iter().any(|it| it.root == dir);
        let pinned = self.snapshot.about.repositories.iter().find(|it| it.root == dir);
        let counts =
            declared || pinned.is_some() || here.closed.is_none() && here.source.admits_source();
        if counts && self.is_real(dir)? {
            let real = path::under(&self.view.root(), dir);
            let reason = match pinned {
                Some(pinned) => pinned.ignored.then_some(IGNORED),
                None => self.is_another_checkout(dir, &real, &here.source)?,
            };
            if let Some(reason) = reason {
                here.source = here.source.enter(Standing::never_source());
                here.closed.get_or_insert((dir.into(), reason));
            } else if let Some(source) = self.enter_repository(dir, &real, declared)? {
                (here.source, here.closed) = (source, None);
            }
            let read = || open_dir(CWD, as_bytes(&real)).map(gitignore).unwrap_or_default();
            here.source.add_ignore_file(dir, read);
        }
        self.known.insert(dir.into(), here.clone());
        Ok(here)
    }

    /// Why a directory that had no repository at the pin holds files that would land loose.
    fn is_another_checkout(
        &self,
        dir: &[u8],
        real: &Path,
        source: &SourceRules,
    ) -> Result<Option<&'static str>> {
        if self.absent_submodules.contains(dir.as_bstr())
            && (!self.index_touched || source.standing().is_entry())
        {
            return Ok(Some(SUBMODULE));
        }
        // Its pointer may hold the path at which only the task sees the view, so it is not followed.
        let pointer = look(&real.join(".git"))?
            .filter(Stat::is_file)
            .and_then(|_| std::fs::read(real.join(".git")).ok());
        let is_linked = |text: &Vec<u8>| split(split(text.trim_end()).0).1 == b"worktrees";
        Ok(pointer.filter(is_linked).map(|_| WORKTREE))
    }

    fn enter_repository(
        &self,
        dir: &[u8],
        real: &Path,
        declared: bool,
    ) -> Result<Option<SourceRules>> {
        if !declared && look(&real.join(".git"))?.is_none() {
            return Ok(None);
        }
        // What the user's settings ignored at the pin stays ignored in another environment.
        let inside = path::join(dir, b".git");
        let holder = self.snapshot.about.holder(&inside).map(|(it, _)| it.private(USER_EXCLUDES));
        let at_pin = holder.map(|it| self.snapshot.read_at(&it)).transpose()?.flatten();
        let open = |work_tree: &Path| -> Result<SourceRules> {
            let repository = Arc::new(Repository::open(work_tree)?);
            let rules = repository.rules(dir, at_pin.as_deref().unwrap_or_default())?;
            Ok(SourceRules::new(repository, rules.with(dir, b".pnpm-store/"), self.index_touched))
        };
        match open(real) {
            // If the task has wrecked its `.git`, the real one still has the rules.
            Err(_) if declared => open(&self.snapshot.scope().real(dir)).map(Some),
            opened => Ok(opened.ok()),
        }
    }
}

/// An empty file that has a known placeholder's name, or that is a read-only dot file.
fn is_placeholder(tree_path: &[u8], stat: &Stat) -> bool {
    let is_named = |name: &&str| {
        tree_path
            .strip_suffix(name.as_bytes())
            .is_some_and(|dir| dir.is_empty() || dir.ends_with(b"/"))
    };
    let sealed = stat.mode & 0o222 == 0 && split(tree_path).1.starts_with(b".");
    stat.is_file() && stat.size == 0 && (sealed || PLACEHOLDERS.iter().any(is_named))
}
