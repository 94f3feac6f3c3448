//! Reading and writing file content.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Acquire, Release};

use bytes::Bytes;
use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::content::Extent;
use super::filesystem::{Filesystem, FsResult};
use super::record::{ExtentPlace, InodeId, LayerRecord};
use crate::stat::{self, Time};
use crate::store::Blob;

/// A file's first writes go in the journal, up to this much: creating a file for it costs more.
const JOURNALLED: u64 = 256 << 10;
/// Large writes beyond this offset are taken for a stream.
const STREAM: u64 = 16 << 20;
/// As on ext4.
const SIZE_LIMIT: u64 = (1 << 44) - 4096;

/// As much as one request writes. Never written to, it takes no memory.
static ZEROS: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; 1 << 20]);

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

fn end_of(offset: u64, length: u64) -> FsResult<u64> {
    Ok(offset.checked_add(length).filter(|end| *end <= SIZE_LIMIT).ok_or(Errno::FBIG)?)
}

impl Filesystem {
    pub fn read(&mut self, id: InodeId, offset: u64, length: u64) -> FsResult<Bytes> {
        let size = self.inode(id)?.size;
        let (start, end) = (offset.min(size), offset.saturating_add(length).min(size));
        if let Some(report) = self.reports.get(&id) {
            return Ok(Bytes::copy_from_slice(&report[start as usize..end as usize]));
        }
        let snapshot = &self.tree.snapshot;
        let pinned = |end: u64| -> FsResult<Bytes> {
            let entry = snapshot.entries().get(id as usize).ok_or(Errno::ISDIR)?;
            let whole = snapshot.store.read(&entry.blob)?;
            Ok(whole.slice_ref(whole.get(start as usize..end as usize).ok_or(Errno::IO)?))
        };
        let Some(content) = self.tree.content(id) else { return pinned(end) };
        let stored = |pack: u64, offset: u64, size: u64| {
            snapshot.store.read(&Blob { pack, offset, size, ..Blob::default() })
        };
        // Most reads lie in one place, and need no copy.
        match content.within(start, end).next() {
            Some(Extent { start: from, end: to, place: ExtentPlace::Stored { pack, offset } })
                if (from, to) == (start, end) =>
            {
                return stored(pack, offset, end - start);
            }
            None if start >= content.pinned && end - start <= ZEROS.len() as u64 => {
                return Ok(Bytes::from_static(&ZEROS[..(end - start) as usize]));
            }
            _ => {}
        }
        let mut buffer = vec![0; (end - start) as usize];
        if start < content.pinned {
            let pinned = pinned(end.min(content.pinned))?;
            buffer[..pinned.len()].copy_from_slice(&pinned);
        }
        for extent in content.within(start, end) {
            let part = &mut buffer[(extent.start - start) as usize..(extent.end - start) as usize];
            match extent.place {
                ExtentPlace::Journal(position) => {
                    self.journal.file.read_exact_at(part, position)?
                }
                ExtentPlace::Own => read_own(&*self.files.get(id)?, part, extent.start)?,
                ExtentPlace::Zeros => part.fill(0),
                ExtentPlace::Stored { pack, offset } => {
                    part.copy_from_slice(&stored(pack, offset, part.len() as u64)?);
                }
            }
        }
        Ok(buffer.into())
    }

    pub fn write(&mut self, id: InodeId, offset: u64, data: &[u8]) -> FsResult<()> {
        self.writable(id)?;
        let length = data.len() as u64;
        end_of(offset, length)?;
        if length == 0 {
            return Ok(());
        }
        let (own, journalled) =
            self.tree.content(id).map_or((false, 0), |it| (it.own, it.journalled));
        if !own && journalled + length <= JOURNALLED {
            let record = LayerRecord::Write { id, offset, length, place: ExtentPlace::Journal(0) };
            return self.commit(stat::now(), &[record], data);
        }
        if !own {
            // One that a seal failed to remove is a checkpoint's now.
            let _ = self.files.remove(id);
            self.unsynced.insert(id);
        }
        let written = self.with_room(|it| write_own(&*it.files.get(id)?, data, offset));
        let written = written.and_then(|()| {
            self.commit(
                stat::now(),
                &[LayerRecord::Write { id, offset, length, place: ExtentPlace::Own }],
                &[],
            )
        });
        if written.is_err() {
            // Give back the space of a partial write, so that the task can still delete files.
            self.shrink_own(id, own.then(|| self.tree.size(id)));
        }
        written
    }

    /// For a view whose files other views are about to read.
    pub fn keep_written_pages(&mut self) {
        self.write_behind.keeps_pages = true;
    }

    /// Work for the time between writes, while the writer fills its next pages.
    pub fn after_write(&mut self, id: InodeId, offset: u64, length: u64) {
        let Some(file) = self.files.if_open(id) else { return };
        self.write_behind.note(id, length, |id| self.files.path(id));
        // The next write then finds its blocks and pages ready. No extent covers these zeros.
        if is_stream(offset, length) && offset + length == self.tree.size(id) {
            let _ = write_own(file, &ZEROS[..ZEROS.len().min(length as usize)], offset + length);
        }
    }

    pub(super) fn resize(
        &mut self,
        id: InodeId,
        size: u64,
        now: Time,
        then: LayerRecord,
    ) -> FsResult<()> {
        end_of(size, 0)?;
        let shrinks = self.tree.content(id).is_some_and(|it| it.own && size < it.size);
        self.commit(now, &[LayerRecord::Resize { id, size }, then], &[])?;
        if shrinks {
            self.shrink_own(id, Some(size).filter(|size| *size > 0));
        }
        Ok(())
    }

    /// `fallocate`: perhaps zeroes a range, perhaps grows the file over it. No space is reserved.
    pub fn allocate(
        &mut self,
        id: InodeId,
        offset: u64,
        length: u64,
        zero: bool,
        grow: bool,
    ) -> FsResult<()> {
        self.writable(id)?;
        let (size, end) = (self.tree.size(id), end_of(offset, length)?);
        let mut records =
            vec![LayerRecord::Resize { id, size: if grow { size.max(end) } else { size } }];
        if zero && offset < size {
            let length = end.min(size) - offset;
            records.push(LayerRecord::Write { id, offset, length, place: ExtentPlace::Zeros });
        }
        self.commit(stat::now(), &records, &[])
    }

    /// The work of an fsync, for the caller to do without holding the filesystem.
    pub fn sync(&mut self, id: InodeId) -> FsResult<impl FnOnce() -> FsResult<()> + use<>> {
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
