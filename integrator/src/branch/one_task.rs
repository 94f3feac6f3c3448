//! One task's work as a branch, without the uncommitted work that its view started on.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::{BString, ByteSlice};
use gix::ObjectId;
use iop_overlay::snapshot::Pinned;
use iop_overlay::{
    ChangeSet, Contents, Error, Fault, Hash, Operation, RepoPath, Result, Snapshot, Version, View,
    git, path,
};

use super::files::{GitFiles, PathContent};
use super::import::{FastImport, describe};
use super::write::{NewBranch, create_all, reference, refuse_taken};
use crate::flow::changes::ViewChanges;
use crate::flow::gate;
use crate::operations::compose;
use crate::resources::Resources;
use crate::task::{Task, TaskEvent, some_of};
use crate::views;

/// Of the commits that iop-agent makes in a view, which hold others' work.
const OWN_EMAIL: &str = "iop-agent@localhost";

/// A task's branch, which has one name in every repository that it changes.
#[derive(Debug)]
pub struct TaskBranch {
    pub name: String,
    pub repositories: Vec<NewBranch>,
}

struct TaskWork<'a> {
    task: &'a Task,
    snapshot: &'a Snapshot,
    operations: &'a [Operation],
    contents: &'a dyn Contents,
    view: Option<&'a View>,
}

/// One path of the change set, as git stores it.
struct PathChange<'a> {
    path: &'a [u8],
    /// What the task started from, which may hold uncommitted edits.
    old: PathContent,
    new: PathContent,
    /// What the branch starts from, and ends with.
    base: PathContent,
    end: PathContent,
}

/// Of what the task's view holds, or of its last revision once it has finished.
pub fn write_task(res: &Resources, task: &Task, name: Option<&str>) -> Result<TaskBranch> {
    name.map(reference).transpose()?;
    let had_view = views::find(&res.storage, &task.key)?.is_some();
    if task.has_landed() || !had_view && task.revision().is_some() {
        return write_revision(res, task, name);
    }
    let view = views::enter(res, &task.key)?;
    if let marked @ [_, ..] = &gate::marked(res, task, &view)?[..] {
        let message = format!("{} still has conflict markers in {}", task.id(), some_of(marked));
        return Err(Error::of(Fault::Refused, message).hint("settle them in its view first"));
    }
    let changes = ViewChanges::read(&res.storage, task, &view)?;
    let (snapshot, mut operations) = (&*changes.snapshot, Vec::new());
    for earlier in landed_earlier(res, task, snapshot.id)? {
        compose(&mut operations, &earlier.operations);
    }
    compose(&mut operations, &changes.operations);
    let operations = &operations[..];
    TaskWork { task, snapshot, operations, contents: &changes, view: Some(&view) }.write(name)
}

/// Of the task's last revision. Its commits come from its view, if it has or keeps one.
pub fn write_revision(res: &Resources, task: &Task, name: Option<&str>) -> Result<TaskBranch> {
    let (storage, revision) =
        (&res.storage, task.revision().ok_or_else(|| task.refusal("has no work"))?);
    let freed = |error: Error| error.hint("gc frees the work of finished tasks");
    let mut parts = landed_earlier(res, task, revision.base.snapshot)?;
    parts.push(storage.change_set(revision.change_set).map_err(freed)?);
    let snapshot = storage.snapshot(revision.base.snapshot).map_err(freed)?;
    let had_view = views::find(storage, &task.key)?.is_some();
    let view =
        (had_view || task.start.is_some()).then(|| views::enter(res, &task.key)).transpose()?;
    let own = view.as_deref().filter(|it| it.record.snapshot == snapshot.id);
    let mut operations = Vec::new();
    parts.iter().for_each(|part| compose(&mut operations, &part.operations));
    let find = |hash| parts.iter().find_map(|it| it.find(hash));
    let contents =
        &|hash| find(hash).ok_or_else(|| Error::new(format!("no revision has content {hash}")));
    let operations = &operations[..];
    let written =
        TaskWork { task, snapshot: &snapshot, operations, contents, view: own }.write(name);
    drop(view);
    if !had_view {
        // Whoever else has opened it meanwhile keeps it.
        let _ = views::unmount(storage, &task.key, Duration::ZERO);
    }
    written
}

