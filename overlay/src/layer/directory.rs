//! A layer's directory, as seen from outside its server.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::fs::FlockOperation;
use rustix::process::{Flock, FlockType, Pid};

use super::checkpoint::CheckpointId;
use super::journal::LayerHeader;
use crate::{Context, Result, State, disk, durable, sys};

#[derive(Debug, Clone)]
pub struct Layer {
    pub dir: PathBuf,
}

impl Layer {
    pub fn named(state: &State, name: &str) -> Self {
        Self { dir: state.layers().join(name) }
    }

    pub(crate) fn journal(&self) -> PathBuf {
        self.dir.join("journal")
    }

    /// A new journal, until it is whole.
    pub(super) fn next_journal(&self) -> PathBuf {
        self.dir.join("compacted")
    }

    /// Changes with every write to the layer, and when it is sealed.
    pub fn generation(&self) -> Option<(u64, u64)> {
        let file = File::open(self.journal()).ok()?;
        let (header, metadata) = (LayerHeader::read(&file).ok()??, file.metadata().ok()?);
        Some((metadata.ino() ^ header.nonce, metadata.len()))
    }

    /// The checkpoint that it stands on, and the one that it has grafts from.
    pub(crate) fn checkpoints(&self) -> Result<Vec<CheckpointId>> {
        let header = LayerHeader::of(&self.journal()).at("read", self.journal())?;
        Ok(header.into_iter().flat_map(|it| [it.base, it.donor]).flatten().collect())
    }

    /// Makes all that was written to it survive a power cut.
    pub(crate) fn flush(&self) -> Result<()> {
        self.flush_files()?;
        durable::sync(&self.dir)?;
        durable::sync(&self.dir.join(".."))
    }

    /// Flushes its files' content, and not their names.
    pub(crate) fn flush_files(&self) -> Result<()> {
        let entries = disk::entries(&self.dir)?.into_iter();
        let files = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_file()));
        // A server that closed its lock file would lose the lock.
        let files: Vec<_> =
            files.filter(|it| it.file_name() != "lock").map(|it| it.path()).collect();
        // With all the writes under way first, one commit of the disk's journal serves many files.
        for file in files.iter().filter(|it| **it != self.journal()).flat_map(File::open) {
            sys::start_writing(&file);
        }
        for path in files {
            // A live server may have deleted it since.
            File::open(&path).map_or(Ok(()), |file| file.sync_all()).at("sync", &path)?;
        }
        Ok(())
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
        let file = fs::File::open(self.dir.join("lock")).ok()?;
        rustix::process::fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).ok()??.pid
    }
}
