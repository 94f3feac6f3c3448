//! The `worktree` fallback: a view whose repositories are linked worktrees of the real ones.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::write::read;
use crate::disk::remove_tree;
use crate::git::{self, Notes};
use crate::path::{self, as_bytes};
use crate::snapshot::Pinned;
use crate::view::record::{Backing, SealedWorktree};
use crate::{Context, Result, Snapshot, View, durable};

/// In the view's directory, so that it moves with it. The name carries the format.
const LINKS: &str = ".iop-worktrees-1";

/// One linked worktree. It is recorded before anything is made in the real repository.
#[derive(Serialize, Deserialize)]
struct LinkedWorktree {
    #[serde(with = "path::text")]
    root: BString,
    #[serde(with = "path::os_text")]
    common_dir: PathBuf,
    /// Its name among the repository's worktrees.
    name: String,
    start: Option<String>,
    real_head: Option<String>,
    /// The full name of its branch. A temporary view has none.
    branch: Option<String>,
}

fn links(view: &View) -> Result<Vec<LinkedWorktree>> {
    let path = view.dir().join(LINKS);
    match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        bytes => serde_json::from_slice(&bytes.at("read", &path)?).at("read", &path),
    }
}

fn save(view: &View, links: &[LinkedWorktree]) -> Result<()> {
    durable::write(&view.dir().join(LINKS), &serde_json::to_vec(links)?)
}

fn write(path: &Path, parts: &[&[u8]]) -> Result<()> {
    let dir = path.parent().unwrap_or(path);
    fs::create_dir_all(dir).and_then(|()| fs::write(path, parts.concat())).at("write", path)
}

/// Submodules and nested repositories that are not declared keep their private metadata.
pub(super) fn is_to_link(view: &View, snapshot: &Snapshot, pinned: &Pinned) -> bool {
    let mut declared = snapshot.scope().repositories.iter();
    view.record.backing == Backing::Worktree && declared.any(|it| it.root == pinned.root)
}

/// The short name of the branch that a linked worktree was given.
pub(crate) fn linked_branch(view: &View, pinned: &Pinned) -> Result<Option<String>> {
    let link = links(view)?.into_iter().find(|it| it.root == pinned.root);
    Ok(link.and_then(|it| Some(it.branch?.strip_prefix("refs/heads/")?.into())))
}

pub(crate) fn is_linked(view: &View, pinned: &Pinned) -> bool {
    view.record.backing == Backing::Worktree
        && path::under(&view.root(), &pinned.private("")).is_file()
}

/// The path by which a view reaches a real git directory. The real path will not do: in a task's
/// namespace that shows the view. So this is a symlink outside the namespace, and a mount inside.
fn passage(view: &View, number: usize) -> PathBuf {
    view.layer().dir.join(format!("git-{number}"))
}

/// Makes the files at `pinned.root` a linked worktree, detached at the commit that views start on.
pub(super) fn link(view: &View, snapshot: &Snapshot, pinned: &Pinned, index: &[u8]) -> Result<()> {
    let mut links = links(view)?;
    let (passage, name) =
        (passage(view, links.len()), format!("iop-{}-{}", view.record.layer, links.len()));
    let link = LinkedWorktree {
        root: pinned.root.clone(),
        common_dir: pinned.common_dir.clone(),
        name: name.clone(),
        start: pinned.start.clone(),
        real_head: pinned.head.commit.clone(),
        branch: None,
    };
    let (own, head) = (link.git_dir(), link.detached());
    links.push(link);
    save(view, &links)?;

    for path in Notes::read(snapshot, pinned)?.objects {
        let real = path::under(&pinned.common_dir, &path);
        if !real.exists() {
            add_object(&real, &read(snapshot, &pinned.private(&path))?).at("write", &real)?;
        }
    }
    // Another task's `git gc` cannot see this view, and would take it for deleted.
    write(&own.join("locked"), &[b"an iop-agent task uses it\n"])?;
    write(&own.join("commondir"), &[b"../..\n"])?;
    write(&own.join("HEAD"), &[head.as_bytes()])?;
    write(&own.join("index"), &[index])?;
    for name in ["info/sparse-checkout", "config.worktree"] {
        if let Ok(text) = fs::read(pinned.git_dir.join(name)) {
            write(&own.join(name), &[&text])?;
        }
    }
    let config = own.join("config.worktree");
    for key in ["core.worktree", "core.bare"].iter().filter(|_| config.exists()) {
        // It fails where the key is not set.
        let _ = git::run(&view.dir(), &[&"config", &"--file", &config, &"--unset-all", key], b"");
    }
    symlink(&pinned.common_dir, &passage).at("write", &passage)?;
    let pointer = passage.join("worktrees").join(name);
    write(
        &path::under(&view.root(), &pinned.private("")),
        &[b"gitdir: ", as_bytes(&pointer), b"\n"],
    )
}

fn add_object(path: &Path, content: &[u8]) -> Result<()> {
    let dir = path.parent().unwrap_or(path);
    fs::create_dir_all(dir)?;
    let mut file = tempfile::NamedTempFile::with_prefix_in("tmp_obj_", dir)?;
    file.write_all(content)?;
    file.as_file().set_permissions(fs::Permissions::from_mode(0o444))?;
    durable::persist(file, path)
}

