//! Landed work as commits on a new branch.
//!
//! `files` turns a landing's bytes into git's, `pending` finds what HEAD lacks, and `import` writes
//! the commits. Refs are made last, once every repository has its commits.

mod files;
mod import;
mod pending;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bstr::BString;
use iop_overlay::path::{self, printable};
use iop_overlay::{ChangeSet, Context, Error, Operation, Result, Scope, git};
use serde::Serialize;

use crate::ledger::Landed;
use crate::task::{Task, some_of};
use crate::workspace::Workspace;
use files::Files;

/// The new branch of one repository.
#[derive(Debug)]
pub struct Branch {
    pub work_tree: PathBuf,
    /// HEAD's commit, if there is one yet.
    pub base: Option<String>,
    /// Oldest first, and at least one.
    pub commits: Vec<Commit>,
}

#[derive(Debug, Serialize)]
pub struct Commit {
    pub id: String,
    /// `None` for the user's own uncommitted edits.
    pub task: Option<String>,
    pub subject: String,
}

struct Landing {
    landed: Landed,
    task: Task,
    change_set: ChangeSet,
}

/// What one landing wrote in one repository.
struct Part<'a> {
    landing: &'a Landing,
    /// The commit that HEAD was at.
    head: Option<&'a str>,
    /// By their paths in that repository.
    operations: Vec<(BString, &'a Operation)>,
}

impl Workspace {
    /// Makes the branch in each repository whose HEAD lacks landed work, or in none.
    pub fn branch(&self, name: &str) -> Result<Vec<Branch>> {
        let reference = reference(name)?;
        if !self.writable {
            return Ok(Vec::new());
        }
        let locked = self.lock()?;
        locked.require_reconciled()?;
        let landings = self.ledger.read(|rows| rows.landings(0))?.into_iter().map(|landed| {
            let (task, mut change_set) =
                (self.task(&landed.task)?, self.change_set(landed.change_set)?);
            // Its undo has left these edits to the user.
            if !landed.undo
                && !landed.skipped.is_empty()
                && !self.ledger.read(|rows| rows.standing(&landed.task))?.contains(&landed)
            {
                change_set.operations.retain(|it| !landed.has_skipped(&it.at));
            }
            Ok(Landing { landed, task, change_set })
        });
        let landings = landings.collect::<Result<Vec<_>>>()?;

        let mut branches = Vec::new();
        for (work_tree, parts) in by_repository(&landings)? {
            if work_tree.join(".git").exists() {
                branches.extend(self.commit(work_tree, &parts, &reference)?);
            } else {
                self.notice(format!("left out {}: it is no repository now", work_tree.display()));
            }
        }
        create_all(&branches, &reference).map(|()| branches)
    }

    /// Writes one repository's commits, and no ref.
    fn commit(
        &self,
        work_tree: PathBuf,
        parts: &[Part],
        reference: &str,
    ) -> Result<Option<Branch>> {
        let paths = parts.iter().flat_map(|part| &part.operations).map(|(path, _)| &path[..]);
        let mut files = Files::open(&work_tree, paths)?;
        let (steps, overtaken) = pending::steps(&mut files, parts)?;
        if !overtaken.is_empty() {
            let paths =
                overtaken.iter().map(|it| path::under(&work_tree, it).display().to_string());
            let paths = some_of(&paths.collect::<Vec<_>>());
            self.notice(format!("left out landed lines that HEAD has since changed, in {paths}"));
        }
        if steps.is_empty() {
            return Ok(None);
        }
        refuse_taken(&files.git, &work_tree, reference)?;
        let commits = import::write(&mut files, &work_tree, &steps)?;
        Ok(Some(Branch { work_tree, base: files.head.map(|id| id.to_string()), commits }))
    }
}

fn reference(name: &str) -> Result<String> {
    let reference = format!("refs/heads/{name}");
    let cause = match gix::validate::reference::branch_name(reference.as_str().into()) {
        Err(error) => error.to_string(),
        Ok(_) if name.starts_with('-') || name == "@" => "git gives it another meaning".into(),
        Ok(_) => return Ok(reference),
    };
    Err(Error::usage(format!("{name:?} cannot name a branch: {cause}"))
        .hint("use a name such as agents/login"))
}

/// HEAD's own branch is taken even before its first commit, since making it would move HEAD.
fn refuse_taken(git: &gix::Repository, work_tree: &Path, reference: &str) -> Result<()> {
    let is_current = git.head_name()?.is_some_and(|it| it.as_bstr() == reference);
    if is_current || matches!(git.try_find_reference(reference), Ok(Some(_))) {
        return Err(Error::usage(format!("{} has {reference} already", work_tree.display()))
            .hint("choose another name"));
    }
    Ok(())
}

/// Each repository's work tree, with its parts of the landings in order.
fn by_repository(landings: &[Landing]) -> Result<BTreeMap<PathBuf, Vec<Part<'_>>>> {
    let mut repositories = BTreeMap::<_, Vec<_>>::new();
    for landing in landings {
        let (scope, mut parts) = (landing.task.scope(), BTreeMap::new());
        for operation in &landing.change_set.operations {
            let tree_path = scope.tree_path(&operation.at)?;
            let (root, head) = holder(scope, &landing.landed, &tree_path).ok_or_else(|| {
                Error::new(format!("no repository held {} when it landed", operation.at))
            })?;
            let part = Part { landing, head, operations: Vec::new() };
            let path = path::below(root, &tree_path).unwrap_or_default().into();
            parts.entry(root.to_vec()).or_insert(part).operations.push((path, operation));
        }
        for (root, part) in parts {
            repositories.entry(scope.real(&root)).or_default().push(part);
        }
    }
    Ok(repositories)
}

/// The root of the innermost repository that held a path at a landing, and its HEAD then.
fn holder<'a, 'p>(
    scope: &Scope,
    landed: &'a Landed,
    tree_path: &'p [u8],
) -> Option<(&'p [u8], Option<&'a str>)> {
    let parent = |path: &&'p [u8]| (!path.is_empty()).then(|| path::split(path).0);
    std::iter::successors(parent(&tree_path), parent).find_map(|dir| {
        let declared = scope.repositories.iter().find(|it| it.root == dir);
        let name = declared.map_or_else(|| printable(dir), |it| it.id.clone());
        Some((dir, landed.heads.get(&name)?.as_deref()))
    })
}

fn create_all(branches: &[Branch], reference: &str) -> Result<()> {
    let update = |verb: &str, branch: &Branch| {
        let tip = &branch.commits.last().expect("a branch has a commit").id;
        let command = format!("{verb} {reference} {tip}\n");
        let arguments = [&"update-ref" as _, &"-m" as _, &"iop-agent branch" as _, &"--stdin" as _];
        git::run(&branch.work_tree, &arguments, command.as_bytes()).map(drop)
    };
    for (done, branch) in branches.iter().enumerate() {
        if let Err(error) = update("create", branch) {
            let undone = branches[..done].iter().try_for_each(|branch| update("delete", branch));
            undone.context(|| format!("{error}; and {reference} is left in some repositories"))?;
            return Err(error.hint("no branch was made; choose another name, or try again"));
        }
    }
    Ok(())
}
