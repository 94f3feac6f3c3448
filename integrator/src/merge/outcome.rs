//! From gix's merged tree and records to operations and conflicts.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bstr::{BString, ByteSlice};
use bytes::Bytes;
use gix::ObjectId;
use gix::diff::tree_with_rewrites::Change;
use gix::merge::blob;
use gix::merge::tree::ResolutionFailure as Failure;
use gix::objs::FindExt;
use gix::objs::tree::EntryMode;
use iop_overlay::path::{join, split};
use iop_overlay::{Hash, Kind, Operation, RepoPath, Result, Version};

use super::engine::{MergeRecord, inputs, is_unresolved};
use super::objects::{ID_KIND, MergeObjects};
use super::overlap::{Overlap, at, parents, under};
use super::{Conflict, RepositoryMerge, RepositoryMergeResult, markers};

const NAME_MAX: usize = 255;

type TreeFile = (EntryMode, ObjectId);

struct ResultCollector<'a> {
    merge: &'a RepositoryMerge<'a>,
    objects: &'a MergeObjects<'a>,
    /// What each path that may differ from ours holds in the result.
    result: BTreeMap<BString, Option<Version>>,
    contents: HashMap<Hash, Bytes>,
    /// Where each content merge went, and whether it could be written there.
    placed: HashMap<ObjectId, (BString, bool)>,
    /// The paths given instead of those whose names are too long.
    shortened: HashMap<BString, BString>,
}

/// `trees` are ours and the result.
pub fn collect<'a>(
    merge: &'a RepositoryMerge<'a>,
    overlap: &Overlap,
    objects: &'a MergeObjects<'a>,
    trees: [ObjectId; 2],
    records: &[MergeRecord],
) -> Result<RepositoryMergeResult> {
    let apart = merge.theirs.iter().filter(|it| at(&overlap.sides[1], &it.at.path).is_none());
    let result = apart.map(|it| (it.at.path.clone(), it.new)).collect();
    let (contents, placed, shortened) = Default::default();
    let mut outcome = ResultCollector { merge, objects, result, contents, placed, shortened };
    let by_content = |record| Some((MergeRecord::content_merge(record)?.merged_blob_id, record));
    let merges: HashMap<_, _> = records.iter().filter_map(by_content).collect();
    let mut changed = BTreeMap::new();
    diff(objects, b"", trees, &mut changed)?;
    // gix adds a label to the name of a file that is in the way, which can make it too long.
    let too_long: Vec<_> = changed.extract_if(.., |it, _| split(it).1.len() > NAME_MAX).collect();
    for (mut path, file) in changed.into_iter().chain(too_long) {
        if let (dir, name) = split(&path)
            && name.len() > NAME_MAX
        {
            let short = outcome.free_path(dir, name)?;
            outcome.shortened.insert(std::mem::replace(&mut path, short.clone()), short);
        }
        let version = file.map(|it| outcome.place(&path, it, merges.get(&it.1).copied()));
        outcome.result.insert(path, version.transpose()?);
    }
    let mut conflicts = Vec::new();
    for record in records {
        conflicts.extend(outcome.conflict(record)?);
    }
    conflicts.sort_by(|a, b| (&a.paths, &a.reason).cmp(&(&b.paths, &b.reason)));
    conflicts.dedup();
    Ok(RepositoryMergeResult {
        operations: outcome.operations()?,
        contents: outcome.contents,
        conflicts,
    })
}

/// The files of the second tree that differ from the first's, and `None` for those that are gone.
fn diff(
    objects: &MergeObjects,
    dir: &[u8],
    trees: [ObjectId; 2],
    changed: &mut BTreeMap<BString, Option<TreeFile>>,
) -> Result<()> {
    let mut entries = BTreeMap::<(BString, bool), [Option<TreeFile>; 2]>::new();
    for (side, id) in trees.iter().enumerate() {
        for entry in objects.explain(objects.find_tree(id, &mut Vec::new()))?.entries {
            let key = (entry.filename.into(), entry.mode.is_tree());
            entries.entry(key).or_default()[side] = Some((entry.mode, entry.oid.into()));
        }
    }
    for ((name, is_tree), pair) in entries.into_iter().filter(|(_, [old, new])| old != new) {
        let path = join(dir, &name);
        if is_tree {
            let trees = pair.map(|tree| tree.map_or(ID_KIND.empty_tree(), |(_, id)| id));
            diff(objects, &path, trees, changed)?;
        } else {
            changed.insert(path, pair[1]);
        }
    }
    Ok(())
}

