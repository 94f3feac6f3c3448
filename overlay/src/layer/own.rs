//! The files that hold what is too large for the journal.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::record::InodeId;

const OPEN_FILES: usize = 64;

/// The sparse files of a layer, named by id, with a bounded number kept open.
pub struct OwnFiles {
    dir: PathBuf,
    open: FxHashMap<InodeId, Arc<File>>,
}

impl OwnFiles {
    /// Removes the files that a killed server left and that nothing uses.
    pub fn open(dir: &Path, journal: &File, is_used: impl Fn(InodeId) -> bool) -> io::Result<Self> {
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let id = entry.file_name().to_str().and_then(|name| name.parse().ok());
            if id.is_some_and(|id| !is_used(id)) {
                // The record that outdates it must survive a power cut first.
                journal.sync_data()?;
                fs::remove_file(entry.path())?;
            }
        }
        Ok(Self { dir: dir.into(), open: FxHashMap::default() })
    }

    pub fn path(&self, id: InodeId) -> PathBuf {
        self.dir.join(id.to_string())
    }

    pub fn if_open(&self, id: InodeId) -> Option<&File> {
        self.open.get(&id).map(|file| &**file)
    }

    pub fn close_all(&mut self) {
        self.open.clear();
    }

    pub fn get(&mut self, id: InodeId) -> io::Result<Arc<File>> {
        if let Some(file) = self.open.get(&id) {
            return Ok(file.clone());
        }
        if self.open.len() >= OPEN_FILES {
            self.open.clear();
        }
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).truncate(false);
        let file = Arc::new(options.open(self.path(id))?);
        self.open.insert(id, file.clone());
        Ok(file)
    }

    pub fn remove(&mut self, id: InodeId) -> io::Result<()> {
        self.open.remove(&id);
        fs::remove_file(self.path(id))
    }
}
