//! Runs gix's merge.

use bstr::{BStr, ByteSlice};
use gix::ObjectId;
use gix::diff::tree_with_rewrites::Change;
use gix::merge::blob::builtin_driver::text::{Conflict, Labels};
use gix::merge::blob::{self, BuiltinDriver, PlatformRef, ResourceKind};
use gix::merge::plumbing::tree::{self, ContentMerge, Resolution, TreatAsUnresolved};
use gix::objs::tree::{Editor, EntryKind};
use iop_overlay::{Error, Result};
use tempfile::TempDir;

use super::objects::MergeObjects;
use super::text;

/// What gix tells of one conflict or content merge.
pub type MergeRecord = tree::Conflict;

pub struct TreeMerger<'a> {
    pub options: tree::Options,
    pub labels: Labels<'a>,
    pub blobs: blob::Platform,
    pub similarity: gix::diff::blob::Platform,
    /// Holds the files that drivers are given.
    pub _scratch: Option<TempDir>,
}

impl TreeMerger<'_> {
    /// Merges the trees of the base, ours and theirs into one.
    pub fn run(
        mut self,
        objects: &MergeObjects,
        [base, ours, theirs]: [ObjectId; 3],
    ) -> Result<(ObjectId, Vec<MergeRecord>)> {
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
            objects.explain(self.correct(objects, &mut outcome.tree, record))?;
        }
        let result = outcome.tree.write(|tree| objects.add_tree(tree).map_err(objects.keep()));
        Ok((objects.explain(result)?, outcome.conflicts))
    }

    /// Does a content merge again where gix departs from git.
    fn correct(
        &mut self,
        objects: &MergeObjects,
        tree: &mut Editor,
        record: &mut MergeRecord,
    ) -> gix::Result {
        let ids @ [_, Some(_), Some(_)] = inputs(record) else { return Ok(()) };
        let Ok(Resolution::OursModifiedTheirsModifiedThenBlobContentMerge { merged_blob: merged }) =
            &mut record.resolution
        else {
            return Ok(());
        };
        let found =
            [record.ours.location(), record.theirs.location()].into_iter().find_map(|path| {
                let entry = tree.get(path.split_str("/"))?;
                (entry.oid == merged.merged_blob_id && entry.mode.is_blob())
                    .then_some((path, entry.mode))
            });
        // Two files that meet at one path have no base, whatever each came from.
        let one_file = record.ours.source_location() == record.theirs.source_location();
        let Some((path, mode)) = found.filter(|_| one_file) else { return Ok(()) };
        // gix takes the driver from our path, and git from the path where the file ends up.
        let moved = path != record.ours.location();
        if let Some(again) = self.merge_file(objects, path, ids, moved)? {
            *merged = again;
            tree.upsert(path.split_str("/"), mode.kind(), again.merged_blob_id)?;
        }
        Ok(())
    }

    /// `None` if gix's first result stands.
    fn merge_file(
        &mut self,
        objects: &MergeObjects,
        path: &BStr,
        ids: [Option<ObjectId>; 3],
        moved: bool,
    ) -> gix::Result<Option<ContentMerge>> {
        use ResourceKind::{CommonAncestorOrBase, CurrentOrOurs, OtherOrTheirs};
        for (id, side) in ids.into_iter().zip([CommonAncestorOrBase, CurrentOrOurs, OtherOrTheirs])
        {
            self.blobs.set_resource(id, EntryKind::Blob, path, side, objects)?;
        }
        let merge = self.blobs.prepare_merge(objects, self.options.blob_merge)?;
        let (id, resolution) = match merge_text(&merge, self.labels) {
            Some((content, resolution)) => (Some(objects.add_merged(&content)), resolution),
            None if moved => {
                let (mut content, context) = (Vec::new(), &self.options.blob_merge_command_ctx);
                let (pick, resolution) = merge.merge(&mut content, self.labels, context)?;
                let add = |content: &[u8]| gix::Result::Ok(objects.add_merged(content));
                (merge.id_by_pick(pick, &content, add)?, resolution)
            }
            None => return Ok(None),
        };
        Ok(id.map(|merged_blob_id| ContentMerge { merged_blob_id, resolution }))
    }
}

/// [`text::merge`], if the file is text under a built-in driver.
fn merge_text(merge: &PlatformRef, labels: Labels) -> Option<(Vec<u8>, blob::Resolution)> {
    let mut options = merge.options.text;
    match merge.configured_driver() {
        Err(BuiltinDriver::Text) => {}
        Err(BuiltinDriver::Union) => options.conflict = Conflict::ResolveWithUnion,
        _ => return None,
    }
    let texts = [merge.ancestor, merge.current, merge.other].map(|it| it.data.as_slice());
    let texts = texts.map(Option::unwrap_or_default);
    texts.into_iter().all(text::is_text).then(|| text::merge(texts, labels, options))?
}

pub fn is_unresolved(record: &MergeRecord) -> bool {
    record.is_unresolved(TreatAsUnresolved::git())
}

/// The base, ours and theirs of a content merge.
pub fn inputs(record: &MergeRecord) -> [Option<ObjectId>; 3] {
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
