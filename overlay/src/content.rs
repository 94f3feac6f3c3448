//! References to content. Content is read in pieces, so memory does not follow a file's size.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use iop_base::path::as_bytes;
use iop_base::{Context, Result};

use crate::hash::Hash;

const CHUNK: u64 = 256 << 10;
/// How far git looks for a NUL byte to call a file binary.
const BINARY_PROBE: u64 = 8000;

/// Says where some bytes are, in memory or in a file. It is cheap to make and to clone: it reads
/// nothing until asked, and holds no descriptor.
#[derive(Debug, Clone)]
pub struct ContentRef(ContentLocation);

#[derive(Debug, Clone)]
enum ContentLocation {
    Memory(Bytes),
    File { path: Arc<Path>, offset: u64, length: u64 },
}

impl Default for ContentRef {
    fn default() -> Self {
        Bytes::new().into()
    }
}

impl From<Bytes> for ContentRef {
    fn from(bytes: Bytes) -> Self {
        Self(ContentLocation::Memory(bytes))
    }
}

impl From<Vec<u8>> for ContentRef {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}

impl ContentRef {
    /// A range of a file.
    pub fn in_file(path: impl Into<Arc<Path>>, offset: u64, length: u64) -> Self {
        Self(ContentLocation::File { path: path.into(), offset, length })
    }

    /// What a work tree holds at a path: a file's bytes, or a symlink's target.
    pub fn of_path(path: &Path) -> io::Result<Self> {
        let metadata = path.symlink_metadata()?;
        Ok(match metadata.is_symlink() {
            true => as_bytes(&fs::read_link(path)?).to_vec().into(),
            false => Self::in_file(path, 0, metadata.len()),
        })
    }

    pub fn len(&self) -> u64 {
        match &self.0 {
            ContentLocation::Memory(bytes) => bytes.len() as u64,
            ContentLocation::File { length, .. } => *length,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Up to `length` bytes from `start`.
    #[must_use]
    pub fn slice(&self, start: u64, length: u64) -> Self {
        let start = start.min(self.len());
        let length = length.min(self.len() - start);
        match &self.0 {
            ContentLocation::Memory(bytes) => {
                bytes.slice(start as usize..(start + length) as usize).into()
            }
            ContentLocation::File { path, offset, .. } => {
                Self::in_file(path.clone(), offset + start, length)
            }
        }
    }

    /// Unbuffered. It fails where a file has become too short, and its errors name the file.
    pub fn reader(&self) -> impl Read + Send + use<> {
        ContentReader { rest: self.clone(), file: None }
    }

    /// The whole content in memory. Check [`Self::len`] first.
    pub fn bytes(&self) -> Result<Bytes> {
        if let ContentLocation::Memory(bytes) = &self.0 {
            return Ok(bytes.clone());
        }
        let mut bytes = vec![0; self.len() as usize];
        self.reader().read_exact(&mut bytes)?;
        Ok(bytes.into())
    }

    /// Calls `each` on every piece in order. No piece is empty.
    pub fn for_each_chunk(&self, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (mut reader, mut rest) = (self.reader(), self.len());
        let mut buffer = vec![0; rest.min(CHUNK) as usize];
        while rest > 0 {
            let chunk = &mut buffer[..rest.min(CHUNK) as usize];
            reader.read_exact(chunk)?;
            rest -= chunk.len() as u64;
            each(chunk)?;
        }
        Ok(())
    }

    pub fn hash(&self) -> Result<Hash> {
        self.copy_to(&mut io::empty())
    }

    /// Whether git would call it binary, whatever its size.
    pub fn is_binary(&self) -> Result<bool> {
        Ok(self.slice(0, BINARY_PROBE).bytes()?.contains(&0))
    }

    /// Appends it to a file that is at its end, and returns the hash of what it wrote. Long runs of
    /// zeros become holes, so that a sparse file costs what it holds.
    pub fn copy_to(&self, file: &mut (impl Write + Seek)) -> Result<Hash> {
        let mut hasher = blake3::Hasher::new();
        self.for_each_chunk(|chunk| {
            // The last piece is always written, which gives the file its length.
            match hasher.update(chunk).count() < self.len() && is_zeros(chunk) {
                true => Ok(file.seek_relative(chunk.len() as i64)?),
                false => Ok(file.write_all(chunk)?),
            }
        })?;
        Ok(hasher.finalize().into())
    }
}

pub(crate) fn is_zeros(bytes: &[u8]) -> bool {
    bytes.chunks(4096).all(|page| page == &[0; 4096][..page.len()])
}

struct ContentReader {
    rest: ContentRef,
    file: Option<File>,
}

impl Read for ContentReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.rest.len().min(buffer.len() as u64);
        let buffer = &mut buffer[..length as usize];
        match &self.rest.0 {
            _ if length == 0 => {}
            ContentLocation::Memory(bytes) => buffer.copy_from_slice(&bytes[..buffer.len()]),
            ContentLocation::File { path, offset, .. } => {
                let mut read = || {
                    // A FIFO that has taken the file's place must not hold this up.
                    let open =
                        || File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
                    let file = self.file.take().map_or_else(open, Ok)?;
                    self.file.insert(file).read_exact_at(buffer, *offset)
                };
                read().map_err(|error| {
                    let cause = match error.kind() {
                        ErrorKind::UnexpectedEof => "it was cut short".into(),
                        _ => error.to_string(),
                    };
                    io::Error::new(error.kind(), format!("cannot read {}: {cause}", path.display()))
                })?;
            }
        }
        self.rest = self.rest.slice(length, u64::MAX);
        Ok(buffer.len())
    }
}

