//! Which ignored paths fit in the store.

use std::sync::atomic::Ordering::Relaxed;

use bstr::BString;

use super::context::Pinning;
use crate::snapshot::Node;
use crate::{Context, Error, Result, path};

#[derive(Default, Clone, Copy)]
struct StoredSize {
    all: u64,
    /// What the store does not hold yet.
    new: u64,
}

impl StoredSize {
    fn of(node: &Node) -> Self {
        let all = if node.stat.is_dir() { 0 } else { node.stat.size };
        let own = Self { all, new: if node.blob.is_some() { 0 } else { all } };
        node.children.iter().map(Self::of).fold(own, Self::plus)
    }

    fn plus(self, other: Self) -> Self {
        Self { all: self.all + other.all, new: self.new + other.new }
    }
}

impl Pinning<'_> {
    /// Keeps ignored paths whole, smallest first, while they fit. Source is never left out.
    pub(super) fn fit_budget(&self, root: &mut Node) -> Result<()> {
        let store = self.writer.store.dir();
        let disk = rustix::fs::statvfs(store).at("measure", store)?;
        let free = disk.f_bavail * disk.f_frsize;
        let mut ignored = Vec::new();
        let source = self.gather(root, b"", &mut ignored);
        if source > free {
            let (store, needed, free) = (store.display(), source.div_ceil(1 << 20), free >> 20);
            return Err(Error::new(format!(
                "no space left for the snapshot: it needs {needed} MiB, and {store} has {free} MiB"
            ))
            .hint("free some disk space, or set IOP_STATE_DIR to a larger disk"));
        }
        ignored.sort_by(|a, b| (a.1.all, &a.0).cmp(&(b.1.all, &b.0)));
        let mut kept = StoredSize::default();
        for (path, size) in ignored {
            let limit = match kept.plus(size) {
                sum if sum.all > self.options.store_limit => "store_limit",
                sum if sum.new > (free - source) / 2 => "half the free disk",
                sum => {
                    kept = sum;
                    continue;
                }
            };
            root.remove(&path);
            self.leave_out(&path, format!("{} MiB, beyond {limit}", size.all.div_ceil(1 << 20)));
        }
        self.progress.total.store(source + kept.new, Relaxed);
        Ok(())
    }

    /// Lists the outermost ignored paths, and returns the new bytes of source.
    fn gather(&self, dir: &Node, prefix: &[u8], ignored: &mut Vec<(BString, StoredSize)>) -> u64 {
        let mut source = 0;
        for child in &dir.children {
            if !child.is_source() {
                ignored.push((path::join(prefix, &child.name), StoredSize::of(child)));
            } else if child.stat.is_dir() {
                source += self.gather(child, &path::join(prefix, &child.name), ignored);
            } else {
                source += StoredSize::of(child).new;
            }
        }
        source
    }
}
