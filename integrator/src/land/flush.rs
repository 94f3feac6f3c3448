//! Waiting for many `fsync` calls at once, so that they share the filesystem's commits.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsFd;
use std::thread;

use iop_overlay::{Context, Result, path};

use super::plan::PlannedOperation;
use super::tree::WorkTrees;

/// The most descriptors that are open for one wait.
pub const BATCH: usize = 64;
const THREADS: usize = 16;

pub fn files<F: AsFd + Sync>(files: &[F]) -> io::Result<()> {
    let sync = |share: &[F]| share.iter().try_for_each(rustix::fs::fsync);
    let mut shares = files.chunks(files.len().div_ceil(THREADS).max(1));
    let Some(own) = shares.next() else { return Ok(()) };
    thread::scope(|scope| {
        let spawn = |share| thread::Builder::new().spawn_scoped(scope, move || sync(share));
        let threads = shares.map(spawn).collect::<io::Result<Vec<_>>>()?;
        sync(own)?;
        for thread in threads {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        Ok(())
    })
}

/// Every directory in which some entries change a name, by repository and path.
pub struct ChangedDirectories(Vec<(usize, Vec<u8>)>);

impl ChangedDirectories {
    pub fn of<'a>(entries: impl IntoIterator<Item = &'a PlannedOperation>) -> Self {
        let mut all = BTreeSet::new();
        for entry in entries.into_iter().filter(|entry| !entry.skipped) {
            all.extend(entry.below_home().chain([entry.home()]).map(|dir| (entry.root, dir)));
        }
        Self(all.into_iter().map(|(root, dir)| (root, dir.to_vec())).collect())
    }

    /// For a directory that is gone, flushes the one that it left.
    pub fn flush(&self, trees: &WorkTrees) -> Result<()> {
        let mut seen = BTreeSet::new();
        for batch in self.0.chunks(BATCH) {
            let mut dirs = Vec::new();
            for (root, path) in batch {
                let tree = &trees[*root];
                let (path, dir) =
                    tree.nearest(path).at("open", tree.path.join(path::as_path(path)))?;
                if seen.insert((root, path)) {
                    dirs.push(dir);
                }
            }
            files(&dirs).context(|| "cannot flush the workspace to disk")?;
        }
        Ok(())
    }
}