impl ResultCollector<'_> {
    /// The version of a file in the merged tree. `record` tells of the content merge that made it.
    fn place(
        &mut self,
        path: &[u8],
        (mode, merged_id): TreeFile,
        record: Option<&MergeRecord>,
    ) -> Result<Version> {
        let kind = kind(mode);
        if let Some(hash) = self.objects.hash(&merged_id) {
            return Ok(Version { kind, hash });
        }
        let (_, merged) = self.objects.read(&merged_id)?;
        let ids = record.map_or([None; 3], inputs);
        let hashes = ids.map(|id| self.objects.hash(&id?));
        // A result that is one of the sides needs no conversion, and may be too large to read.
        for (id, hash) in ids.into_iter().zip(hashes).skip(1) {
            if let Some((input, hash)) = id.zip(hash)
                && self.objects.read(&input)?.1 == merged
            {
                self.placed.insert(merged_id, (path.into(), true));
                return Ok(Version { kind, hash });
            }
        }
        let locate = |it: Option<Hash>| it.map(|hash| self.merge.contents.locate(hash)).transpose();
        let inputs = [locate(hashes[0])?, locate(hashes[1])?, locate(hashes[2])?];
        let (inputs, conflicted) =
            (inputs.map(Option::unwrap_or_default), record.is_none_or(has_content_conflict));
        let content = self
            .objects
            .converter
            .borrow_mut()
            .work_tree_form(path, merged, &inputs, conflicted)?;
        self.placed.insert(merged_id, (path.into(), content.is_some()));
        let ours = self.merge.our_version(path)?.map(|it| it.hash).or(hashes[1]);
        if let (None, Some(hash)) = (&content, ours) {
            return Ok(Version { kind, hash });
        }
        let content = content.unwrap_or_default();
        let version = Version::of(kind, &content);
        self.contents.insert(version.hash, content);
        Ok(version)
    }

    fn conflict(&mut self, record: &MergeRecord) -> Result<Option<Conflict>> {
        let placed = record.content_merge().and_then(|it| self.placed.get(&it.merged_blob_id));
        let (place, written) = match placed {
            Some((path, written)) => (path.clone(), *written),
            None => (self.find(record)?, true),
        };
        if written && !is_unresolved(record) {
            return Ok(None);
        }
        let mut paths = paths(record);
        let made = self.result.get(&place).copied().flatten();
        let made = made.and_then(|version| self.contents.get(&version.hash));
        let hunks = made.filter(|_| written).map(|it| markers::hunks(it)).unwrap_or_default();
        let unmarked = hunks.is_empty() && (!written || has_content_conflict(record));
        let mut reason = self.reason(record);
        if unmarked && let Some(aside) = self.set_aside(&place, &record.theirs)? {
            reason += " (not mergeable as text)";
            paths.insert(aside);
        }
        let stages = self.stages(record, &place)?;
        paths.insert(place);
        let paths: BTreeSet<_> =
            paths.iter().map(|it| self.shortened.get(it).unwrap_or(it)).collect();
        let paths = paths.iter().map(|path| RepoPath::new(self.merge.repository, path)).collect();
        Ok(Some(Conflict { paths, reason, hunks, stages }))
    }

    /// What git's index would hold. `place` is where merged content went.
    fn stages(
        &self,
        record: &MergeRecord,
        place: &[u8],
    ) -> Result<Vec<(RepoPath, [Option<Version>; 3])>> {
        let RepositoryMerge { repository, base, theirs, .. } = self.merge;
        if record.resolution.is_ok() && record.content_merge().is_some() {
            let modes = [
                record.ours.source_entry_mode_and_id().0,
                record.ours.entry_mode(),
                record.theirs.entry_mode(),
            ];
            let ids = inputs(record);
            let version = |it: usize| {
                Some(Version { kind: kind(modes[it]), hash: self.objects.hash(&ids[it]?)? })
            };
            return Ok(vec![(RepoPath::new(repository, place), [0, 1, 2].map(version))]);
        }
        let mut stages = Vec::new();
        for path in paths(record) {
            let old = base.version(&path)?;
            let versions =
                [old, self.merge.our_version(&path)?, at(theirs, &path).map_or(old, |it| it.new)];
            if versions != [None; 3] {
                stages.push((RepoPath::new(repository, &path), versions));
            }
        }
        Ok(stages)
    }

    /// Where a record's file is in the result, if no new content was made for it.
    fn find(&self, record: &MergeRecord) -> Result<BString> {
        let hash = record.content_merge().and_then(|it| self.objects.hash(&it.merged_blob_id));
        for path in paths(record) {
            if self.version(&path)?.is_some_and(|version| Some(version.hash) == hash) {
                return Ok(path);
            }
        }
        Ok(record.theirs.location().into())
    }

    /// What the result holds at `path`.
    fn version(&self, path: &[u8]) -> Result<Option<Version>> {
        self.result.get(path).map_or_else(|| self.merge.our_version(path), |it| Ok(*it))
    }

    fn reason(&self, record: &MergeRecord) -> String {
        let (ours, theirs) = self.merge.labels;
        let reason = match &record.resolution {
            Ok(_) => "content",
            Err(Failure::ModeConflict { .. }) => "added with different modes",
            Err(Failure::DirectoryRename { .. }) => "added in a directory that was renamed",
            Err(Failure::DirectoryRenameSplit { .. }) => "added in a directory that was split up",
            Err(
                Failure::DirectoryRenameBlocked { .. } | Failure::DirectoryRenameCollision { .. },
            ) => "added in a directory that was renamed, and its new path is taken",
            Err(
                Failure::OursModifiedTheirsDirectoryThenOursRenamed { .. }
                | Failure::OursDirectoryTheirsNonDirectoryTheirsRenamed { .. },
            ) => "file against directory",
            Err(
                Failure::DistinctTypes { .. }
                | Failure::OursAddedTheirsAddedTypeMismatch { .. }
                | Failure::OursModifiedTheirsRenamedTypeMismatch,
            ) => "file against symlink",
            Err(_) => {
                let (our_verb, their_verb) = (verb(&record.ours), verb(&record.theirs));
                &format!("{our_verb} in {ours}, {their_verb} in {theirs}")
            }
        };
        markers::printable(reason.as_bytes())
    }

    /// Keeps their version beside `path`. Git has an index to keep it in; a view has not.
    fn set_aside(&mut self, path: &[u8], theirs: &Change) -> Result<Option<BString>> {
        let version = at(self.merge.theirs, theirs.location()).and_then(|operation| operation.new);
        if version.is_none() {
            return Ok(None);
        }
        let (mut dir, name) = split(path);
        for parent in parents(path) {
            if self.version(parent)?.is_some() {
                dir = split(parent).0;
            }
        }
        let name = [name, b"~", self.merge.labels.1.replace('/', "_").as_bytes()].concat();
        let aside = self.free_path(dir, &name)?;
        self.result.insert(aside.clone(), version);
        Ok(Some(aside))
    }

    fn free_path(&self, dir: &[u8], name: &[u8]) -> Result<BString> {
        let RepositoryMerge { base, ours, .. } = self.merge;
        let stem = join(dir, &name[..name.len().min(NAME_MAX - 15)]);
        let mut path = stem.clone();
        for number in 0.. {
            let inside: BString = [&path[..], b"/"].concat().into();
            let next = self.result.range(inside.clone()..).next();
            let taken = self.result.contains_key(&path)
                || next.is_some_and(|(next, _)| next.starts_with(&inside))
                || self.merge.our_version(&path)?.is_some()
                || !under(ours, &path).is_empty()
                || !base.list(&path)?.is_empty();
            if !taken {
                break;
            }
            path = [&stem[..], format!("_{number}").as_bytes()].concat().into();
        }
        Ok(path)
    }

    fn operations(&self) -> Result<Vec<Operation>> {
        let RepositoryMerge { repository, theirs, .. } = self.merge;
        // A file of theirs that the merge moved keeps its permissions too.
        let with_modes = theirs.iter().filter(|it| it.permissions.is_some());
        let moved: HashMap<_, _> = with_modes.filter_map(|it| Some((it.new?, it))).collect();
        let mut operations = Vec::new();
        for (path, &new) in &self.result {
            let old = self.merge.our_version(path)?;
            let origin = new.and_then(|new| {
                at(theirs, path).or_else(|| moved.get(&new).copied().filter(|_| old.is_none()))
            });
            if old != new {
                let operation = Operation::new(RepoPath::new(repository, path), old, new);
                operations.push(origin.into_iter().fold(operation, Operation::with_modes_of));
            }
        }
        Ok(operations)
    }
}

