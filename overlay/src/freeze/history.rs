//! What a task did to a repository's history: its stashes, its branches, and others' commits.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use bstr::{BString, ByteSlice};
use gix::ObjectId;

use super::inspection::{Finding, FindingKind, Inspection, REFS, real_commits};
use crate::git::{Repository, run_in_view};
use crate::snapshot::Pinned;
use crate::view::checkout;
use crate::{Operation, Result};

pub(super) struct TaskHistory<'a> {
    pinned: &'a Pinned,
    repository: Repository,
    head: Option<String>,
    /// For a linked worktree, whose other refs are the user's: its own branch.
    linked: Option<String>,
    /// HEAD's moves since the pin.
    moves: Vec<HeadMove>,
    /// Commits that the task did not make, with all behind them.
    others: BTreeSet<String>,
}

struct HeadMove {
    from: String,
    to: String,
    /// Such as `commit: Fix it` or `checkout: moving from main to side`.
    message: String,
}

impl HeadMove {
    /// Whether HEAD went to a commit that existed already.
    fn is_jump(&self) -> bool {
        let (action, rest) = self.message.split_once(": ").unwrap_or((&self.message, ""));
        ["checkout", "reset"].contains(&action)
            || ["(start)", "(finish)", "(abort)", "(reset)"].iter().any(|it| action.ends_with(it))
            || !action.starts_with("commit") && rest.to_lowercase().starts_with("fast-forward")
    }
}

impl<'a> TaskHistory<'a> {
    /// `None` if the task changed no ref there.
    pub fn read(inspection: &Inspection, pinned: &'a Pinned) -> Result<Option<Self>> {
        let Some(repository) = inspection.changed(pinned, &[&REFS[..], &["MERGE_HEAD"]].concat())
        else {
            return Ok(None);
        };
        let Ok(head) = repository.head() else { return Ok(None) };
        let is_linked = checkout::is_linked(inspection.view, pinned);
        let file =
            |name: &str| fs::read(repository.local().git_dir().join(name)).unwrap_or_default();
        let (log, before) =
            (file("logs/HEAD"), inspection.snapshot.read_at(&pinned.private("logs/HEAD"))?);
        let before: BTreeSet<&[u8]> = before.iter().flat_map(|text| text.lines()).collect();
        let moves = log.lines().filter(|line| !before.contains(line)).filter_map(|line| {
            let (ids, message) = line.split_once_str("\t").unwrap_or((line, b""));
            let mut ids = ids.fields().map(|it| it.as_bstr().to_string());
            Some(HeadMove {
                from: ids.next()?,
                to: ids.next()?,
                message: message.as_bstr().to_string(),
            })
        });
        let (moves, mut others) = (moves.collect(), real_commits(inspection.snapshot, pinned)?);
        let fetched = file("FETCH_HEAD");
        let fetched =
            fetched.lines().filter_map(|line| ObjectId::from_hex(line.fields().next()?).ok());
        others.extend(fetched.map(|id| id.to_string()));
        let linked =
            is_linked.then(|| checkout::linked_branch(inspection.view, pinned)).transpose()?;
        let linked = linked.map(Option::unwrap_or_default);
        let mut history = Self { pinned, repository, head: head.commit, linked, moves, others };
        let remotes =
            history.git(&["for-each-ref", "--format=%(objectname)", "refs/remotes"], [])?;
        history.others.extend(remotes);
        Ok(Some(history))
    }

    /// The lines that git prints, given some on its input.
    fn git(
        &self,
        arguments: &[&str],
        input: impl IntoIterator<Item = String>,
    ) -> Result<Vec<String>> {
        let input: String = input.into_iter().map(|line| line + "\n").collect();
        let said = run_in_view(&self.repository.work_tree, arguments, input.as_bytes())?;
        Ok(said.lines().map(|line| line.as_bstr().to_string()).collect())
    }

