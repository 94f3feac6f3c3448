//! Making the branch in every repository, or in none.

use std::path::{Path, PathBuf};

use iop_overlay::{Context, Error, Result, git, path};

use super::files::GitFiles;
use super::import::{self, BranchCommit};
use super::landings::{self, RepositoryPart};
use super::pending;
use crate::observer::Observer;
use crate::resources::Resources;
use crate::task::some_of;
use crate::workspace_lock::WorkspaceLock;

/// The new branch of one repository.
#[derive(Debug)]
pub struct NewBranch {
    pub work_tree: PathBuf,
    /// HEAD's commit, if there is one yet.
    pub base: Option<String>,
    /// Oldest first, and at least one.
    pub commits: Vec<BranchCommit>,
}

/// Makes the branch in each repository whose HEAD lacks landed work, or in none.
pub fn write(res: &Resources, name: &str) -> Result<Vec<NewBranch>> {
    let reference = reference(name)?;
    if !res.storage.writable {
        return Ok(Vec::new());
    }
    let locked = WorkspaceLock::take(res)?;
    locked.require_own_tree()?;
    locked.require_reconciled()?;
    let (landings, mut branches) = (landings::read(res)?, Vec::new());
    for (work_tree, parts) in landings::by_repository(&landings)? {
        if work_tree.join(".git").exists() {
            branches.extend(commit(&res.observer, work_tree, &parts, &reference)?);
        } else {
            res.observer
                .notice(format!("left out {}: it is no repository now", work_tree.display()));
        }
    }
    create_all(&branches, &reference).map(|()| branches)
}

/// Writes one repository's commits, and no ref.
fn commit(
    observer: &Observer,
    work_tree: PathBuf,
    parts: &[RepositoryPart],
    reference: &str,
) -> Result<Option<NewBranch>> {
    let paths = parts.iter().flat_map(|part| &part.operations).map(|(path, _)| &path[..]);
    let mut files = GitFiles::open(&work_tree, paths)?;
    let (steps, overtaken) = pending::steps(&mut files, parts)?;
    if !overtaken.is_empty() {
        let paths = overtaken.iter().map(|it| path::under(&work_tree, it).display().to_string());
        let paths = some_of(&paths.collect::<Vec<_>>());
        observer.notice(format!("left out landed lines that HEAD has since changed, in {paths}"));
    }
    if steps.is_empty() {
        return Ok(None);
    }
    refuse_taken(&files.git, &work_tree, reference)?;
    let commits = import::write(&mut files, &work_tree, &steps)?;
    Ok(Some(NewBranch { work_tree, base: files.head.map(|id| id.to_string()), commits }))
}

pub(super) fn reference(name: &str) -> Result<String> {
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
pub(super) fn refuse_taken(git: &gix::Repository, work_tree: &Path, reference: &str) -> Result<()> {
    let is_current = git.head_name()?.is_some_and(|it| it.as_bstr() == reference);
    if is_current || matches!(git.try_find_reference(reference), Ok(Some(_))) {
        return Err(Error::usage(format!("{} has {reference} already", work_tree.display()))
            .hint("choose another name"));
    }
    Ok(())
}

pub(super) fn create_all(branches: &[NewBranch], reference: &str) -> Result<()> {
    let update = |verb: &str, branch: &NewBranch| {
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