impl LinkedWorktree {
    fn git_dir(&self) -> PathBuf {
        self.common_dir.join("worktrees").join(&self.name)
    }

    /// The text of a HEAD that is on no branch of the user's.
    fn detached(&self) -> String {
        self.start.clone().unwrap_or_else(|| format!("ref: refs/heads/{}", self.name)) + "\n"
    }

    fn git(&self, arguments: &[&str]) -> Result<BString> {
        let mut all: Vec<&dyn AsRef<std::ffi::OsStr>> = vec![&"--git-dir=."];
        all.extend(arguments.iter().map(|it| it as &dyn AsRef<_>));
        git::run(&self.common_dir, &all, b"")
    }

    /// The first name for a task's branch that is free: `iop/ID`, then `iop/ID-2`, and so on.
    fn free_branch(&self, task: &str) -> Result<String> {
        let taken = self.git(&["for-each-ref", "--format=%(refname)", "refs/heads/iop"])?;
        let task = gix::validate::reference::name_partial_or_sanitize(task.into());
        let suffixes = std::iter::once(String::new()).chain((2..).map(|it| format!("-{it}")));
        let mut names = suffixes.map(|suffix| format!("refs/heads/iop/{task}{suffix}"));
        Ok(names.find(|name| taken.lines().all(|it| it != name.as_bytes())).expect("it has no end"))
    }

    /// Leaves the branch, and deletes it unless it holds commits of the task's.
    fn leave_branch(&mut self) -> Result<()> {
        let Some(branch) = self.branch.take().filter(|_| self.common_dir.exists()) else {
            return Ok(());
        };
        let tip = self.git(&["for-each-ref", "--format=%(objectname)", &branch])?.to_string();
        let (tip, head) = (tip.trim_end(), self.git_dir().join("HEAD"));
        if fs::read(&head).is_ok_and(|text| text == format!("ref: {branch}\n").as_bytes()) {
            let detached = if tip.is_empty() { self.detached() } else { format!("{tip}\n") };
            write(&head, &[detached.as_bytes()])?;
        }
        if [&self.start, &self.real_head].iter().any(|id| id.as_deref() == Some(tip)) {
            self.git(&["update-ref", "-d", &branch, tip])?;
        }
        Ok(())
    }

    /// Puts a HEAD that is detached, or has no commit yet, on a new branch.
    fn enter_branch(&self, branch: &str) -> Result<()> {
        let head = self.git_dir().join("HEAD");
        let text = fs::read_to_string(&head).at("read", &head)?;
        if !text.starts_with("ref:") {
            self.git(&["update-ref", branch, text.trim_end(), ""])?;
        } else if text != self.detached() {
            return Ok(());
        }
        write(&head, &[b"ref: ", branch.as_bytes(), b"\n"])
    }
}

/// Tells the real repositories where the view's worktrees are now, and names their branches for it.
pub(crate) fn worktree_moved(view: &View) -> Result<()> {
    let mut links = links(view)?;
    for number in 0..links.len() {
        let link = &mut links[number];
        let pointer = path::under(&view.root(), &link.root).join(".git");
        write(&link.git_dir().join("gitdir"), &[as_bytes(&pointer), b"\n"])?;
        link.leave_branch()?;
        if !View::is_throwaway(&view.name) {
            link.branch = Some(link.free_branch(&view.name)?);
        }
        save(view, &links)?;
        if let Some(branch) = &links[number].branch {
            links[number].enter_branch(branch)?;
        }
    }
    Ok(())
}

/// Each linked worktree's HEAD and index, for a checkpoint. None, on the other backings.
pub(crate) fn save_worktrees(view: &View) -> Result<Vec<SealedWorktree>> {
    let save = |link: LinkedWorktree| {
        let head = link.git(&["rev-parse", "--verify", &format!("worktrees/{}/HEAD", link.name)]);
        let index = link.git_dir().join("index");
        let index = hex::encode(fs::read(&index).at("read", &index)?);
        Ok(SealedWorktree { head: head.ok().map(|it| it.to_string().trim_end().into()), index })
    };
    links(view)?.into_iter().map(save).collect()
}

pub(crate) fn restore_worktrees(view: &View, saved: &[SealedWorktree]) -> Result<()> {
    for (link, saved) in links(view)?.iter().zip(saved) {
        write(&link.git_dir().join("index"), &[&hex::decode(&saved.index)?])?;
        if let Some(head) = &saved.head {
            git::run(&link.git_dir(), &[&"--git-dir=.", &"update-ref", &"HEAD", head], b"")?;
        }
    }
    Ok(())
}

/// Takes the view's worktrees out of the real repositories, before its files are deleted.
pub(crate) fn forget_worktree(view: &View) -> Result<()> {
    for mut link in links(view)? {
        link.leave_branch()?;
        remove_tree(&link.git_dir())?;
        let _ = fs::remove_dir(link.common_dir.join("worktrees"));
    }
    Ok(())
}

impl View {
    /// For a worktree: each real git directory that it must write, and the path that leads there
    /// from inside a namespace.
    pub fn linked_git_dirs(&self) -> Result<Vec<(PathBuf, PathBuf)>> {
        let links = links(self)?.into_iter().enumerate();
        Ok(links.map(|(number, link)| (link.common_dir, passage(self, number))).collect())
    }
}
