//! The source as a view's caches saw it, and the mtimes that follow for another view.

use std::collections::{BTreeMap, BTreeSet};

use bstr::{BString, ByteSlice};
use iop_overlay::freeze::Frozen;
use iop_overlay::stat::{Stat, Time};
use iop_overlay::{Operation, Result, Snapshot, Version, View, path};
use serde::{Deserialize, Serialize};

use super::difference::SnapshotDifference;
use super::mtimes::MtimePlan;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TreePath(#[serde(with = "path::text")] pub BString);

/// Where a view's source was not as its snapshot has it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SeenSource {
    /// `None`: deleted.
    files: BTreeMap<TreePath, Option<(Version, Time)>>,
    /// The mtimes of the directories above those.
    directories: BTreeMap<TreePath, Time>,
}

/// The version that each tree path is about to get.
type Writes = BTreeMap<BString, Option<Version>>;

fn writes<'a>(
    snapshot: &Snapshot,
    operations: impl IntoIterator<Item = &'a Operation>,
) -> Result<Writes> {
    operations.into_iter().map(|it| Ok((snapshot.scope().tree_path(&it.at)?, it.new))).collect()
}

fn pinned(snapshot: &Snapshot, tree_path: &[u8]) -> Option<(Version, Time)> {
    snapshot.source(tree_path).and_then(|entry| Some((entry.version()?, entry.stat.mtime)))
}

/// Whether a tree path is one of some sorted ones, or below one.
pub fn is_under(roots: &[BString], tree_path: &[u8]) -> bool {
    let mut upwards = [tree_path].into_iter().chain(path::ancestors(tree_path));
    upwards.any(|it| roots.binary_search_by(|root| root.as_bytes().cmp(it)).is_ok())
}

impl SeenSource {
    pub fn of(view: &View, snapshot: &Snapshot, frozen: &Frozen) -> Result<Self> {
        let mut versions = writes(snapshot, &frozen.operations)?;
        let restored = frozen.restored.iter().map(|it| (it.clone(), pinned(snapshot, it)));
        versions.extend(restored.map(|(tree_path, state)| (tree_path, state.map(|it| it.0))));
        let mtime = |tree_path: &[u8]| {
            let real = path::under(&view.root(), tree_path);
            Stat::at(rustix::fs::CWD, path::as_bytes(&real)).ok().map(|stat| stat.mtime)
        };
        let above = BTreeSet::from_iter(versions.keys().flat_map(|it| path::ancestors(it)));
        let above = above.into_iter().filter_map(|dir| Some((TreePath(dir.into()), mtime(dir)?)));
        let directories = above.collect();
        let files = versions.into_iter().map(|(tree_path, version)| {
            let seen = version.zip(mtime(&tree_path));
            (TreePath(tree_path), seen)
        });
        Ok(Self { files: files.collect(), directories })
    }

    /// For a view of the later snapshot that takes `roots` from this one, and then gets `operations`.
    /// A source file has the mtime that was seen if its content is the same, and else a new one.
    pub fn plan<'a>(
        &self,
        [earlier, later]: [&Snapshot; 2],
        difference: &SnapshotDifference,
        roots: &[BString],
        operations: impl IntoIterator<Item = &'a Operation>,
    ) -> Result<MtimePlan> {
        let writes = writes(later, operations)?;
        let others = Vec::from_iter(difference.ignored.iter().filter(|it| !is_under(roots, &it.0)));
        // An output that the user made between the two times may be of other content.
        let built = BTreeSet::from_iter(others.iter().filter_map(|(_, mtime)| *mtime));
        let can_restore = |seen: Time, now: Time| {
            seen != now && built.range(seen.min(now)..=seen.max(now)).next().is_none()
        };

        let mut plan = MtimePlan { has_cache: !roots.is_empty(), ..MtimePlan::default() };
        let suspects = difference.source.iter().chain(writes.keys());
        let mut seen = BTreeMap::from_iter(suspects.map(|it| (it, pinned(earlier, it))));
        seen.extend(self.files.iter().map(|(tree_path, seen)| (&tree_path.0, *seen)));
        for (tree_path, seen) in seen {
            let written = writes.get(tree_path).map(|version| version.zip(Some(Time::MAX)));
            match (seen, written.unwrap_or_else(|| pinned(later, tree_path))) {
                (None, None) => {}
                (Some(seen), Some(now)) if seen.0 == now.0 => {
                    plan.unchanged
                        .extend(can_restore(seen.1, now.1).then(|| (tree_path.clone(), seen.1)));
                }
                _ => _ = plan.changed.insert(tree_path.clone()),
            }
            plan.seen.extend(seen.map(|it| (tree_path.clone(), it.1)));
        }

        let altered = plan.changed.iter().chain(others.iter().map(|it| &it.0));
        let altered = BTreeSet::from_iter(altered.flat_map(|it| path::ancestors(it)));
        let written = writes.iter().filter(|(_, version)| version.is_some());
        let written = BTreeSet::from_iter(written.flat_map(|it| path::ancestors(it.0)));
        for (TreePath(dir), seen) in &self.directories {
            let entry = later.find(dir).map(|it| later.entry(it)).filter(|it| it.stat.is_dir());
            let now =
                written.get(dir.as_bytes()).map(|_| Time::MAX).or(entry.map(|it| it.stat.mtime));
            if !altered.contains(dir.as_bytes()) && now.is_some_and(|now| can_restore(*seen, now)) {
                plan.unchanged.push((dir.clone(), *seen));
            }
        }
        Ok(plan)
    }
}

/// The mtimes of a view of `later` that takes over the caches of `view`, and then gets `operations`.
pub fn mtimes_after_sync<'a>(
    view: &View,
    frozen: &Frozen,
    [earlier, later]: [&Snapshot; 2],
    operations: impl IntoIterator<Item = &'a Operation>,
) -> Result<MtimePlan> {
    let roots = frozen.caches(earlier);
    if roots.is_empty() {
        return Ok(MtimePlan::default());
    }
    let difference = SnapshotDifference::between(earlier, later);
    SeenSource::of(view, earlier, frozen)?.plan([earlier, later], &difference, &roots, operations)
}
