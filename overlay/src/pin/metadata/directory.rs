//! Making a private git directory from the real one.

use std::fs;
use std::path::Path;

use bstr::{BString, ByteSlice};
use parking_lot::Mutex;

use super::commit::CommitInputs;
use super::objects::PrivateFiles;
use super::{config, monitor};
use crate::git::config::{GitSetting, render};
use crate::git::ignore::pattern_of;
use crate::git::notes::{NOTES, Notes, USER_EXCLUDES};
use crate::git::repository::NESTED;
use crate::git::{Repository, reftable};
use crate::path::{self, as_path, below};
use crate::pin::context::Pinning;
use crate::pin::scan::FoundRepository;
use crate::snapshot::Node;
use crate::snapshot::{Head, InstalledGit, Pinned};
use crate::stat::Stat;
use crate::{Context, Hash, Result};

/// Paths in a git directory that are made anew, lead elsewhere, or belong to what the user is in the
/// middle of. A task's `git stash pop` must not find the user's stash.
const DROPPED: [&str; 27] = [
    "commondir",
    "config",
    "config.worktree",
    "gc.log",
    "gc.pid",
    "gitdir",
    "index",
    "info/exclude",
    "info/sparse-checkout",
    "lfs/tmp",
    "logs/HEAD",
    "logs/refs/stash",
    "modules",
    "objects/info/alternates",
    "objects/info/http-alternates",
    "packed-refs",
    "rebase-apply",
    "rebase-merge",
    "refs/bisect",
    "refs/rewritten",
    "refs/stash",
    "refs/worktree",
    "reftable",
    "sequencer",
    "worktrees",
    NOTES,
    USER_EXCLUDES,
];

fn is_kept(path: &[u8]) -> bool {
    let (dir, name) = path::split(path);
    let is_state = name.iter().all(|byte| byte.is_ascii_uppercase() || *byte == b'_')
        || [&b"sharedindex."[..], b"fsmonitor"].iter().any(|start| name.starts_with(start));
    let is_unfinished = [&b"tmp_"[..], b".tmp-"].iter().any(|start| name.starts_with(start));
    !(DROPPED.iter().any(|it| it.as_bytes() == path)
        || name.ends_with(b".lock")
        || (dir.is_empty() && is_state)
        || (path.starts_with(b"objects/") && is_unfinished))
}

impl FoundRepository {
    /// Adds the private `.git` to `work_tree`, whose files are stored. `done` are the repositories
    /// that have theirs, which include all inside this one.
    pub(crate) fn add_metadata(
        &self,
        pin: &Pinning,
        work_tree: &mut Node,
        done: &[Pinned],
    ) -> Result<Pinned> {
        let (root, repository, ignored) = (&self.root[..], &*self.repository, self.ignored);
        let (git, head) = (repository.local(), repository.head_ref()?);
        let (git_dir, common_dir) = repository.dirs()?;
        let earlier = pin.previous.iter().flat_map(|it| &it.about.repositories);
        let installed = InstalledGit::find(done.iter().chain(earlier).next().map(|it| it.git));
        let mut pinned = Pinned {
            root: root.into(),
            head: Head::of(&head),
            git_dir,
            common_dir,
            git: installed,
            ignored,
            reftable: repository.reftable,
            sha256: git.object_hash() == gix::hash::Kind::Sha256,
            ..Pinned::default()
        };
        let made = PrivateFiles {
            pin,
            ids: pinned.ids(),
            dir: pinned.private(""),
            files: Mutex::default(),
        };
        let inner = done.iter().filter_map(|it| Some((below(root, &it.root)?, it)));
        let inner: Vec<_> = inner.collect();

        let (exclude, user) = (self.exclude(pin, &inner)?, repository.user_excludes()?);
        let monitored = installed.can_monitor && !ignored;
        let inputs = CommitInputs {
            repository,
            made: &made,
            work_tree,
            head: head.1,
            inner: &inner,
            excludes: monitored.then_some([Some(&exclude), user.as_deref()]),
            settings: repository.conversion_settings()?,
            ignored,
        };
        start(&inputs, &mut pinned).at("commit the uncommitted work of", &repository.work_tree)?;
        let has_uncommitted = pinned.start != pinned.head.commit;
        let mut config = config::private(repository, &pinned.common_dir, has_uncommitted)?;
        if monitored {
            config.extend(monitor::config().bytes());
        }
        made.file("config", &config)?;
        made.file("info/exclude", &exclude)?;
        user.map(|text| made.file(USER_EXCLUDES, &text)).transpose()?;
        let branch = head.0.as_ref().map(|name| name.as_bstr().as_bytes());
        add_refs(&made, &pinned, branch)?;
        if repository.reftable {
            convert_refs(&made, &repository.work_tree)?;
        }

        // Last, so that it has every object that the HEAD and the index above name.
        let mut dir = repository.copy(pin, &pinned, branch)?;
        // The real directory's own times change with each lock file that comes and goes.
        let (uid, mtime) = (rustix::process::geteuid().as_raw(), work_tree.stat.mtime);
        let like = Stat { uid, mtime, ctime: mtime, ..dir.stat };
        dir.stat = Node::synthetic(b"", dir.stat.mode, None, &like).stat;
        dir.make_dirs(b"refs/heads", &like);
        for (path, blob) in made.files.into_inner() {
            let (parent, name) = path::split(&path);
            let mode = if path.starts_with(b"objects/") { 0o444 } else { 0o644 };
            let file = Node::synthetic(name, libc::S_IFREG | mode, Some(blob), &like);
            dir.make_dirs(parent, &like).insert(file);
        }
        work_tree.insert(dir);
        // Git trusts another user's work tree by its path, which a view need not be at.
        if repository.is_trusted()? {
            work_tree.stat.uid = uid;
        }
        Ok(pinned)
    }

