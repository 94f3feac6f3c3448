//! Reading a git repository: its HEAD, its index and its ignore rules.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bstr::ByteSlice;
use gix::ObjectId;
use gix::index::entry::Flags;
use gix::sec::Permission;
use rustix::fs::CWD;

use super::config::{self, GitSetting, SettingSource};
use super::ignore::IgnoreRules;
use super::reftable;
use crate::path::{self, as_bytes};
use crate::snapshot::Head;
use crate::stat::Stat;
use crate::{Context, Result};

/// In a view's `info/exclude`, the line before one that only keeps `git status` quiet.
pub(crate) const NESTED: &str = "# iop-agent: a nested repository";

/// A git work tree: of the workspace, or of a view.
pub struct Repository {
    git: gix::ThreadSafeRepository,
    pub(crate) work_tree: PathBuf,
    pub(crate) reftable: bool,
    /// The commit that stands in for HEAD, for a snapshot of another revision.
    revision: Option<ObjectId>,
    index: OnceLock<Result<StagedFiles>>,
    settings: OnceLock<Result<Vec<GitSetting>>>,
    configured: OnceLock<Result<gix::ThreadSafeRepository>>,
}

pub(crate) struct StagedFiles {
    pub state: gix::index::State,
    /// Of the file, from before it was read.
    pub stat: Stat,
}

/// The index entries below one directory, so that a walk searches few of them for each name.
#[derive(Clone, Default)]
pub struct TrackedRange {
    /// `None` is all of them.
    entries: Option<Range<usize>>,
    /// The length of the directory's path, with its slash.
    prefix: usize,
}

impl TrackedRange {
    pub(crate) fn none() -> Self {
        Self { entries: Some(0..0), prefix: 0 }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.as_ref().is_some_and(Range::is_empty)
    }
}

impl Repository {
    /// Opens the repository whose `.git` is in `work_tree`, whatever `GIT_DIR` and its kin say.
    pub fn open(work_tree: &Path) -> Result<Self> {
        let mut permissions = gix::open::Permissions::all();
        permissions.config = gix::open::permissions::Config::isolated();
        permissions.env.objects = Permission::Deny;
        let options = gix::open::Options::default().permissions(permissions).open_path_as_is(true);
        let git = gix::ThreadSafeRepository::open_opts(work_tree.join(".git"), options)
            .at("open the repository", work_tree)?;
        let storage = git.to_thread_local().config_snapshot().string("extensions.refStorage");
        let reftable = storage.is_some_and(|storage| storage != "files");
        let (revision, index, settings, configured) = Default::default();
        Ok(Self {
            git,
            work_tree: work_tree.into(),
            reftable,
            revision,
            index,
            settings,
            configured,
        })
    }

    /// This repository as if it had `commit` checked out, with HEAD detached. `state` lists its files.
    pub(crate) fn at_revision(&self, commit: ObjectId, state: gix::index::State) -> Self {
        let stat = Stat { mtime: crate::stat::now() + crate::stat::SECOND, ..Stat::default() };
        Self {
            git: self.git.clone(),
            work_tree: self.work_tree.clone(),
            reftable: self.reftable,
            revision: Some(commit),
            index: Ok(StagedFiles { state, stat }).into(),
            settings: self.settings.clone(),
            configured: self.configured.clone(),
        }
    }

    /// For objects and refs. It knows only the repository's own config file.
    pub fn local(&self) -> gix::Repository {
        local(&self.git)
    }

    /// With the configuration that git obeys in the work tree. Git is asked for that once.
    pub fn configured(&self) -> Result<gix::Repository> {
        let configure = || -> Result<_> {
            let (mut git, text) = (self.local(), config::render(self.settings()?));
            let origin = gix::config::file::Metadata::api();
            let file =
                gix::config::File::from_bytes_no_includes(&text, origin, Default::default())?;
            let mut config = git.config_snapshot_mut();
            *config = file;
            config.commit()?;
            Ok(git.into_sync())
        };
        let read = || configure().at("read the git settings of", &self.work_tree);
        self.configured.get_or_init(read).as_ref().map(local).map_err(Clone::clone)
    }

