//! Whether a task's files lack work that the workspace had at the pin, as they do after
//! `git reset --hard` or `git checkout REV -- FILE`, whatever the task did with them next.

use std::collections::{BTreeMap, BTreeSet};

use bstr::BString;
use bytes::Bytes;
use gix::ObjectId;
use gix::diff::blob::{Algorithm, Diff, InternedInput};

use super::inspection::{Finding, FindingKind, Inspection};
use crate::git::{Cleaner, Notes, Repository, attribute_files};
use crate::path::{self, as_path};
use crate::snapshot::Pinned;
use crate::{Contents, Operation, Result, Version};

/// Larger files are compared only whole.
const TEXT_LIMIT: u64 = 8 << 20;

/// A file as git stores it.
struct StoredForm {
    mode: u32,
    id: ObjectId,
    /// `None` unless it is text that can be compared by lines.
    text: Option<Bytes>,
}

#[derive(Clone, Copy, PartialEq)]
enum EditCircumstance {
    Plain,
    /// Git has put the committed version in the view, so a change that is missing was lost, not
    /// replaced on purpose.
    WentBack,
    /// A sync showed one of the user's changes as a conflict, which may be settled either way.
    SettledConflict,
}

fn identity(file: &Option<StoredForm>) -> Option<(u32, ObjectId)> {
    file.as_ref().map(|it| (it.mode, it.id))
}

impl Inspection<'_> {
    /// `departure` is the commit that the task went back to, if it did.
    pub(super) fn undone_work(
        &self,
        pinned: &Pinned,
        operations: &[(BString, &Operation)],
        departure: Option<ObjectId>,
    ) -> Result<Vec<Finding>> {
        if operations.is_empty() || departure.is_none() && pinned.start == pinned.head.commit {
            return Ok(Vec::new());
        }
        let dirty = Notes::read(self.snapshot, pinned)?.dirty;
        let added = self.frozen.operations.iter().filter(|it| it.old.is_none());
        let added: BTreeSet<_> = added.filter_map(|it| Some(it.new?.hash)).collect();
        let is_renamed = |it: &Operation| {
            it.new.is_none() && it.old.is_some_and(|old| added.contains(&old.hash))
        };
        let suspects: Vec<_> = operations
            .iter()
            .filter(|(path, it)| {
                (departure.is_some() || dirty.contains_key(path)) && !is_renamed(it)
            })
            .collect();
        if suspects.is_empty() {
            return Ok(Vec::new());
        }

        let work_tree = path::under(&self.view.root(), &pinned.root);
        let real = Repository::open(&self.snapshot.scope().real(&pinned.root))?;
        let git = Repository::open(&work_tree).map_or_else(|_| real.local(), |it| it.local());
        let read = |path: &[u8]| self.snapshot.read_at(&path::join(&pinned.root, path));
        let attributes = attribute_files(suspects.iter().map(|it| &it.0[..]), read)?;
        let mut cleaner = Cleaner::running_in(&work_tree, &real, &attributes)?;
        let old_tree = departure.and_then(|id| git.find_commit(id).ok()?.tree().ok());
        let mut landed = BTreeMap::<_, Vec<_>>::new();
        for operation in self.predecessors.iter().filter(|_| departure.is_none()) {
            landed.entry(&operation.at).or_default().push(operation);
        }

        let (mut edits, mut commits) = (Vec::new(), Vec::new());
        for (path, operation) in suspects {
            let committed = match departure {
                None => dirty[path]
                    .as_ref()
                    .map(|(mode, id)| (*mode, ObjectId::from_bytes_or_panic(id))),
                Some(_) => {
                    let entry = old_tree
                        .as_ref()
                        .and_then(|it| it.lookup_entry_by_path(as_path(path)).ok()?);
                    entry
                        .filter(|it| it.mode().is_blob_or_symlink())
                        .map(|it| (it.mode().kind() as u32, it.object_id()))
                }
            };
            let mut stored = |version: Option<Version>, from: &dyn Contents| -> Result<_> {
                let Some(Version { kind, hash }) = version else { return Ok(None) };
                let staged = committed.map(|(_, id)| id);
                let blob = cleaner.store(
                    (path, kind),
                    from.locate(hash)?,
                    staged,
                    self.snapshot.store.dir(),
                )?;
                let is_text = blob.content.len() <= TEXT_LIMIT
                    && blob.large.is_none()
                    && !blob.content.is_binary()?;
                let text = is_text.then(|| blob.content.bytes()).transpose()?;
                Ok(Some(StoredForm { mode: kind.git_mode(), id: blob.id, text }))
            };
            // Back through the predecessors' landings, to what the user had.
            let (mut users, mut from): (_, &dyn Contents) = (operation.old, self.frozen);
            for earlier in landed.get(&operation.at).into_iter().flatten().rev() {
                if earlier.new == users {
                    (users, from) = (earlier.old, self.predecessors_contents);
                }
            }
            let (users, new) = (stored(users, from)?, stored(operation.new, self.frozen)?);
            let committed = committed.map(|(mode, id)| {
                let is_small = git.find_header(id).is_ok_and(|it| it.size() <= TEXT_LIMIT);
                let text = is_small.then(|| git.find_blob(id).ok()).flatten();
                StoredForm { mode, id, text: text.map(|mut it| it.take_data().into()) }
            });
            let circumstance = match self.synced {
                _ if departure.is_some() => EditCircumstance::WentBack,
                Some((_, paths)) if paths.contains(&operation.at) => {
                    EditCircumstance::SettledConflict
                }
                _ => EditCircumstance::Plain,
            };
            if is_undone(&committed, &users, &new, circumstance) {
                if dirty.contains_key(path) { &mut edits } else { &mut commits }
                    .push(operation.at.clone());
            }
        }
        Ok(vec![
            Finding::on(FindingKind::UndoesEdits, edits),
            Finding::on(FindingKind::UndoesCommits, commits),
        ])
    }
}

