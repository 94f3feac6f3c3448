//! Whether a path that the snapshot's source lacks has become source in a view.

use std::rc::Rc;

use bstr::BString;
use rustc_hash::FxHashMap;
use rustix::fs::CWD;

use super::look;
use crate::git::{Repository, Rules};
use crate::path::{self, as_bytes, below, split};
use crate::pin::{gitignore, open_dir};
use crate::stat::Stat;
use crate::view::Backing;
use crate::{Result, Snapshot, View};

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

pub enum Verdict {
    Source,
    /// A directory, or a path that came and went.
    Nothing,
    LeftOut(&'static str),
}

#[derive(Clone, Default)]
struct Place {
    /// The innermost repository, with the tree path of its work tree.
    repository: Option<(BString, Rc<Repository>)>,
    rules: Rules,
    /// The outermost ignored directory on the way here.
    ignored: Option<BString>,
}

/// What is known of a view's directories, learnt as paths ask for it.
pub struct Directories<'a> {
    view: &'a View,
    snapshot: &'a Snapshot,
    /// An untouched index holds only the pinned source, and is not worth reading.
    index_touched: bool,
    places: FxHashMap<BString, Place>,
    real: FxHashMap<BString, bool>,
}

impl<'a> Directories<'a> {
    pub fn new(view: &'a View, snapshot: &'a Snapshot, git: &[BString]) -> Self {
        let index_touched = view.record.backing == Backing::Worktree
            || git.iter().any(|path| path.ends_with(b"/index"));
        Self { view, snapshot, index_touched, places: Default::default(), real: Default::default() }
    }

    /// Whether a tree path is a directory, reached through no symlink.
    pub fn is_real(&mut self, dir: &[u8]) -> Result<bool> {
        if let Some(known) = self.real.get(dir).or(dir.is_empty().then_some(&true)) {
            return Ok(*known);
        }
        let real = self.is_real(split(dir).0)?
            && look(&path::under(&self.view.root(), dir))?.is_some_and(|stat| stat.is_dir());
        self.real.insert(dir.into(), real);
        Ok(real)
    }

    /// The ignored directory that keeps a path from being source, if there is one.
    pub fn ignored_parent(&mut self, tree_path: &[u8]) -> Result<Option<BString>> {
        let place = self.place(split(tree_path).0)?;
        Ok(if place.ignored.is_none() || self.is_added(&place, tree_path)? {
            None
        } else {
            place.ignored
        })
    }

    /// `stat` is what the view has there.
    pub fn judge(&mut self, tree_path: &[u8], stat: Option<&Stat>) -> Result<Verdict> {
        let place = self.place(split(tree_path).0)?;
        let pinned = self.snapshot.find(tree_path).map(|index| self.snapshot.entry(index));
        let pinned_file = pinned.is_some_and(|entry| !entry.stat.is_dir());
        let shared = self.snapshot.about.shares.iter().any(|it| it.as_bytes() == tree_path);
        Ok(match stat {
            _ if shared => Verdict::Nothing,
            None if pinned.is_some_and(|entry| !entry.is_source()) => Verdict::LeftOut("ignored"),
            None => Verdict::Nothing,
            Some(stat) if stat.is_dir() => match self.place(tree_path)?.ignored {
                Some(root) if root == tree_path => Verdict::LeftOut("ignored"),
                _ => Verdict::Nothing,
            },
            Some(_) if place.repository.is_none() => Verdict::LeftOut("in no repository"),
            Some(_) if pinned_file => Verdict::LeftOut("ignored at the pin"),
            Some(stat) if !stat.is_file() && !stat.is_symlink() => {
                Verdict::LeftOut("a FIFO, socket or device")
            }
            Some(stat) if is_placeholder(tree_path, stat) => {
                Verdict::LeftOut("a sandbox's placeholder")
            }
            Some(_)
                if place.rules.ignores(tree_path, false)
                    && !self.is_added(&place, tree_path)? =>
            {
                Verdict::LeftOut("ignored")
            }
            Some(_) => Verdict::Source,
        })
    }

    /// Whether the view's index holds a path, as after `git add -f`.
    fn is_added(&self, place: &Place, tree_path: &[u8]) -> Result<bool> {
        match &place.repository {
            Some((root, repository)) if self.index_touched => {
                repository.tracks(below(root, tree_path).unwrap_or_default())
            }
            _ => Ok(false),
        }
    }

    fn place(&mut self, dir: &[u8]) -> Result<Place> {
        if let Some(place) = self.places.get(dir) {
            return Ok(place.clone());
        }
        let mut place = if dir.is_empty() { Place::default() } else { self.place(split(dir).0)? };
        if place.ignored.is_none() && place.rules.ignores(dir, true) {
            place.ignored = Some(dir.into());
        }
        let scope = self.snapshot.scope();
        let declared = scope.repositories.iter().any(|repository| repository.root == dir);
        let counts = declared || (place.ignored.is_none() && place.repository.is_some());
        if counts && self.is_real(dir)? {
            let real = path::under(&self.view.root(), dir);
            let repository = match declared {
                // If the task has wrecked its `.git`, the real one still has the rules.
                true => {
                    Some(Repository::open(&real).or_else(|_| Repository::open(&scope.real(dir)))?)
                }
                false => look(&real.join(".git"))?.and_then(|_| Repository::open(&real).ok()),
            };
            if let Some(repository) = repository {
                let rules = repository.rules(dir).with(dir, b".pnpm-store/");
                let repository = Some((dir.into(), Rc::new(repository)));
                place = Place { repository, rules, ignored: None };
            }
            let text = open_dir(CWD, as_bytes(&real)).map(gitignore).unwrap_or_default();
            place.rules = place.rules.with(dir, &text);
        }
        self.places.insert(dir.into(), place.clone());
        Ok(place)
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
