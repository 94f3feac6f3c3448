//! Settling a merge's conflicts file by file, as far as the task's rules allow. Nothing runs here:
//! a file that is to be regenerated is only left as the workspace has it.

use iop_overlay::{Contents, Hash, Operation, RepoPath, Result, Version};

use crate::history::MergedChanges;
use crate::merge::{Conflict, fine, resolutions};
use crate::operations;
use crate::paths::Paths;
use crate::task::{Blocker, SettledFile, Settlement, Task};

/// A conflict that is settled, if the result passes what is still to come.
#[derive(Debug, Clone)]
pub struct SettledConflict {
    pub settlement: Settlement,
    original: Blocker,
}

impl SettledConflict {
    /// The original conflict, with the reason why the settled result does not land.
    pub fn give_up(&self, failure: &Blocker) -> Blocker {
        let Self { settlement, original } = self;
        let evidence =
            format!("{}\nTried: {settlement}. Then {}", original.evidence, failure.detail());
        Blocker { evidence, ..original.clone() }
    }
}

/// The `[regenerate]` command for a path.
pub fn regenerator<'a>(task: &'a Task, at: &RepoPath) -> Result<Option<&'a str>> {
    let path = task.scope().workspace_path(at)?;
    for (glob, command) in &task.spec.regenerate {
        if Paths::new(std::slice::from_ref(glob))?.allows(&path) {
            return Ok(Some(command));
        }
    }
    Ok(None)
}

/// Settles all of the conflicts in `merged`, or leaves it as it is and returns `blocker`, with what
/// was tried or could be.
pub fn settle(
    task: &Task,
    has_verify: bool,
    merged: &mut MergedChanges,
    mut blocker: Blocker,
) -> Result<Result<SettledConflict, Blocker>> {
    let _span = tracing::debug_span!("settle", conflicts = merged.conflicts.len()).entered();
    let (mut settled, mut files, mut refusals) = (merged.clone(), Vec::new(), Vec::new());
    let conflicts = std::mem::take(&mut settled.conflicts);
    for conflict in &conflicts {
        let [(at, [_, Some(_), Some(_)])] = &conflict.stages[..] else { break };
        let mut file = SettledFile {
            at: at.clone(),
            command: None,
            hunks: conflict.hunks.clone(),
            result: "".into(),
        };
        if let Some(command) = regenerator(task, at)? {
            file.command = Some(command.into());
            // A binary conflict has put their version beside the file.
            let is_aside = |it: &RepoPath| {
                it.path.strip_prefix(&at.path[..]).is_some_and(|it| it.starts_with(b"~"))
            };
            settled.operations.retain(|it| {
                it.at != *at && !(conflict.paths.contains(&it.at) && is_aside(&it.at))
            });
        } else {
            match merge_finely(conflict, &mut settled)? {
                Ok(result) => file.result = result,
                Err(refusal) => {
                    refusals.push(format!("The fine merge cannot settle {at}: {refusal}."));
                    // The hint is not worth parsing more files for.
                    if task.spec.fine_merge { continue } else { break }
                }
            }
        }
        files.push(file);
    }
    let needs_fine_merge = files.iter().any(|it| it.command.is_none());
    let note = if files.len() < conflicts.len() {
        refusals.truncate(if task.spec.fine_merge { 50 } else { 0 });
        refusals.join("\n")
    } else if needs_fine_merge && !(task.spec.fine_merge && has_verify) {
        let also = if has_verify { "" } else { " and a `verify`" };
        format!(
            "The fine merge could settle this: set `fine_merge = true`{also}, then `iop-agent integrate retry {}`.",
            task.id()
        )
    } else {
        let version = |file: &SettledFile| {
            operations::find(&settled.operations, &file.at).and_then(|it| it.new)
        };
        let named: Vec<_> = files.iter().map(|it| (&it.at, &it.command, version(it))).collect();
        let digest = Hash::of(&serde_json::to_vec(&named)?);
        let settlement =
            Settlement { with: blocker.with.clone(), files, digest, awaits_approval: false };
        *merged = settled;
        return Ok(Ok(SettledConflict { settlement, original: blocker }));
    };
    blocker.evidence = format!("{}\n{note}", blocker.evidence).trim_end().to_string() + "\n";
    Ok(Err(blocker))
}

/// Puts the fine merge's result in the place of the marked file, and returns the lines that it made.
fn merge_finely(
    conflict: &Conflict,
    merged: &mut MergedChanges,
) -> Result<Result<String, fine::Refusal>> {
    let Some((at, versions)) = conflict.of_lines() else { return Ok(Err(fine::Refusal::NotLines)) };
    let [base, ours, theirs] =
        versions.map(|it| merged.locate(it.hash)?.slice(0, fine::SIZE_LIMIT as u64 + 1).bytes());
    let text = match fine::merge(&at.path, [&base?, &ours?, &theirs?]) {
        Ok(text) => text,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let Some(marked) = operations::find(&merged.operations, at).and_then(|it| it.new) else {
        return Ok(Err(fine::Refusal::NotLines));
    };
    let lines = resolutions(&merged.content(marked.hash)?, &text);
    let version = Version::of(marked.kind, &text);
    let operation = Operation::new(at.clone(), Some(marked), Some(version));
    merged.then_write(operation, [(version.hash, text.into())]);
    Ok(Ok(lines))
}