/// Anything that can give content by its hash.
pub trait Contents {
    /// Says where a content is, without reading it.
    fn locate(&self, hash: Hash) -> Result<ContentRef>;

    /// The whole content in memory. Only for what is known to be small.
    fn content(&self, hash: Hash) -> Result<Bytes> {
        self.locate(hash)?.bytes().context(|| format!("cannot load content {}", hash.short()))
    }
}

impl<T: Into<ContentRef>, F: Fn(Hash) -> Result<T>> Contents for F {
    fn locate(&self, hash: Hash) -> Result<ContentRef> {
        self(hash).map(T::into)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn any_range_reads_hashes_and_copies_as_its_bytes() {
        let (mut rng, dir) = (fastrand::Rng::with_seed(3), tempfile::tempdir().unwrap());
        let (from, to) = (dir.path().join("from"), dir.path().join("to"));
        let run = |_| vec![rng.u8(..2); rng.usize(..3 * CHUNK as usize)];
        let whole = (0..8).map(run).collect::<Vec<_>>().concat();
        fs::write(&from, &whole).unwrap();
        for round in 0..20 {
            let (start, length) = (rng.usize(..whole.len()), rng.usize(..whole.len()));
            let wanted = &whole[start..whole.len().min(start + length)];
            let content = match round % 2 {
                0 => ContentRef::of_path(&from).unwrap(),
                _ => whole.clone().into(),
            };
            let content = content.slice(start as u64, length as u64);
            assert!(content.bytes().unwrap() == wanted);
            assert_eq!(content.copy_to(&mut File::create(&to).unwrap()).unwrap(), Hash::of(wanted));
            assert!(fs::read(&to).unwrap() == wanted);
        }
    }

    #[test]
    fn zeros_stay_holes_and_a_short_file_is_an_error() {
        let dir = tempfile::tempdir().unwrap();
        let (from, to) = (dir.path().join("from"), dir.path().join("to"));
        File::create(&from).unwrap().set_len(16 << 20).unwrap();
        let content = ContentRef::of_path(&from).unwrap();
        content.copy_to(&mut File::create(&to).unwrap()).unwrap();
        let copy = to.metadata().unwrap();
        assert!(copy.len() == 16 << 20 && copy.blocks() * 512 <= 2 * CHUNK);

        fs::write(&from, "short").unwrap();
        assert!(content.hash().unwrap_err().message.ends_with("from: it was cut short"));
    }
}
