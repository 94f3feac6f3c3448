//! Sending large writes to the disk while the task goes on, so that a seal has little left to flush.
//!
//! The kernel caches a view's pages already, so the layer's copy of them is then dropped.

use std::fs::File;
use std::path::PathBuf;
use std::thread::JoinHandle;

use rustc_hash::FxHashSet;
use rustix::fs::Advice;

use super::record::InodeId;
use crate::sys;

/// Smaller writes do not count. A database makes those, and comes back to the same pages.
const LARGE: u64 = 64 << 10;
/// The bytes of large writes that are sent together.
const BATCH: u64 = 8 << 20;

#[derive(Default)]
pub struct WriteBehind {
    /// Other views are about to read the layer's copy, so it stays cached.
    pub keeps_pages: bool,
    bytes: u64,
    written: FxHashSet<InodeId>,
    /// The batch before, which is likely on the disk by the time of the next.
    sent: FxHashSet<InodeId>,
    sender: Option<JoinHandle<()>>,
}

impl WriteBehind {
    /// `path` gives the file that holds an inode's content.
    pub fn note(&mut self, id: InodeId, length: u64, path: impl Fn(InodeId) -> PathBuf) {
        if length < LARGE {
            return;
        }
        self.written.insert(id);
        self.bytes += length;
        if self.bytes < BATCH || self.sender.as_ref().is_some_and(|it| !it.is_finished()) {
            return;
        }
        let paths = Vec::from_iter(self.written.union(&self.sent).map(|id| path(*id)));
        (self.bytes, self.sent) = (0, std::mem::take(&mut self.written));
        let keeps_pages = self.keeps_pages;
        let send = move || {
            for file in paths.iter().flat_map(File::open) {
                sys::start_writing(&file);
                if !keeps_pages {
                    let _ = rustix::fs::fadvise(file, 0, None, Advice::DontNeed);
                }
            }
        };
        self.sender = std::thread::Builder::new().spawn(send).ok();
    }
}
