//! Telling the markers of a real conflict from those that a file only quotes.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};

use bstr::{BString, ByteSlice};
use gix::ObjectId;

use super::inspection::{Finding, FindingKind, Inspection};
use crate::git::run_in_view;
use crate::snapshot::Pinned;
use crate::{ContentRef, Contents, Kind, Operation, Result, Version};

/// Git's usual marker size. Shorter runs are prompts and quotations, unless they have our label.
const SIZE: usize = 7;
const LINE_LIMIT: u64 = 4096;

/// How often each line that opens or closes a conflict occurs.
type MarkerCounts = BTreeMap<BString, usize>;

fn count(content: &ContentRef) -> Result<MarkerCounts> {
    let (mut counts, mut line) = (MarkerCounts::new(), Vec::new());
    if content.is_binary()? {
        return Ok(counts);
    }
    let mut reader = BufReader::with_capacity(64 << 10, content.reader());
    while (&mut reader).take(LINE_LIMIT).read_until(b'\n', &mut line)? > 0 {
        if !line.ends_with(b"\n") {
            reader.skip_until(b'\n')?;
        }
        if parse(&line).is_some() {
            *counts.entry(line.trim_end().into()).or_default() += 1;
        }
        line.clear();
    }
    Ok(counts)
}

/// The size and the label of a marker.
fn parse(line: &[u8]) -> Option<(usize, &[u8])> {
    let sign = *line.first().filter(|sign| b"<>".contains(sign))?;
    let size = line.iter().take_while(|byte| **byte == sign).count();
    (size >= 3).then_some((size, line[size..].strip_prefix(b" ")?))
}

impl Inspection<'_> {
    /// The files with markers that a sync wrote, or that git wrote in a conflict of the task's own.
    pub(super) fn conflict_markers(
        &self,
        pinned: &Pinned,
        operations: &[(BString, &Operation)],
    ) -> Result<Finding> {
        let repository = self.changed(pinned, &["index"]).filter(|_| !operations.is_empty());
        let mut stages = BTreeMap::<BString, [Option<ObjectId>; 3]>::new();
        if let Some(repository) = &repository {
            // `git add` moves a conflict's stages to the second list.
            let arguments = ["ls-files", "-z", "--unmerged", "--resolve-undo"];
            let listed = run_in_view(&repository.work_tree, &arguments, b"").unwrap_or_default();
            for (fields, path) in listed.split_str("\0").filter_map(|it| it.split_once_str("\t")) {
                if let [_, id, [stage @ b'1'..=b'3']] = fields.fields().collect::<Vec<_>>()[..] {
                    stages.entry(path.into()).or_default()[usize::from(stage - b'1')] =
                        ObjectId::from_hex(id).ok();
                }
            }
        }
        let in_view = |version: Option<Version>| match version {
            Some(it) if it.kind != Kind::Symlink => count(&self.frozen.locate(it.hash)?),
            _ => Ok(MarkerCounts::new()),
        };
        let in_git = |id: Option<ObjectId>| {
            let blob = id
                .and_then(|id| Some(repository.as_ref()?.local().find_blob(id).ok()?.take_data()));
            count(&blob.unwrap_or_default().into())
        };
        let mut marked = Vec::new();
        // Any file can have a sync's markers, since a conflicted one may have been renamed.
        let is_suspect = |path: &BString| self.synced.is_some() || stages.contains_key(path);
        for (path, operation) in operations.iter().filter(|(path, _)| is_suspect(path)) {
            let new = in_view(operation.new)?;
            if new.is_empty() {
                continue;
            }
            let (old, sides) = (in_view(operation.old)?, stages.get(path));
            let sides =
                sides.into_iter().flatten().map(|id| in_git(*id)).collect::<Result<Vec<_>>>()?;
            let is_real = |(line, found): (&BString, &usize)| {
                let of = |counts: &MarkerCounts| counts.get(line).copied().unwrap_or(0);
                let (size, label) = parse(line).unwrap_or_default();
                // A renamed file's label has its path after a colon.
                let label = label.split_str(":").next().unwrap_or_default();
                let is_own = self.synced.is_some_and(|(own, _)| own.as_bytes() == label);
                let was_in_conflict = self.synced.is_some_and(|it| it.1.contains(&operation.at));
                let quoted = match &sides[..] {
                    _ if is_own => 0,
                    [base, ours, theirs] if size >= SIZE => {
                        let merged = (of(ours) + of(theirs)).saturating_sub(of(base));
                        merged.max(of(ours)).max(of(theirs))
                    }
                    _ if was_in_conflict && label == b"workspace" => 0,
                    _ => return false,
                };
                *found > quoted.max(of(&old))
            };
            if new.iter().any(is_real) {
                marked.push(operation.at.clone());
            }
        }
        Ok(Finding::on(FindingKind::ConflictMarkers, marked))
    }
}