    /// The commits that some `tips` have, and no `bases`. Newest first.
    fn commits<'t>(
        &self,
        tips: impl IntoIterator<Item = &'t String>,
        bases: impl IntoIterator<Item = &'t String>,
    ) -> Result<Vec<String>> {
        let bases: BTreeSet<_> = bases.into_iter().collect();
        let tips: Vec<_> = tips.into_iter().filter(|it| !bases.contains(it)).cloned().collect();
        if tips.is_empty() {
            return Ok(tips);
        }
        let input = tips.into_iter().chain(bases.iter().map(|id| format!("^{id}")));
        self.git(&["rev-list", "--ignore-missing", "--stdin"], input)
    }

    pub fn findings(
        &self,
        is_idle: bool,
        operations: &[(BString, &Operation)],
    ) -> Result<Vec<Finding>> {
        // A merge has all its work in the files from the start. A sequence has not.
        let dir = self.repository.local().git_dir().to_owned();
        let is_sequence =
            ["rebase-merge", "rebase-apply", "sequencer"].iter().any(|it| dir.join(it).exists());
        let under_way = self.repository.operation_under_way().filter(|_| is_sequence);
        Ok(vec![
            Finding::naming(FindingKind::Stash, is_idle, self.stashes()?),
            Finding::naming(FindingKind::SideBranch, is_idle, self.side_branches()?),
            Finding::naming(
                FindingKind::UnfinishedOperation,
                true,
                Vec::from_iter(under_way.map(Into::into)),
            ),
            self.others_commits(operations)?,
        ])
    }

    /// A view starts with none.
    fn stashes(&self) -> Result<Vec<String>> {
        let log = fs::read(self.repository.local().common_dir().join("logs/refs/stash"))
            .unwrap_or_default();
        let messages = log.lines().rev().filter_map(|line| line.split_once_str("\t")).enumerate();
        let is_own = |message: &[u8]| {
            self.linked.as_ref().is_none_or(|branch| message.contains_str(format!("n {branch}:")))
        };
        let own = messages.filter(|(_, (_, message))| is_own(message));
        Ok(own.map(|(age, _)| format!("stash@{{{age}}}")).collect())
    }

    fn side_branches(&self) -> Result<Vec<String>> {
        let mut left = BTreeMap::new();
        for HeadMove { from, message, .. } in &self.moves {
            let name =
                message.strip_prefix("checkout: moving from ").and_then(|it| it.split(' ').next());
            left.extend(name.map(|name| (name, from)));
        }
        let listed = self.git(
            &["for-each-ref", "--format=%(objectname) %(refname:lstrip=2)", "refs/heads"],
            [],
        )?;
        let branches = listed.iter().filter_map(|line| line.split_once(' '));
        let branches =
            branches.filter(|(_, name)| self.linked.is_none() || left.contains_key(name));
        let mut tips: Vec<(String, String)> =
            branches.map(|(id, name)| (id.into(), name.into())).collect();
        let detached = left.iter().filter(|(name, id)| name == &&id.as_str());
        tips.extend(detached.map(|(_, id)| (id.to_string(), format!("{id:.8} (detached)"))));
        let bases = self.others.iter().chain(&self.head).chain(&self.pinned.start);
        let own = BTreeSet::from_iter(self.commits(tips.iter().map(|tip| &tip.0), bases)?);
        Ok(tips.into_iter().filter(|(id, _)| own.contains(id)).map(|(_, name)| name).collect())
    }

    /// The commits that HEAD has gained and the task did not make, if their changes would land.
    fn others_commits(&self, operations: &[(BString, &Operation)]) -> Result<Finding> {
        let merging = fs::read_to_string(self.repository.local().git_dir().join("MERGE_HEAD"))
            .unwrap_or_default();
        let tips: Vec<String> =
            self.head.iter().cloned().chain(merging.lines().map(Into::into)).collect();
        let mut gained = self.commits(&tips, &self.pinned.start)?;
        if !gained.is_empty() {
            let mut own = BTreeSet::from_iter(self.commits(&tips, &self.others)?);
            // What the task has pushed is on a remote too.
            own.extend(self.moves.iter().filter(|it| !it.is_jump()).map(|it| it.to.clone()));
            gained.retain(|id| !own.contains(id));
        }
        if gained.is_empty() {
            return Ok(Finding::on(FindingKind::OthersCommits, Vec::new()));
        }
        let list = ["diff-tree", "--stdin", "-r", "-z", "--root", "--name-only", "--no-commit-id"];
        let changed =
            run_in_view(&self.repository.work_tree, &list, (gained.join("\n") + "\n").as_bytes())?;
        let changed: BTreeSet<&[u8]> = changed.split_str("\0").collect();
        let landing = operations.iter().filter(|(path, _)| changed.contains(&path[..]));
        let mut finding =
            Finding::on(FindingKind::OthersCommits, landing.map(|it| it.1.at.clone()).collect());
        if !finding.paths.is_empty() {
            let arguments =
                ["log", "--no-walk=unsorted", "--no-show-signature", "--format=%h %s", "--stdin"];
            finding.names = self.git(&arguments, gained)?;
        }
        Ok(finding)
    }

    /// If HEAD has jumped to a history that lacks the view's start: the last commit that both have,
    /// which is null where there is none.
    pub fn departure(&self) -> Result<Option<ObjectId>> {
        let Some((head, start)) = self.head.as_ref().zip(self.pinned.start.as_ref()) else {
            return Ok(None);
        };
        // An amend replaces the commit and keeps the files.
        if head == start || !self.moves.iter().any(|it| it.is_jump() && it.from != it.to) {
            return Ok(None);
        }
        let base = self.git(&["merge-base", head, start], []).unwrap_or_default().pop();
        Ok(match base {
            Some(base) if base == *start => None,
            Some(base) => Some(base.parse()?),
            None => Some(self.pinned.ids().null()),
        })
    }
}
