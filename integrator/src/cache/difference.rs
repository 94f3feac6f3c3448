//! How two snapshots differ to a build tool, which sees mtimes and ignored files too.

use std::cmp::Ordering;

use bstr::BString;
use iop_overlay::snapshot::{Entry, Index, ROOT};
use iop_overlay::stat::Time;
use iop_overlay::{Snapshot, path};

/// In tree paths.
#[derive(Debug, Default)]
pub struct SnapshotDifference {
    /// The source files whose version or mtime differs.
    pub source: Vec<BString>,
    /// The ignored files that differ, and the directories without source that came or went. Each
    /// has the mtime that it has in the later snapshot.
    pub ignored: Vec<(BString, Option<Time>)>,
}

impl SnapshotDifference {
    pub fn between(earlier: &Snapshot, later: &Snapshot) -> Self {
        let mut found = Self::default();
        if earlier.id != later.id {
            found.compare([earlier, later], [Some(ROOT); 2], b"");
        }
        found
    }

    /// Nothing is allocated for a file that is the same, since this walks every dependency.
    fn compare(&mut self, snapshots: [&Snapshot; 2], dirs: [Option<Index>; 2], prefix: &[u8]) {
        let mut rest =
            [0, 1].map(|side| dirs[side].map_or(0..0, |it| snapshots[side].children(it)));
        loop {
            let names = [0, 1].map(|side| {
                let index = rest[side].clone().next()?;
                Some(snapshots[side].name(snapshots[side].entry(index)))
            });
            let (name, order) = match names {
                [None, None] => return,
                [Some(old), Some(new)] => (old.min(new), old.cmp(new)),
                [Some(old), None] => (old, Ordering::Less),
                [None, Some(new)] => (new, Ordering::Greater),
            };
            let taken = [order.is_le(), order.is_ge()];
            let indexes = [0, 1].map(|side| taken[side].then(|| rest[side].next()).flatten());
            let entries = [0, 1].map(|side| indexes[side].map(|it| snapshots[side].entry(it)));
            if name != b".git" {
                self.note(entries, || path::join(prefix, name));
                if entries.iter().flatten().any(|entry| entry.stat.is_dir()) {
                    self.compare(snapshots, indexes, &path::join(prefix, name));
                }
            }
        }
    }

    fn note(&mut self, entries: [Option<&Entry>; 2], tree_path: impl Fn() -> BString) {
        let state = |entry: &Entry| match entry.stat.is_dir() {
            true => None,
            false => Some((entry.is_source(), entry.stat.mode, entry.stat.mtime, entry.blob.hash)),
        };
        if entries[0].map(state) == entries[1].map(state) {
            return;
        }
        if entries.iter().flatten().any(|entry| entry.is_source() && !entry.stat.is_dir()) {
            self.source.push(tree_path());
        }
        if entries.iter().flatten().any(|entry| !entry.is_source()) {
            self.ignored.push((tree_path(), entries[1].map(|entry| entry.stat.mtime)));
        }
    }
}
