//! Which of the landings' changes HEAD lacks.
//!
//! This is decided for each path, because the user may have committed some paths and not others.

use std::collections::{BTreeMap, HashSet};

use bstr::BString;
use gix::ObjectId;
use iop_overlay::{Contents, Operation, Result, Version};

use super::files::{GitFiles, PathContent};
use super::landings::{LandedWork, RepositoryPart};

/// One landing's commit.
pub(super) struct CommitStep<'a> {
    pub landing: &'a LandedWork,
    pub changes: BTreeMap<&'a BString, HeldChange>,
}

pub struct HeldChange {
    pub old: PathContent,
    pub new: PathContent,
}

enum InHead {
    Lacks(Box<HeldChange>),
    Has,
    /// Later commits changed the same lines.
    Overtaken,
}

/// The steps in landing order, and the paths on which HEAD has overtaken a landing.
pub(super) fn steps<'a>(
    files: &mut GitFiles,
    parts: &'a [RepositoryPart],
) -> Result<(Vec<CommitStep<'a>>, Vec<&'a BString>)> {
    let (mut steps, mut overtaken) = (Vec::new(), Vec::new());
    // A HEAD that has one landing on a path has all earlier ones.
    let mut settled = HashSet::new();
    for part in parts.iter().rev() {
        let (then, mut changes) = (part.head.map(str::parse).transpose()?, BTreeMap::new());
        for (path, operation) in &part.operations {
            if settled.contains(path) {
                continue;
            }
            let change = convert(files, part.landing, path, operation)?;
            match judge(files, then, path, change)? {
                InHead::Lacks(change) => _ = changes.insert(path, *change),
                InHead::Has => _ = settled.insert(path),
                InHead::Overtaken => overtaken.extend(settled.insert(path).then_some(path)),
            }
        }
        steps.push(CommitStep { landing: part.landing, changes });
    }
    steps.reverse();
    for undo in 0..steps.len() {
        if steps[undo].landing.landed.undo {
            cancel(files, &mut steps[..=undo])?;
        }
    }
    for step in &mut steps {
        step.changes.retain(|_, change| change.old != change.new);
    }
    steps.retain(|step| !step.changes.is_empty());
    Ok((steps, overtaken))
}

fn convert(
    files: &mut GitFiles,
    landing: &LandedWork,
    path: &[u8],
    of: &Operation,
) -> Result<HeldChange> {
    let mut add = |it: Version| files.add(path, it.kind, landing.change_set.locate(it.hash)?);
    Ok(HeldChange {
        old: of.old.map(&mut add).transpose()?,
        new: of.new.map(&mut add).transpose()?,
    })
}

/// `then` is the commit that HEAD was at when the change landed.
fn judge(
    files: &mut GitFiles,
    then: Option<ObjectId>,
    path: &[u8],
    change: HeldChange,
) -> Result<InHead> {
    if then == files.head {
        return Ok(InHead::Lacks(change.into()));
    }
    let now = files.in_commit(files.head, path)?;
    // Where nothing is uncommitted, the change was committed, or else dropped on purpose.
    if now == change.new || now == files.on_disk(path)? {
        return Ok(InHead::Has);
    } else if now == change.old {
        return Ok(InHead::Lacks(change.into()));
    }
    // Commits have changed the path since, with the landing or around it, as a pull does.
    let before =
        if files.is_pruned(then)? { change.old.clone() } else { files.in_commit(then, path)? };
    Ok(match change.carried(files, &before, &now)? {
        Some(change) if change.new == now || change.new == change.old => InHead::Has,
        Some(change) => InHead::Lacks(change.into()),
        None => InHead::Overtaken,
    })
}

impl HeldChange {
    /// The same change, on a file that went from `from` to `to`. `None` if they conflict.
    fn carried(
        &self,
        files: &GitFiles,
        from: &PathContent,
        to: &PathContent,
    ) -> Result<Option<Self>> {
        let both = files.carry(&self.old, from, to)?.zip(files.carry(&self.new, from, to)?);
        Ok(both.map(|(old, new)| Self { old, new }))
    }
}

/// Empties the last step, which is an undo, and the landing that it took back, and takes that
/// landing's lines out of the steps between. Both stay if those steps cannot do without them.
fn cancel(files: &GitFiles, steps: &mut [CommitStep]) -> Result<()> {
    let (undo, earlier) = steps.split_last_mut().expect("it ends in the undo");
    let is_same_task = |it: &CommitStep| it.landing.landed.task == undo.landing.landed.task;
    let Some(first) = earlier.iter().rposition(is_same_task) else { return Ok(()) };
    let (undone, between) = earlier[first..].split_first_mut().expect("it was just found");
    if !undone.changes.keys().eq(undo.changes.keys()) {
        return Ok(());
    }
    let mut without = Vec::new();
    for (index, step) in between.iter().enumerate() {
        for (path, change) in &step.changes {
            let Some(HeldChange { old, new }) = undone.changes.get(path) else { continue };
            let Some(change) = change.carried(files, new, old)? else { return Ok(()) };
            without.push((index, *path, change));
        }
    }
    for (index, path, change) in without {
        between[index].changes.insert(path, change);
    }
    undone.changes.clear();
    undo.changes.clear();
    Ok(())
}
