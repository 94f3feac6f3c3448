//! Writing a repository's commits, all through one `git fast-import`.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

use bstr::{BString, ByteSlice};
use iop_overlay::path::{self, quoted};
use iop_overlay::{Result, git};

use super::files::{GitFiles, PathContent};
use super::pending::CommitStep;
use crate::task::Task;

/// The stream's name for its commits. It is reset at the end, so git writes no such ref.
const SCRATCH: &str = "refs/iop-agent/branch";
const SUBJECT_CHARS: usize = 72;

#[derive(Debug, serde::Serialize)]
pub struct BranchCommit {
    pub id: String,
    /// `None` for the user's own uncommitted edits.
    pub task: Option<String>,
    pub subject: String,
}

pub(super) struct FastImport<'a> {
    pub files: &'a mut GitFiles,
    bytes: Vec<u8>,
    author: BString,
    committer: BString,
    /// What the commits so far have made of HEAD's files.
    tip: HashMap<&'a [u8], PathContent>,
    commits: Vec<BranchCommit>,
}

pub(super) fn write(
    files: &mut GitFiles,
    work_tree: &Path,
    steps: &[CommitStep],
) -> Result<Vec<BranchCommit>> {
    let mut stream = FastImport::new(files, work_tree)?;
    steps.iter().try_for_each(|step| stream.step(step))?;
    stream.finish(work_tree)
}

impl<'a> FastImport<'a> {
    /// The first commit will stand on `files.head`.
    pub fn new(files: &'a mut GitFiles, work_tree: &Path) -> Result<Self> {
        let identity = |role: &str| -> Result<BString> {
            let said = git::run(work_tree, &[&"var", &format!("GIT_{role}_IDENT")], b"");
            Ok(said.map_err(|it| it.hint("set git's `user.name` and `user.email`"))?.trim().into())
        };
        let (author, committer) = (identity("AUTHOR")?, identity("COMMITTER")?);
        let (bytes, tip, commits) = Default::default();
        Ok(Self { files, bytes, author, committer, tip, commits })
    }

    pub fn finish(mut self, work_tree: &Path) -> Result<Vec<BranchCommit>> {
        writeln!(self.bytes, "reset {SCRATCH}\n\ndone")?;
        let ids = git::run(work_tree, &[&"fast-import", &"--quiet", &"--done"], &self.bytes)?;
        let named = self.commits.into_iter().zip(ids.lines());
        Ok(named
            .map(|(commit, id)| BranchCommit { id: id.as_bstr().to_string(), ..commit })
            .collect())
    }

    /// Commits those of `files` that differ from the last commit's, if any do.
    pub fn commit_changed(
        &mut self,
        task: &str,
        author: Option<&BString>,
        message: &str,
        files: &[(&'a [u8], PathContent)],
    ) -> Result<()> {
        let mut changes = Vec::new();
        for (path, held) in files {
            changes.extend((self.at_tip(path)? != *held).then_some((*path, held)));
        }
        if changes.is_empty() { Ok(()) } else { self.commit(Some(task), author, message, changes) }
    }

    fn step(&mut self, step: &'a CommitStep) -> Result<()> {
        let (id, mut edits) = (step.landing.task.id(), Vec::new());
        for (path, change) in &step.changes {
            if self.at_tip(path)? != change.old {
                edits.push((&path[..], &change.old));
            }
            // The user may have put a directory in a file's place.
            for dir in path::ancestors(path).filter(|dir| !dir.is_empty()) {
                let is_own = || step.changes.contains_key(&BString::from(dir));
                if self.at_tip(dir)?.is_some() && !is_own() {
                    edits.push((dir, &None));
                }
            }
        }
        if !edits.is_empty() {
            self.commit(None, None, &format!("Uncommitted edits that {id} built on\n"), edits)?;
        }
        let changes = step.changes.iter().map(|(path, change)| (&path[..], &change.new));
        self.commit(
            Some(id),
            None,
            &describe(&step.landing.task, step.landing.landed.undo),
            changes.collect(),
        )
    }

    fn at_tip(&mut self, path: &[u8]) -> Result<PathContent> {
        match self.tip.get(path) {
            Some(held) => Ok(held.clone()),
            None => self.files.in_commit(self.files.head, path),
        }
    }

    fn commit(
        &mut self,
        task: Option<&str>,
        author: Option<&BString>,
        message: &str,
        mut changes: Vec<(&'a [u8], &PathContent)>,
    ) -> Result<()> {
        let (out, mark) = (&mut self.bytes, self.commits.len() + 1);
        writeln!(out, "commit {SCRATCH}\nmark :{mark}")?;
        out.extend(
            [
                b"author ",
                &author.unwrap_or(&self.author)[..],
                b"\ncommitter ",
                &self.committer,
                b"\n",
            ]
            .concat(),
        );
        data(out, message.as_bytes());
        if let (1, Some(head)) = (mark, self.files.head) {
            writeln!(out, "from {head}")?;
        }
        // Deletions come first, for a directory that takes a file's place or the reverse.
        changes.sort_by_key(|(_, held)| held.is_some());
        for (path, held) in changes {
            let inline = held.as_ref().map(|file| self.files.store_large(file)).transpose()?;
            match held.as_ref().zip(inline) {
                None => writeln!(out, "D {}", quoted(path))?,
                Some((file, None)) => {
                    writeln!(out, "M {:o} {} {}", file.mode, file.id, quoted(path))?
                }
                Some((file, Some(content))) => {
                    writeln!(out, "M {:o} inline {}", file.mode, quoted(path))?;
                    data(out, &content);
                }
            }
            self.tip.insert(path, held.clone());
        }
        writeln!(out, "\nget-mark :{mark}")?;
        let subject = message.lines().next().unwrap_or_default().into();
        self.commits.push(BranchCommit { id: String::new(), task: task.map(Into::into), subject });
        Ok(())
    }
}

fn data(out: &mut Vec<u8>, content: &[u8]) {
    for part in [format!("data {}\n", content.len()).as_bytes(), content, b"\n"] {
        out.extend_from_slice(part);
    }
}

/// The task's id, and its agent's last message or else its prompt or command: in the subject if it
/// fits, and otherwise below too.
pub(super) fn describe(task: &Task, undo: bool) -> String {
    let (id, spec) = (task.id(), &task.spec);
    let said = task.agent.last_message.as_deref().filter(|it| !undo && !it.trim().is_empty());
    let asked = said.or(spec.work()).unwrap_or("work done in its view");
    let asked = asked.trim().replace(|it: char| it.is_control() && !"\n\t".contains(it), "");
    let whole = format!("{}{id}: {asked}", if undo { "Undo " } else { "" });
    let first = whole.lines().next().unwrap_or_default();
    let subject: String = first.chars().take(SUBJECT_CHARS).collect();
    let body = if subject == whole { String::new() } else { format!("{asked}\n\n") };
    format!("{}\n\n{body}Iop-Task: {id}\n", subject.trim_end())
}
