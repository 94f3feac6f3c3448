//! A layer: one task's writes on top of a snapshot, and the filesystem that the two make.
//!
//! On disk it is a journal, which also holds small writes, and a sparse file for each large file.
//! Nothing here knows of FUSE, so all of it can be tested unmounted.

mod compact;
mod content;
mod data;
mod filesystem;
mod journal;
mod names;
mod record;
#[cfg(test)]
mod tests;
mod touched;
mod tree;

use std::fs::{self, File, OpenOptions};
use std::path::PathBuf;

use rustix::fs::FlockOperation;
use rustix::process::{Flock, FlockType, Pid};

pub use filesystem::{Changes, Filesystem, Inode, Outcome};
pub use names::{Creation, Rename};
pub use record::Id;
pub use touched::{FSMONITOR, FSMONITOR_TOKEN, TOUCHED};

use crate::{Context, Result, State};

#[derive(Debug, Clone)]
pub struct Layer {
    pub dir: PathBuf,
}

impl Layer {
    pub fn named(state: &State, name: &str) -> Self {
        Self { dir: state.layers().join(name) }
    }

    fn journal(&self) -> PathBuf {
        self.dir.join("journal")
    }

    /// Changes with every write to the layer.
    pub fn generation(&self) -> Option<(u64, u64)> {
        use std::os::unix::fs::MetadataExt;
        fs::metadata(self.journal()).ok().map(|journal| (journal.ino(), journal.len()))
    }

    /// Takes the lock that a server holds for life.
    pub fn lock(&self) -> Result<File> {
        let path = self.dir.join("lock");
        let file = OpenOptions::new().create(true).append(true).open(&path).at("open", &path)?;
        rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)
            .at("lock", &path)?;
        Ok(file)
    }

    /// The process that holds the lock. The server itself must not ask: closing would unlock.
    pub fn server(&self) -> Option<Pid> {
        let file = File::open(self.dir.join("lock")).ok()?;
        rustix::process::fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).ok()??.pid
    }
}