    /// The real `info/exclude`, and lines for what else is no source or is a nested repository.
    fn exclude(&self, pin: &Pinning, inner: &[(&[u8], &Pinned)]) -> Result<Vec<u8>> {
        let mut text = [&self.excludes[..], &self.repository.info("exclude")].concat();
        for (path, pinned) in inner {
            if !self.repository.tracks(path)? {
                let mark = if pinned.ignored { "" } else { NESTED };
                text.extend([b"\n", mark.as_bytes(), b"\n", &pattern_of(path), b"/\n"].concat());
            }
        }
        for path in pin.withheld.iter().filter_map(|it| below(&self.root, it)) {
            if !self.repository.tracks(path)? {
                text.extend([b"\n", &pattern_of(path)[..], b"\n"].concat());
            }
        }
        Ok(text)
    }
}

impl Repository {
    /// The hash of all outside the work tree that decides what git stores for a file.
    fn conversion_settings(&self) -> Result<Hash> {
        let counts = |it: &&GitSetting| matches!(it.parts().0, b"core" | b"filter");
        let mut all = render(self.settings()?.iter().filter(counts));
        all.extend(self.info("attributes"));
        let global = self.configured()?.attribute_global_paths()?;
        all.extend(global.iter().flat_map(fs::read).flatten());
        Ok(Hash::of(&all))
    }

    /// The real git directory, with all that it borrows or links to, but for the ref of `branch`.
    fn copy(&self, pin: &Pinning, pinned: &Pinned, branch: Option<&[u8]>) -> Result<Node> {
        let (git, top) = (self.configured()?, pinned.private(""));
        let alternates = git.objects.store_ref().alternate_db_paths()?;
        let keep = |path: &[u8]| {
            let path = below(&top, path).unwrap_or_default();
            // These describe one object directory, and would be wrong about several in one.
            let is_summary =
                path == b"objects/info" || path.starts_with(b"objects/pack/multi-pack");
            let is_stub = self.reftable && path == b"refs";
            is_kept(path)
                && !is_stub
                && Some(path) != branch
                && (alternates.is_empty() || !is_summary)
        };
        let copy = |real: &Path, at: &[u8]| pin.copy_git_dir(real, &pinned.private(at), &keep);
        let mut dir = copy(&pinned.common_dir, b"")?;
        for link in dir.children.iter_mut().filter(|child| child.stat.is_symlink()) {
            let real = pinned.common_dir.join(as_path(&link.name));
            if real.is_dir() {
                *link = copy(&real, &link.name)?;
            } else if let Ok(content) = fs::read(&real) {
                let blob = Some(pin.writer.add(&content)?);
                *link = Node::synthetic(&link.name, libc::S_IFREG | 0o644, blob, &link.stat);
            }
        }
        dir.children.retain(|child| !child.stat.is_symlink());
        let like = dir.stat;
        for real in alternates.iter().filter(|it| it.is_dir()) {
            merge(dir.make_dirs(b"objects", &like), copy(real, b"objects")?);
        }
        let storage = git.config_snapshot().trusted_path("lfs.storage").ok().flatten();
        if let Some(real) =
            storage.map(|it| pinned.common_dir.join(it.as_path())).filter(|it| it.is_dir())
        {
            merge(dir.make_dirs(b"lfs", &like), copy(&real, b"lfs")?);
        }
        Ok(dir)
    }
}

