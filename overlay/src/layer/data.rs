//! Reading and writing file content.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use rustc_hash::FxHashMap;
use rustix::fs::{Advice, FallocateFlags};
use rustix::io::Errno;

use super::filesystem::{Filesystem, Outcome};
use super::record::{Id, Place, Record};
use crate::stat::{self, Time};

/// A file's first writes go in the journal, up to this much: creating a file for it costs more.
const JOURNALLED: u64 = 256 << 10;
/// Large writes beyond this offset are taken for a stream.
const STREAM: u64 = 16 << 20;
const OPEN_FILES: usize = 64;
/// As on ext4.
const SIZE_LIMIT: u64 = (1 << 44) - 4096;

/// As much as one request writes. Never written to, it takes no memory.
static ZEROS: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; 1 << 20]);

/// The sparse files of a layer, named by id, with a bounded number kept open.
pub(super) struct OwnFiles {
    dir: PathBuf,
    open: FxHashMap<Id, Arc<File>>,
}

impl OwnFiles {
    /// Removes the files that a killed server left and that nothing uses.
    pub fn open(dir: &Path, journal: &File, is_used: impl Fn(Id) -> bool) -> io::Result<Self> {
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

    fn get(&mut self, id: Id) -> io::Result<Arc<File>> {
        if let Some(file) = self.open.get(&id) {
            return Ok(file.clone());
        }
        if self.open.len() >= OPEN_FILES {
            self.open.clear();
        }
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).truncate(false);
        let file = Arc::new(options.open(self.dir.join(id.to_string()))?);
        self.open.insert(id, file.clone());
        Ok(file)
    }

    fn remove(&mut self, id: Id) -> io::Result<()> {
        self.open.remove(&id);
        fs::remove_file(self.dir.join(id.to_string()))
    }
}

/// A power cut may have lost the end of an own file that was never synced: that reads as zeros.
fn read_own(file: &File, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
    while let length @ 1.. = file.read_at(buffer, offset)? {
        (buffer, offset) = (&mut buffer[length..], offset + length as u64);
        if buffer.is_empty() {
            break;
        }
    }
    buffer.fill(0);
    Ok(())
}

fn is_stream(offset: u64, length: u64) -> bool {
    offset >= STREAM && length >= JOURNALLED
}

fn write_own(file: &File, data: &[u8], offset: u64) -> io::Result<()> {
    if is_stream(offset, data.len() as u64) {
        // One extent costs less than reserving each block as it is written.
        let _ = rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, offset, data.len() as u64);
    }
    file.write_all_at(data, offset)
}

fn end_of(offset: u64, length: u64) -> Outcome<u64> {
    Ok(offset.checked_add(length).filter(|end| *end <= SIZE_LIMIT).ok_or(Errno::FBIG)?)
}

impl Filesystem {
    pub fn read(&mut self, id: Id, offset: u64, length: u64) -> Outcome<Bytes> {
        let size = self.inode(id)?.size;
        let (start, end) = (offset.min(size), offset.saturating_add(length).min(size));
        if let Some(report) = self.reports.get(&id) {
            return Ok(Bytes::copy_from_slice(&report[start as usize..end as usize]));
        }
        let snapshot = &self.tree.snapshot;
        let pinned = |end: u64| -> Outcome<Bytes> {
            let entry = snapshot.entries().get(id as usize).ok_or(Errno::ISDIR)?;
            let whole = snapshot.store.read(&entry.blob)?;
            Ok(whole.slice_ref(whole.get(start as usize..end as usize).ok_or(Errno::IO)?))
        };
        let Some(content) = self.tree.content(id) else { return pinned(end) };
        let mut buffer = vec![0; (end - start) as usize];
        if start < content.pinned {
            let pinned = pinned(end.min(content.pinned))?;
            buffer[..pinned.len()].copy_from_slice(&pinned);
        }
        for extent in content.within(start, end) {
            let part = &mut buffer[(extent.start - start) as usize..(extent.end - start) as usize];
            match extent.place {
                Place::Journal(position) => self.journal.file.read_exact_at(part, position)?,
                Place::Own => read_own(&*self.files.get(id)?, part, extent.start)?,
                Place::Zeros => part.fill(0),
            }
        }
        Ok(buffer.into())
    }