fn kind(mode: EntryMode) -> Kind {
    Kind::of(mode.value().into()).unwrap_or(Kind::File)
}

fn has_content_conflict(record: &MergeRecord) -> bool {
    record.content_merge().is_some_and(|it| it.resolution == blob::Resolution::Conflict)
}

fn verb(change: &Change) -> &'static str {
    match change {
        Change::Addition { .. } => "added",
        Change::Deletion { .. } => "deleted",
        Change::Modification { .. } => "changed",
        Change::Rewrite { .. } => "renamed",
    }
}

fn paths(record: &MergeRecord) -> BTreeSet<BString> {
    let further = match &record.resolution {
        Err(
            Failure::DirectoryRename { final_location: path, .. }
            | Failure::OursAddedTheirsAddedTypeMismatch { their_unique_location: path }
            | Failure::OursModifiedTheirsDirectoryThenOursRenamed {
                renamed_unique_path_to_modified_blob: path,
            }
            | Failure::OursDirectoryTheirsNonDirectoryTheirsRenamed {
                renamed_unique_path_of_theirs: path,
            },
        ) => vec![path],
        Err(
            Failure::DirectoryRenameBlocked { original_paths, final_location }
            | Failure::DirectoryRenameCollision { original_paths, final_location },
        ) => original_paths.iter().chain([final_location]).collect(),
        Err(Failure::DistinctTypes { our_location, their_location }) => {
            vec![our_location, their_location]
        }
        _ => Vec::new(),
    };
    let sides = [&record.ours, &record.theirs];
    let named = sides.into_iter().flat_map(|change| [change.source_location(), change.location()]);
    let all = named.chain(further.into_iter().map(|path| path.as_bstr()));
    all.filter(|path| !path.is_empty()).map(Into::into).collect()
}