    /// The settings that git obeys in the work tree, weakest first.
    pub(crate) fn settings(&self) -> Result<&[GitSetting]> {
        self.settings.get_or_init(|| self.ask(false)).as_deref().map_err(Clone::clone)
    }

    pub(crate) fn ask(&self, insist: bool) -> Result<Vec<GitSetting>> {
        config::ask(&self.work_tree, &self.local().common_dir().join("config"), insist)
    }

    /// False if git refuses the repository, as another user's that `safe.directory` does not list.
    pub(crate) fn is_trusted(&self) -> Result<bool> {
        Ok(self.settings()?.iter().any(|it| it.source == SettingSource::Repository))
    }

    /// Its own git directory, and the one that it shares with its linked worktrees.
    pub(crate) fn dirs(&self) -> Result<(PathBuf, PathBuf)> {
        let (git, resolve) = (self.local(), |dir: &Path| dir.canonicalize().at("resolve", dir));
        Ok((resolve(git.git_dir())?, resolve(git.common_dir())?))
    }

    /// The text of `core.excludesFile`, if there is such a file.
    pub(crate) fn user_excludes(&self) -> Result<Option<Vec<u8>>> {
        let git = self.configured()?;
        let config = git.config_snapshot();
        let path = match config.string("core.excludesFile") {
            Some(_) => {
                config.trusted_path("core.excludesFile").ok().flatten().map(|it| it.to_path_buf())
            }
            None => gix::path::env::xdg_config("ignore", &mut |name| std::env::var_os(name)),
        };
        Ok(path.and_then(|path| fs::read(self.work_tree.join(path)).ok()))
    }

    /// The text of a file in `info/`, or none.
    pub(crate) fn info(&self, name: &str) -> Vec<u8> {
        fs::read(self.local().common_dir().join("info").join(name)).unwrap_or_default()
    }

    /// The rules from outside the work tree, which is at the tree path `root`. They override those
    /// in the text `weakest`.
    pub(crate) fn rules(&self, root: &[u8], weakest: &[u8]) -> Result<IgnoreRules> {
        let exclude = self.info("exclude").replace(format!("{NESTED}\n"), "#");
        let texts = [weakest, &self.user_excludes()?.unwrap_or_default(), &exclude];
        let none = IgnoreRules::new(super::filters::case(&self.configured()?));
        Ok(texts.iter().fold(none, |rules, text| rules.with(root, text)))
    }

    pub(crate) fn index(&self) -> Result<&StagedFiles> {
        let path = self.git.git_dir().join("index");
        let read = || -> Result<StagedFiles> {
            let (git, stat) = (self.local(), Stat::at(CWD, as_bytes(&path)).unwrap_or_default());
            let (ids, options) = (git.object_hash(), Default::default());
            let mut state = gix::index::File::at_or_default(&path, ids, true, options)?.into();
            expand(&git, &mut state)?;
            Ok(StagedFiles { state, stat })
        };
        self.index.get_or_init(|| read().at("read", &path)).as_ref().map_err(Clone::clone)
    }

    /// Whether the index holds this path, or anything below it.
    pub fn tracks(&self, path: &[u8]) -> Result<bool> {
        Ok(self.find(&TrackedRange::default(), path)?.0)
    }

    /// As [`Self::tracks`], for a path in the directory of `within`. Also gives what is below it.
    pub(crate) fn find(&self, within: &TrackedRange, path: &[u8]) -> Result<(bool, TrackedRange)> {
        if within.is_empty() {
            return Ok((false, TrackedRange::none()));
        }
        let state = &self.index()?.state;
        let range = within.entries.clone().unwrap_or(0..state.entries().len());
        let entries = &state.entries()[range.clone()];
        let rest = |entry: &gix::index::Entry| &entry.path(state).as_bytes()[within.prefix..];
        let first = entries.partition_point(|entry| rest(entry) < path);
        let exact = entries.get(first).is_some_and(|entry| rest(entry) == path);
        let mut below = first..first;
        if !exact {
            let dir = [path, b"/"].concat();
            below.start = entries.partition_point(|entry| rest(entry) < &dir[..]);
            below.end = below.start
                + entries[below.start..].partition_point(|entry| rest(entry).starts_with(&dir));
        }
        let entries = Some(range.start + below.start..range.start + below.end);
        Ok((
            exact || !below.is_empty(),
            TrackedRange { entries, prefix: within.prefix + path.len() + 1 },
        ))
    }