/// The revisions that a task landed before its present work, which stands on `snapshot`.
fn landed_earlier(res: &Resources, task: &Task, snapshot: Hash) -> Result<Vec<ChangeSet>> {
    let standing = res.ledger.read(|rows| rows.standing(&task.key))?.len();
    let wanted = standing.saturating_sub(task.has_landed().into());
    if wanted == 0 {
        return Ok(Vec::new());
    }
    let (timeline, mut landed) = (res.ledger.read(|rows| rows.timeline(&task.key))?, Vec::new());
    for (at, entry) in timeline.iter().enumerate() {
        match entry.event {
            TaskEvent::Landed { .. } => {
                landed.extend(Task::replay(&timeline[..at])?.revision().cloned())
            }
            TaskEvent::Undone { .. } => drop(landed.pop()),
            _ => {}
        }
    }
    if landed.len() != standing || landed.iter().any(|it| it.base.snapshot != snapshot) {
        let message = format!("{} has landed work that was made on another snapshot", task.id());
        return Err(Error::of(Fault::Refused, message)
            .hint("land the rest, and `iop-agent branch NAME` commits each part"));
    }
    landed[..wanted].iter().map(|it| res.storage.change_set(it.change_set)).collect()
}

impl TaskWork<'_> {
    fn write(&self, name: Option<&str>) -> Result<TaskBranch> {
        let (scope, mut parts) = (self.snapshot.scope(), BTreeMap::new());
        for operation in self.operations {
            if let Some((pinned, path)) =
                self.snapshot.about.holder(&scope.tree_path(&operation.at)?)
            {
                parts
                    .entry(&pinned.root)
                    .or_insert((pinned, Vec::new()))
                    .1
                    .push((BString::from(path), operation));
            }
        }
        let (mut repositories, mut gits) = (Vec::new(), Vec::new());
        for (pinned, operations) in parts.into_values() {
            let work_tree = scope.real(&pinned.root);
            let mut files = GitFiles::open(&work_tree, operations.iter().map(|it| &it.0[..]))?;
            let changes = self.separate(&mut files, pinned, &operations)?;
            if changes.iter().any(|it| it.base != it.end) {
                repositories.push(self.commit(&mut files, pinned, work_tree, &changes)?);
                gits.push(files.git);
            }
        }
        if repositories.is_empty() {
            return Err(Error::of(
                Fault::Refused,
                format!("{} has no changes to commit", self.task.id()),
            )
            .hint(format!("`iop-agent task diff {}` shows what its view holds", self.task.id())));
        }
        let stem = gix::validate::reference::name_partial_or_sanitize(self.task.id().into());
        for number in 1.. {
            let suffix = if number == 1 { String::new() } else { format!("-{number}") };
            let chosen = name.map_or_else(|| format!("iop/{stem}{suffix}"), Into::into);
            let (reference, each) = (reference(&chosen)?, || gits.iter().zip(&repositories));
            // After a crash, or when asked twice, the branch is there already.
            let found =
                each().map(|(git, new)| existing(git, &reference, new)).collect::<Option<Vec<_>>>();
            if let Some(ids) = found {
                for (branch, ids) in repositories.iter_mut().zip(ids) {
                    branch
                        .commits
                        .iter_mut()
                        .rev()
                        .zip(ids)
                        .for_each(|(commit, id)| commit.id = id);
                }
                return Ok(TaskBranch { name: chosen, repositories });
            }
            match each().try_for_each(|(git, new)| refuse_taken(git, &new.work_tree, &reference)) {
                Err(_) if name.is_none() => {}
                free => {
                    free.and_then(|()| create_all(&repositories, &reference))?;
                    return Ok(TaskBranch { name: chosen, repositories });
                }
            }
        }
        unreachable!("numbers do not end")
    }

    /// Sets `files.head` to the commit that the branch starts at: HEAD at the pin or, if the work
    /// needs what was uncommitted then, HEAD now.
    fn separate<'a>(
        &self,
        files: &mut GitFiles,
        pinned: &Pinned,
        operations: &'a [(BString, &Operation)],
    ) -> Result<Vec<PathChange<'a>>> {
        let then: Option<ObjectId> = pinned.head.commit.as_deref().map(str::parse).transpose()?;
        let mut bases = Vec::from_iter((!files.is_pruned(then)?).then_some(then));
        bases.extend(
            (self.task.overrides.from.is_none() && files.head != then).then_some(files.head),
        );
        let mut entangled: Vec<&RepoPath> = Vec::new();
        for head in bases {
            let (mut changes, mut uncommitted) = (Vec::new(), HashSet::new());
            (files.head, entangled) = (head, Vec::new());
            for (path, operation) in operations {
                let mut add =
                    |it: Version| files.add(path, it.kind, self.contents.locate(it.hash)?);
                let (old, new) = (
                    operation.old.map(&mut add).transpose()?,
                    operation.new.map(&mut add).transpose()?,
                );
                let base = files.in_commit(head, path)?;
                uncommitted.extend(operation.old.filter(|_| base.is_none()).map(|it| it.hash));
                match files.carry(&base, &old, &new)? {
                    Some(end) => changes.push(PathChange { path, old, new, base, end }),
                    None => entangled.push(&operation.at),
                }
            }
            let is_moved = |it: &&Operation| {
                it.old.is_none() && it.new.is_some_and(|it| uncommitted.contains(&it.hash))
            };
            entangled.extend(operations.iter().map(|it| it.1).filter(is_moved).map(|it| &it.at));
            if entangled.is_empty() {
                return Ok(changes);
            }
        }
        let id = self.task.id();
        let message = match &entangled[..] {
            [] => format!("the commit that {id} started from is gone"),
            paths => format!("{id} builds on uncommitted work in {}", some_of(paths)),
        };
        Err(Error::of(Fault::Refused, message)
            .hint("commit that work and run this again; or land the task, and run `iop-agent branch NAME`"))
    }

    /// The task's own commits come first, with only the paths of its change set. So nothing ignored
    /// or uncommitted gets in by way of them.
    fn commit(
        &self,
        files: &mut GitFiles,
        pinned: &Pinned,
        work_tree: PathBuf,
        changes: &[PathChange],
    ) -> Result<NewBranch> {
        let (id, base) = (self.task.id(), files.head.map(|id| id.to_string()));
        let dir = self.view.map(|view| path::under(&view.root(), &pinned.root));
        let own = dir.as_deref().map(|dir| own_commits(dir, pinned)).unwrap_or_default();
        let view =
            dir.filter(|_| !own.is_empty()).map(|dir| GitFiles::open(&dir, std::iter::empty()));
        let (mut view, mut import) = (view.transpose()?, FastImport::new(files, &work_tree)?);
        let mut seen: Vec<PathContent> = changes.iter().map(|it| it.old.clone()).collect();
        for (commit, author, message) in own {
            let (Some(view), mut written) = (&mut view, Vec::new()) else { break };
            for (change, seen) in changes.iter().zip(&mut seen) {
                let held = view.in_commit(Some(commit), change.path)?;
                if held == *seen {
                    continue;
                }
                *seen = held.clone();
                // A version that cannot be carried over waits for a later commit.
                let carried = match held == change.new {
                    true => Some(change.end.clone()),
                    false => match view.export(held)? {
                        Some(held) => import.files.carry(&change.base, &change.old, &held)?,
                        None => None,
                    },
                };
                written.extend(carried.map(|held| (change.path, held)));
            }
            import.commit_changed(id, Some(&author), &message, &written)?;
        }
        let rest: Vec<_> = changes.iter().map(|it| (it.path, it.end.clone())).collect();
        import.commit_changed(id, None, &describe(self.task, false), &rest)?;
        let commits = import.finish(&work_tree)?;
        Ok(NewBranch { work_tree, base, commits })
    }
}