    pub fn write(&mut self, id: Id, offset: u64, data: &[u8]) -> Outcome<()> {
        self.writable(id)?;
        let length = data.len() as u64;
        end_of(offset, length)?;
        if length == 0 {
            return Ok(());
        }
        let (own, journalled) =
            self.tree.content(id).map_or((false, 0), |it| (it.own, it.journalled));
        if !own && journalled + length <= JOURNALLED {
            let record = Record::Write { id, offset, length, place: Place::Journal(0) };
            return self.commit(stat::now(), &[record], data);
        }
        if !own {
            self.unsynced.insert(id);
        }
        let written = self.with_room(|it| write_own(&*it.files.get(id)?, data, offset));
        let written = written.and_then(|()| {
            self.commit(
                stat::now(),
                &[Record::Write { id, offset, length, place: Place::Own }],
                &[],
            )
        });
        if written.is_err() {
            // Give back the space of a partial write, so that the task can still delete files.
            self.shrink_own(id, own.then(|| self.tree.size(id)));
        }
        written
    }

    /// Work for the time between a stream's writes, while the writer fills its next pages.
    pub fn after_write(&mut self, id: Id, offset: u64, length: u64) {
        let Some(file) = self.files.open.get(&id).filter(|_| is_stream(offset, length)) else {
            return;
        };
        // The kernel caches a view's pages already, so a second copy only takes memory. This starts
        // writing the newest pages to disk, and drops those before them that are there by now.
        let window = NonZeroU64::new(STREAM + length);
        let _ = rustix::fs::fadvise(file, offset - STREAM, window, Advice::DontNeed);
        // The next write then finds its blocks and pages ready. No extent covers these zeros.
        if offset + length == self.tree.size(id) {
            let _ = write_own(file, &ZEROS[..ZEROS.len().min(length as usize)], offset + length);
        }
    }

    pub(super) fn resize(&mut self, id: Id, size: u64, now: Time, then: Record) -> Outcome<()> {
        end_of(size, 0)?;
        let shrinks = self.tree.content(id).is_some_and(|it| it.own && size < it.size);
        self.commit(now, &[Record::Resize { id, size }, then], &[])?;
        if shrinks {
            self.shrink_own(id, Some(size).filter(|size| *size > 0));
        }
        Ok(())
    }

    /// Frees an own file's space beyond `size`, or the whole file. Failing only wastes space.
    pub(super) fn shrink_own(&mut self, id: Id, size: Option<u64>) {
        // Synced bytes may go only once the record that outdates them would survive a power cut.
        if !self.unsynced.contains(&id) && self.journal.file.sync_data().is_err() {
            return;
        }
        let _ = match size {
            Some(size) => self.files.get(id).and_then(|file| file.set_len(size)),
            None => self.files.remove(id).map(|()| _ = self.unsynced.remove(&id)),
        };
    }

    /// `fallocate`: perhaps zeroes a range, perhaps grows the file over it. No space is reserved.
    pub fn allocate(
        &mut self,
        id: Id,
        offset: u64,
        length: u64,
        zero: bool,
        grow: bool,
    ) -> Outcome<()> {
        self.writable(id)?;
        let (size, end) = (self.tree.size(id), end_of(offset, length)?);
        let mut records =
            vec![Record::Resize { id, size: if grow { size.max(end) } else { size } }];
        if zero && offset < size {
            let length = end.min(size) - offset;
            records.push(Record::Write { id, offset, length, place: Place::Zeros });
        }
        self.commit(stat::now(), &records, &[])
    }

    /// The work of an fsync, for the caller to do without holding the filesystem.
    pub fn sync(&mut self, id: Id) -> Outcome<impl FnOnce() -> Outcome<()> + use<>> {
        let own = self.tree.content(id).is_some_and(|content| content.own);
        let own = own.then(|| self.files.get(id)).transpose()?;
        self.unsynced.remove(&id);
        let (journal, dir) = (self.journal.file.clone(), self.layer.dir.clone());
        let anchored = self.anchored.clone();
        Ok(move || {
            if let Some(file) = own {
                file.sync_data()?;
                File::open(&dir)?.sync_all()?;
            }
            journal.sync_data()?;
            if !anchored.load(Acquire) {
                File::open(&dir)?.sync_all()?;
                File::open(dir.join(".."))?.sync_all()?;
                anchored.store(true, Release);
            }
            Ok(())
        })
    }
}