    /// The full name of the branch, and the commit.
    pub(crate) fn head_ref(&self) -> Result<(Option<gix::refs::FullName>, Option<ObjectId>)> {
        if self.revision.is_some() {
            return Ok((None, self.revision));
        } else if self.reftable {
            return reftable::head(&self.work_tree);
        }
        let git = self.local();
        let head = git.head().at("read HEAD in", &self.work_tree)?;
        let commit = match head.id() {
            None if !head.is_unborn() => Some(git.head_id()?),
            id => id,
        };
        Ok((head.referent_name().map(ToOwned::to_owned), commit.map(gix::Id::detach)))
    }

    pub fn head(&self) -> Result<Head> {
        Ok(Head::of(&self.head_ref()?))
    }

    /// The merge, rebase or the like that is under way.
    pub fn operation_under_way(&self) -> Option<&'static str> {
        const MARKS: [(&str, &str); 6] = [
            ("rebase-apply/applying", "am"),
            ("rebase-apply", "rebase"),
            ("rebase-merge", "rebase"),
            ("MERGE_HEAD", "merge"),
            ("CHERRY_PICK_HEAD", "cherry-pick"),
            ("REVERT_HEAD", "revert"),
        ];
        let dir = self.git.git_dir();
        let refs = self.reftable.then(|| reftable::list(&self.work_tree, "*_HEAD").ok()).flatten();
        let is_ref = |mark: &str| refs.iter().flatten().any(|it| it.name == mark);
        let marked = MARKS.iter().find(|(mark, _)| dir.join(mark).exists() || is_ref(mark));
        // Between two commits of a sequence, only its list is left.
        marked.map(|(_, name)| *name).or_else(|| {
            match fs::read(dir.join("sequencer/todo")).ok()?.first()? {
                b'r' => Some("revert"),
                _ => Some("cherry-pick"),
            }
        })
    }
}

fn local(shared: &gix::ThreadSafeRepository) -> gix::Repository {
    let mut git = shared.to_thread_local();
    git.clear_namespace();
    git.objects.ignore_replacements = true;
    // Else an object that the user's `git gc` has just packed could pass for absent.
    git.objects.refresh = gix::odb::store::RefreshMode::AfterAllIndicesLoaded;
    git
}

/// The work tree that holds `dir`.
pub fn discover(dir: &Path) -> Option<PathBuf> {
    let is_git = |git: PathBuf| git.is_file() || git.join("HEAD").exists();
    dir.ancestors().find(|dir| is_git(dir.join(".git"))).map(Path::to_owned)
}

impl Head {
    pub(crate) fn of((name, commit): &(Option<gix::refs::FullName>, Option<ObjectId>)) -> Self {
        let branch = name.as_ref().map(|name| name.shorten().to_string());
        Self { branch, commit: commit.map(|id| id.to_string()) }
    }
}

/// Replaces each directory entry of a sparse index with the files in it.
fn expand(git: &gix::Repository, state: &mut gix::index::State) -> Result<()> {
    let sparse = state.entries().iter().filter(|entry| entry.mode.is_sparse());
    let dirs: Vec<_> = sparse.map(|entry| (entry.path(state).to_owned(), entry.id)).collect();
    if dirs.is_empty() {
        return Ok(());
    }
    state.remove_entries(|_, _, entry| entry.mode.is_sparse());
    for (dir, id) in dirs {
        let below = git.index_from_tree(&id)?;
        for entry in below.entries() {
            let path = path::join(dir.trim_end_with(|it| it == '/'), entry.path(&below));
            let flags = Flags::SKIP_WORKTREE | Flags::EXTENDED;
            state.dangerously_push_entry(entry.stat, entry.id, flags, entry.mode, path.as_ref());
        }
    }
    state.sort_entries();
    Ok(())
}