/// The id, the author and the message of each commit that the task made, oldest first.
fn own_commits(dir: &Path, pinned: &Pinned) -> Vec<(ObjectId, BString, String)> {
    let bases: Vec<_> =
        pinned.start.iter().chain(&pinned.head.commit).map(|id| format!("^{id}")).collect();
    let log = "log --first-parent --reverse --no-show-signature --no-notes --encoding=UTF-8 --date=raw -z";
    let mut arguments: Vec<_> =
        log.split(' ').chain(["--format=%H%n%an <%ae> %ad%n%B", "HEAD"]).collect();
    arguments.extend(bases.iter().map(String::as_str).chain(["--"]));
    // A view with no commit, or whose `.git` the task has wrecked, still has its files.
    let text = git::run_in_view(dir, &arguments, b"").unwrap_or_default();
    let commits = text.split_str("\0").filter_map(|entry| {
        let mut fields = entry.splitn_str(3, "\n");
        let (id, author) = (ObjectId::from_hex(fields.next()?).ok()?, fields.next()?);
        Some((id, BString::from(author), fields.next()?.to_str_lossy().into_owned()))
    });
    commits.filter(|(_, author, _)| !author.contains_str(OWN_EMAIL)).collect()
}

/// The commits of a branch that has the same base and trees as `new`, newest first.
fn existing(git: &gix::Repository, reference: &str, new: &NewBranch) -> Option<Vec<String>> {
    let (mut at, mut ids) =
        (git.find_reference(reference).ok()?.try_id().map(gix::Id::detach), Vec::new());
    for commit in new.commits.iter().rev() {
        let (found, made) = (
            git.find_commit(at?).ok()?,
            git.find_commit(commit.id.parse::<ObjectId>().ok()?).ok()?,
        );
        (found.tree_id().ok()? == made.tree_id().ok()?).then_some(())?;
        ids.push(found.id.to_string());
        at = found.parent_ids().next().map(gix::Id::detach);
    }
    (at.map(|id| id.to_string()) == new.base).then_some(ids)
}