/// Whether `new` lacks the change from `committed` to `users`.
fn is_undone(
    committed: &Option<StoredForm>,
    users: &Option<StoredForm>,
    new: &Option<StoredForm>,
    circumstance: EditCircumstance,
) -> bool {
    let went_back = circumstance == EditCircumstance::WentBack;
    if identity(committed) == identity(users) || identity(new) == identity(users) {
        return false;
    } else if identity(new) == identity(committed) {
        return true;
    }
    let Some(new) = new else { return went_back };
    if let Some((committed, users)) = committed.as_ref().zip(users.as_ref()) {
        if users.mode != committed.mode && new.mode == committed.mode {
            return true;
        } else if users.id == committed.id || users.id == new.id {
            return false;
        }
    }
    let text =
        |file: &Option<StoredForm>| file.as_ref().map_or(Some(Bytes::new()), |it| it.text.clone());
    match (text(committed), text(users), &new.text) {
        (Some(committed), Some(users), Some(new)) => {
            are_lines_undone(&committed, &users, new, circumstance)
        }
        _ => went_back,
    }
}

fn are_lines_undone(
    committed: &[u8],
    users: &[u8],
    new: &[u8],
    circumstance: EditCircumstance,
) -> bool {
    let diff = |before, after| {
        let input = InternedInput::new(before, after);
        let mut diff = Diff::compute(Algorithm::Histogram, &input);
        diff.postprocess_lines(&input);
        diff
    };
    let (edits, since_users, since_committed) =
        (diff(committed, users), diff(users, new), diff(committed, new));
    let changes: Vec<_> = since_committed.hunks().map(|hunk| hunk.before).collect();
    let lines: Vec<&[u8]> = users.split_inclusive(|byte| *byte == b'\n').collect();
    let (mut any_gone, mut all_gone, mut any_restored) = (false, true, false);
    for hunk in edits.hunks() {
        let old = &hunk.before;
        let back = old.clone().filter(|line| !since_committed.is_removed(*line)).count();
        let next = changes.get(changes.partition_point(|it| it.end < old.start));
        // The committed text stands there as it did: for an insertion, the lines around it.
        let restored = match old.is_empty() {
            true => !committed.is_empty() && next.is_none_or(|it| it.start > old.end),
            false => 2 * back > old.len(),
        };
        // A blank line or a lone brace is matched by chance.
        let is_telling =
            |line: &u32| lines[*line as usize].trim_ascii().len() > 1 || hunk.after.len() == 1;
        let survives =
            hunk.after.clone().filter(is_telling).any(|line| !since_users.is_removed(line));
        let gone =
            !survives && (restored || hunk.after.clone().any(|line| since_users.is_removed(line)));
        (any_gone, all_gone) = (any_gone || gone, all_gone && gone);
        any_restored |= gone && restored;
    }
    match circumstance {
        EditCircumstance::WentBack => any_gone,
        EditCircumstance::Plain => all_gone && any_restored,
        EditCircumstance::SettledConflict => all_gone && any_restored && edits.hunks().count() > 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Replaces, inserts before or deletes the line `at` of the original text.
    fn edit(lines: &mut Vec<String>, at: usize, how: u8, text: String) {
        let at = lines.iter().position(|it| *it == format!("line {at}\n")).unwrap();
        match how {
            0 => lines[at] = text,
            1 => lines.insert(at, text),
            _ => _ = lines.remove(at),
        }
    }

    #[test]
    fn an_edit_of_the_committed_text_is_told_from_one_of_the_users() {
        let mut rng = fastrand::Rng::with_seed(5);
        for round in 0..2000 {
            let committed: Vec<_> = (0..60).map(|at| format!("line {at}\n")).collect();
            let mut places: Vec<usize> = (0..20).map(|at| 3 * at + 1).collect();
            rng.shuffle(&mut places);
            let (mut users, mut reset) = (committed.clone(), committed.clone());
            for at in places.drain(..rng.usize(1..5)) {
                edit(&mut users, at, rng.u8(..3), format!("user {at}\n"));
            }
            let mut kept = users.clone();
            for at in places.drain(..rng.usize(1..5)) {
                let how = rng.u8(..3);
                edit(&mut kept, at, how, format!("task {at}\n"));
                edit(&mut reset, at, how, format!("task {at}\n"));
            }
            let (committed, users) = (committed.concat(), users.concat());
            let undone = |new: &str, circumstance| {
                are_lines_undone(
                    committed.as_bytes(),
                    users.as_bytes(),
                    new.as_bytes(),
                    circumstance,
                )
            };
            for circumstance in [EditCircumstance::Plain, EditCircumstance::WentBack] {
                assert!(undone(&reset.concat(), circumstance), "{round}");
                assert!(!undone(&kept.concat(), circumstance), "{round}");
            }
            assert!(
                !undone(&kept.concat().replace("user", "reworded"), EditCircumstance::Plain),
                "{round}"
            );
        }
    }
}