/// Makes the synthetic commit and the index, or takes the previous snapshot's if they still hold.
fn start(inputs: &CommitInputs, pinned: &mut Pinned) -> Result<()> {
    let made = inputs.made;
    let earlier = made.pin.previous.and_then(|snapshot| {
        let earlier = snapshot.about.repositories.iter().find(|it| it.root == pinned.root)?;
        Some((earlier, Notes::read(snapshot, earlier).ok()?))
    });
    let (earlier, known) = earlier.unzip();
    let known = known.unwrap_or_default();
    pinned.inputs = inputs.hash()?;
    if let Some(earlier) = earlier.filter(|earlier| earlier.inputs == pinned.inputs)
        && made.reuse(&[&known.objects[..], &["index".into(), NOTES.into()]].concat()).is_some()
    {
        (pinned.start, pinned.location) = (earlier.start.clone(), earlier.location.clone());
        pinned.has_submodules = earlier.has_submodules;
        return Ok(());
    }
    let outcome = inputs.commit(&known)?;
    (pinned.start, pinned.location) = (outcome.start.map(|id| id.to_string()), outcome.location);
    pinned.has_submodules = !outcome.notes.gitlinks.is_empty();
    made.file(NOTES, &postcard::to_vec(&outcome.notes)?)
}

/// Puts HEAD on the same branch as the real one, at the commit that a view starts on.
fn add_refs(made: &PrivateFiles, pinned: &Pinned, branch: Option<&[u8]>) -> Result<()> {
    if let Some(branch) = branch {
        made.file("HEAD", &[b"ref: ", branch, b"\n"].concat())?;
    }
    if let Some(start) = &pinned.start {
        made.file(branch.unwrap_or(b"HEAD"), format!("{start}\n").as_bytes())?;
    }
    if let Ok(text) = fs::read(pinned.common_dir.join("packed-refs")) {
        let kept = text.lines_with_terminator().filter(|line| !line.ends_with(b" refs/stash\n"));
        made.file("packed-refs", &BString::from_iter(kept))?;
    }
    for name in ["logs/HEAD", "info/sparse-checkout"] {
        if let Ok(text) = fs::read(pinned.git_dir.join(name)) {
            made.file(name, &text)?;
        }
    }
    Ok(())
}

/// Writes the refs of a reftable repository as files.
fn convert_refs(made: &PrivateFiles, work_tree: &Path) -> Result<()> {
    let is_dropped = |name: &[u8]| DROPPED.iter().any(|it| below(it.as_bytes(), name).is_some());
    let mut packed = Vec::new();
    for it in reftable::list(work_tree, "refs")?.into_iter().filter(|it| !is_dropped(&it.name)) {
        match it.target.is_empty() {
            true => packed.extend([it.id.to_string().as_bytes(), b" ", &it.name, b"\n"].concat()),
            false => made.file(it.name, &[b"ref: ", &it.target[..], b"\n"].concat())?,
        }
    }
    made.file("packed-refs", &packed)
}

/// Adds what only `other` has.
fn merge(dir: &mut Node, other: Node) {
    for child in other.children {
        match dir.find_mut(&child.name) {
            Some(own) if own.stat.is_dir() => merge(own, child),
            Some(_) => {}
            None => dir.insert(child),
        }
    }
}
