//! The store: pinned content, in packs that are written once.
//!
//! A pack is bare content, end to end; snapshots say what lies where. Small files share packs,
//! because creating a file for each would cost as much as a checkout. A large file is a pack of its
//! own, so that it can be a reflink.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bytes::Bytes;
use parking_lot::Mutex;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::content::{ContentRef, is_zeros};
use crate::{Context, Hash, Result, durable};

/// A file of this size gets a pack to itself.
pub const LARGE: u64 = 2 << 20;
const CHUNK: usize = 512 << 10;
/// How many packs one process keeps mapped. A mapping holds no descriptor.
const MAPPED: usize = 4096;
/// What is read through a mapping stays resident in the process, so all are dropped after this much.
const RESIDENT: u64 = 16 << 20;
/// A FUSE server takes no more of a content at a time.
const LARGEST_READ: u64 = 1 << 20;

/// One content, and where it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Blob {
    pub hash: Hash,
    /// 0 for empty content, which is stored nowhere.
    pub pack: u64,
    pub offset: u64,
    pub size: u64,
}

#[derive(Debug)]
pub struct Store {
    dir: PathBuf,
    mapped: Mutex<MappedPacks>,
}

#[derive(Debug, Default)]
struct MappedPacks {
    packs: FxHashMap<u64, Bytes>,
    /// About how many bytes were read through them.
    read: u64,
}

impl Store {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, mapped: Mutex::default() }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn pack_path(&self, pack: u64) -> PathBuf {
        self.dir.join(format!("{pack:016x}"))
    }

    /// Where a content is, to read it in pieces.
    pub fn locate(&self, blob: &Blob) -> ContentRef {
        ContentRef::in_file(self.pack_path(blob.pack), blob.offset, blob.size)
    }

    /// Maps a content, for random access.
    pub fn read(&self, blob: &Blob) -> io::Result<Bytes> {
        if blob.size == 0 {
            return Ok(Bytes::new());
        }
        let end = (blob.offset + blob.size) as usize;
        let MappedPacks { packs: mapped, read } = &mut *self.mapped.lock();
        *read += blob.size.min(LARGEST_READ);
        if *read > RESIDENT || mapped.len() >= MAPPED {
            *read = 0;
            mapped.clear();
        }
        if mapped.get(&blob.pack).is_none_or(|pack| pack.len() < end) {
            mapped.insert(blob.pack, crate::durable::map(&File::open(self.pack_path(blob.pack))?)?);
        }
        match &mapped[&blob.pack] {
            pack if pack.len() >= end => Ok(pack.slice(blob.offset as usize..end)),
            _ => Err(io::Error::other("a pack in the store is cut short")),
        }
    }
}

struct OpenPack {
    id: u64,
    file: File,
    written: u64,
    pending: Vec<u8>,
}

impl OpenPack {
    fn flush(&mut self) -> io::Result<()> {
        self.file.write_all(&self.pending)?;
        self.written += self.pending.len() as u64;
        self.pending.clear();
        Ok(())
    }
}

type Known = Mutex<FxHashMap<Hash, Blob>>;

/// Adds content to the store, from any number of threads. Dropped unfinished, it leaves nothing.
pub struct Writer<'a> {
    pub store: &'a Store,
    /// What the store holds already. Listed only once something has changed.
    stored: &'a (dyn Fn() -> FxHashMap<Hash, Blob> + Sync),
    known: OnceLock<Known>,
    idle: Mutex<Vec<OpenPack>>,
    created: Mutex<Vec<u64>>,
}

impl<'a> Writer<'a> {
    pub fn new(store: &'a Store, stored: &'a (dyn Fn() -> FxHashMap<Hash, Blob> + Sync)) -> Self {
        let (idle, created) = Default::default();
        Self { store, stored, known: OnceLock::new(), idle, created }
    }

    fn known(&self) -> &Known {
        self.known.get_or_init(|| Mutex::new((self.stored)()))
    }

    pub fn add(&self, content: &[u8]) -> io::Result<Blob> {
        let (hash, size) = (Hash::of(content), content.len() as u64);
        if content.is_empty() {
            return Ok(Blob { hash, ..Blob::default() });
        }
        if let Some(blob) = self.known().lock().get(&hash) {
            return Ok(*blob);
        }
        let idle = self.idle.lock().pop();
        let mut pack = match idle {
            Some(pack) => pack,
            None => {
                let (id, file) = self.create()?;
                OpenPack { id, file, written: 0, pending: Vec::new() }
            }
        };
        let offset = pack.written + pack.pending.len() as u64;
        let blob = Blob { hash, pack: pack.id, offset, size };
        pack.pending.extend_from_slice(content);
        if pack.pending.len() >= CHUNK {
            pack.flush()?;
        }
        self.idle.lock().push(pack);
        self.known().lock().insert(hash, blob);
        Ok(blob)
    }

    /// Stores a large file, from its start, as a pack of its own.
    pub fn add_large(&self, mut source: &File) -> io::Result<Blob> {
        let (pack, file) = self.create()?;
        let mut hasher = blake3::Hasher::new();
        if rustix::fs::ioctl_ficlone(&file, source).is_ok() {
            hasher.update_reader(&file)?;
        } else {
            let mut chunk = vec![0; CHUNK];
            while let length @ 1.. = source.read(&mut chunk)? {
                let chunk = &chunk[..length];
                // Runs of zeros stay holes, so that a sparse file costs what it holds.
                if !is_zeros(chunk) {
                    file.write_all_at(chunk, hasher.count())?;
                }
                hasher.update(chunk);
            }
            file.set_len(hasher.count())?;
        }
        let blob = Blob { hash: hasher.finalize().into(), pack, offset: 0, size: hasher.count() };
        let kept = *self.known().lock().entry(blob.hash).or_insert(blob);
        if kept != blob {
            self.created.lock().retain(|id| *id != pack);
            fs::remove_file(self.store.pack_path(pack))?;
        }
        Ok(kept)
    }

    /// Hard-links one of git's immutable object files, unread. Its "hash" names only this link.
    pub fn link(&self, source: &Path, size: u64) -> io::Result<Blob> {
        let pack = crate::unique();
        fs::hard_link(source, self.store.pack_path(pack))?;
        self.created.lock().push(pack);
        let hash = Hash(blake3::derive_key("iop-agent linked pack", &pack.to_le_bytes()));
        Ok(Blob { hash, pack, offset: 0, size })
    }

    fn create(&self) -> io::Result<(u64, File)> {
        let id = crate::unique();
        let mut options = OpenOptions::new();
        options.read(true).write(true).create_new(true).mode(0o400);
        let file = options.open(self.store.pack_path(id))?;
        self.created.lock().push(id);
        Ok((id, file))
    }

    /// Makes all that was added so far readable through the store.
    pub fn flush(&self) -> Result<()> {
        self.idle.lock().iter_mut().try_for_each(OpenPack::flush).at("write in", &self.store.dir)
    }

    /// Makes all that was added durable.
    pub fn finish(self) -> Result<()> {
        self.flush()?;
        let mut paths: Vec<_> =
            self.created.lock().iter().map(|id| self.store.pack_path(*id)).collect();
        if !paths.is_empty() {
            paths.push(self.store.dir.clone());
        }
        paths.par_iter().try_for_each(|path| durable::sync(path))?;
        self.created.lock().clear();
        Ok(())
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        for id in self.created.get_mut() {
            let _ = fs::remove_file(self.store.pack_path(*id));
        }
    }
}
