//! File locks, which end with the process that holds them.
//!
//! They are taken in this order: a task's claim, the queue's, the workspace's, a view's, the ledger.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use iop_overlay::{Context, Result};

#[derive(Debug)]
pub struct Lock(File);

impl Lock {
    fn open(path: &Path) -> Result<File> {
        File::options().create(true).append(true).open(path).at("open", path)
    }

    pub fn wait(path: &Path) -> Result<Self> {
        let file = Self::open(path)?;
        file.lock().at("lock", path)?;
        Ok(Self(file))
    }

    /// `None` if another holds it. That takes a moment, so as not to mistake [`Self::is_held`].
    pub fn take(path: &Path) -> Result<Option<Self>> {
        let file = Self::open(path)?;
        for _ in 0..5 {
            match file.try_lock() {
                Ok(()) => return Ok(Some(Self(file))),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(5)),
                Err(TryLockError::Error(error)) => return Err(error).at("lock", path),
            }
        }
        Ok(None)
    }

    /// A lock that any number may hold at once.
    pub fn share(path: &Path) -> Result<Self> {
        let file = Self::open(path)?;
        file.lock_shared().at("lock", path)?;
        Ok(Self(file))
    }

    pub fn is_shared(path: &Path) -> bool {
        File::open(path).map(Self).is_ok_and(|probe| probe.0.try_lock().is_err())
    }

    /// Needs no leave to write.
    pub fn is_held(path: &Path) -> bool {
        File::open(path).map(Self).is_ok_and(|probe| probe.0.try_lock_shared().is_err())
    }
}

impl Drop for Lock {
    /// Closing would not do: a child that another thread is spawning shares the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
