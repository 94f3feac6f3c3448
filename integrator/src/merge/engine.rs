//! Runs gix's merge.

use bstr::ByteSlice;
use gix::ObjectId;
use gix::diff::tree_with_rewrites::Change;
use gix::merge::blob::{self, ResourceKind, builtin_driver::text::Labels};
use gix::merge::plumbing::tree::{self, ContentMerge, Resolution, TreatAsUnresolved};
use gix::objs::tree::{Editor, EntryKind};
use iop_overlay::{Error, Result};
use tempfile::TempDir;

use super::objects::Objects;

/// What gix tells of one conflict or content merge.
pub type Record = tree::Conflict;

pub struct Engine<'a> {
    pub options: tree::Options,
    pub labels: Labels<'a>,
    pub blobs: blob::Platform,
    pub similarity: gix::diff::blob::Platform,
    /// Holds the files that drivers are given.
    pub _scratch: Option<TempDir>,
}

impl Engine<'_> {
    /// Merges the trees of the base, ours and theirs into one.
    pub fn run(
        mut self,
        objects: &Objects,
        [base, ours, theirs]: [ObjectId; 3],
    ) -> Result<(ObjectId, Vec<Record>)> {
        let mut outcome = objects.explain(gix::merge::plumbing::tree(
            &base,
            &ours,
            &theirs,
            self.labels,
            objects,
            |content| Ok(objects.add_merged(content)),
            &mut Default::default(),
            &mut self.similarity,
            &mut self.blobs,
            Default::default(),
            self.options.clone(),
        ))?;
        if outcome.has_unresolved_conflicts(TreatAsUnresolved::git())
            && !outcome.conflicts.iter().any(is_unresolved)
        {
            return Err(Error::new("the merge has a conflict that names no path")
                .hint("apply the task's diff by hand, and report this as a bug"));
        }
        for record in &mut outcome.conflicts {
            objects.explain(self.merge_at_new_path(objects, &mut outcome.tree, record))?;
        }
        let result = outcome.tree.write(|tree| objects.add_tree(tree).map_err(objects.keep()));
        Ok((objects.explain(result)?, outcome.conflicts))
    }

    /// Merges again a file that theirs renamed. gix took its driver from our path, and git takes
    /// it from the new one.
    fn merge_at_new_path(
        &mut self,
        objects: &Objects,
        tree: &mut Editor,
        record: &mut Record,
    ) -> gix::Result<()> {
        let [Some(base), Some(ours), Some(theirs)] = inputs(record) else { return Ok(()) };
        let Ok(Resolution::OursModifiedTheirsModifiedThenBlobContentMerge { merged_blob: merged }) =
            &mut record.resolution
        else {
            return Ok(());
        };
        let path = record.theirs.location();
        let entry = tree.get(path.split_str("/")).filter(|it| it.oid == merged.merged_blob_id);
        let Some(mode) = entry.map(|it| it.mode).filter(|mode| mode.is_blob()) else {
            return Ok(());
        };
        if path == record.ours.location() || base == ours || base == theirs || ours == theirs {
            return Ok(());
        }
        *merged = self.merge_file(objects, path, [base, ours, theirs])?;
        tree.upsert(path.split_str("/"), mode.kind(), merged.merged_blob_id).map(|_| ())
    }

    fn merge_file(
        &mut self,
        objects: &Objects,
        path: &[u8],
        ids: [ObjectId; 3],
    ) -> gix::Result<ContentMerge> {
        use ResourceKind::{CommonAncestorOrBase, CurrentOrOurs, OtherOrTheirs};
        for (id, side) in ids.into_iter().zip([CommonAncestorOrBase, CurrentOrOurs, OtherOrTheirs])
        {
            self.blobs.set_resource(Some(id), EntryKind::Blob, path.into(), side, objects)?;
        }
        let (merge, mut content) =
            (self.blobs.prepare_merge(objects, self.options.blob_merge)?, Vec::new());
        let (pick, resolution) =
            merge.merge(&mut content, self.labels, &self.options.blob_merge_command_ctx)?;
        let id = merge.id_by_pick(pick, &content, |it| gix::Result::Ok(objects.add_merged(it)))?;
        Ok(ContentMerge { merged_blob_id: id.unwrap_or(ids[1]), resolution })
    }
}

pub fn is_unresolved(record: &Record) -> bool {
    record.is_unresolved(TreatAsUnresolved::git())
}

/// The base, ours and theirs of a content merge.
pub fn inputs(record: &Record) -> [Option<ObjectId>; 3] {
    let before = |change: &Change| match change {
        Change::Modification { previous_id: id, .. } | Change::Rewrite { source_id: id, .. } => {
            Some(*id)
        }
        _ => None,
    };
    let after = |change: &Change| {
        let (mode, id) = change.entry_mode_and_id();
        mode.is_no_tree().then(|| id.into())
    };
    [before(&record.ours), after(&record.ours), after(&record.theirs)]
}
