//! The layer's append-only journal.
//!
//! ```text
//! magic (12)  format (u32)  snapshot id (32)  base (u64)  donor (u64)  nonce (u64)  frame…
//! frame: CRC-32 (u32)  length of records (u32)  length of data (u32)  time and records  data
//! ```
//!
//! Format 1 has no base, donor or nonce.
//!
//! A frame is one request, written before it is answered, so a killed server loses nothing that it
//! acknowledged. Replay ends at the first frame that is not whole.
//!
//! Blocks beyond the end are kept allocated, so that on a full disk a deletion can still be recorded.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::checkpoint::CheckpointId;
use super::record::LayerRecord;
use crate::stat::Time;
use crate::{Error, Hash, Result};

const MAGIC: &[u8; 12] = b"iop-journal\n";
const FORMAT: u32 = 2;
const HEADER: usize = 72;
const FORMAT_1_HEADER: usize = 48;
const FRAME_HEADER: usize = 12;
/// The least that is kept allocated beyond the end: some thousands of deletions.
const RESERVE: u64 = 256 << 10;

/// Whether a frame may use up the reserve.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reserve {
    Keep,
    Spend,
}

/// What a journal's records apply to.
#[derive(Debug, Clone, Copy)]
pub struct LayerHeader {
    pub snapshot: Hash,
    /// The checkpoint that the layer stands on.
    pub base: Option<CheckpointId>,
    /// The checkpoint that it has grafts from.
    pub donor: Option<CheckpointId>,
    /// Tells this journal from an earlier one of the layer that had the same inode and length.
    pub nonce: u64,
    length: usize,
}

impl LayerHeader {
    pub fn new(snapshot: Hash, base: Option<CheckpointId>, donor: Option<CheckpointId>) -> Self {
        Self { snapshot, base, donor, nonce: crate::unique(), length: HEADER }
    }

    pub fn renewed(self) -> Self {
        Self::new(self.snapshot, self.base, self.donor)
    }

    /// `None` for a journal that has not been started.
    pub fn of(path: &Path) -> Result<Option<Self>> {
        match File::open(path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            file => Self::read(&file?),
        }
    }

    pub fn read(file: &File) -> Result<Option<Self>> {
        let mut bytes = [0; HEADER];
        let found = file.read_at(&mut bytes, 0)?;
        let length = match u32::from_le_bytes(bytes.as_chunks().0[3]) {
            0 => return Ok(None),
            1 => FORMAT_1_HEADER,
            FORMAT => HEADER,
            format => return Err(Error::newer_format("the journal", format, FORMAT)),
        };
        bytes[length..].fill(0);
        let [base, donor, nonce] = [6, 7, 8].map(|at| u64::from_le_bytes(bytes.as_chunks().0[at]));
        let [base, donor] = [base, donor].map(|id| (id != 0).then_some(CheckpointId(id)));
        let snapshot = Hash(bytes[16..48].try_into().expect("32 bytes"));
        Ok((found >= length).then_some(Self { snapshot, base, donor, nonce, length }))
    }

    fn encode(&self) -> Vec<u8> {
        let [base, donor] = [self.base, self.donor].map(|id| id.map_or(0, |id| id.0));
        let numbers = [base, donor, self.nonce].map(u64::to_le_bytes);
        [&MAGIC[..], &FORMAT.to_le_bytes(), &self.snapshot.0, numbers.as_flattened()].concat()
    }
}

pub struct LayerJournal {
    pub header: LayerHeader,
    pub file: Arc<File>,
    pub length: u64,
    /// Blocks are known to be allocated up to here.
    allocated: u64,
    frame: Vec<u8>,
}

/// Seeded with the position, so that a frame inside some file's data never passes for a real one.
fn checksum(position: u64, rest: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(position as u32);
    hasher.update(rest);
    hasher.finalize()
}

impl LayerJournal {
    /// Starts an empty journal, in place of whatever is there.
    pub fn create(path: &Path, header: LayerHeader) -> Result<Self> {
        let mut options = OpenOptions::new();
        let file = options.read(true).write(true).create(true).truncate(true).open(path)?;
        file.write_all_at(&header.encode(), 0)?;
        let length = HEADER as u64;
        Ok(Self { header, file: Arc::new(file), length, allocated: 0, frame: Vec::new() })
    }

    /// Writes a journal at `next`, and renames it to `path`. After an error the old one stands.
    pub fn replace(
        path: &Path,
        next: &Path,
        header: LayerHeader,
        fill: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Self> {
        let written = Self::create(next, header).and_then(|mut journal| {
            fill(&mut journal)?;
            journal.file.sync_data()?;
            fs::rename(next, path)?;
            Ok(journal)
        });
        written.inspect_err(|_| drop(fs::remove_file(next)))
    }

    /// `header` is the journal's own. `replay` gets each frame's time, records and data position.
    pub fn open(
        path: &Path,
        header: LayerHeader,
        mut replay: impl FnMut(Time, &[LayerRecord], u64),
    ) -> Result<Self> {
        let file = OpenOptions::new().read(true).write(true).open(path)?;
        let size = file.metadata()?.len();
        let mut reader = BufReader::new(&file);
        reader.seek_relative(header.length as i64)?;
        let (mut length, mut frame) = (header.length as u64, Vec::new());
        while length + FRAME_HEADER as u64 <= size {
            frame.resize(FRAME_HEADER, 0);
            reader.read_exact(&mut frame)?;
            let words = frame.as_chunks().0;
            let [sum, records, data] = [0, 1, 2].map(|at| u32::from_le_bytes(words[at]));
            let data_at = length + FRAME_HEADER as u64 + u64::from(records);
            if records == 0 || data_at + u64::from(data) > size {
                break;
            }
            frame.resize(FRAME_HEADER + records as usize + data as usize, 0);
            reader.read_exact(&mut frame[FRAME_HEADER..])?;
            if checksum(length, &frame[4..]) != sum {
                break;
            }
            let (time, records): (Time, Vec<LayerRecord>) =
                postcard::from_bytes(&frame[FRAME_HEADER..])?;
            replay(time, &records, data_at);
            length += frame.len() as u64;
        }
        if size > length {
            // Flushed, or after a power cut a frame of the old tail could follow a new one.
            file.set_len(length)?;
            file.sync_data()?;
            tracing::warn!(bytes = size - length, "dropped the journal's unfinished end");
        }
        Ok(Self { header, file: Arc::new(file), length, allocated: 0, frame: Vec::new() })
    }

    /// Makes sure that the reserve is whole beyond `end`. It grows with what there is to delete.
    fn reserve(&mut self, end: u64) -> io::Result<()> {
        let needed = end + RESERVE + end / 16;
        if needed <= self.allocated {
            return Ok(());
        }
        let (start, end) = (self.length, needed + RESERVE);
        match rustix::fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, start, end - start) {
            Ok(()) | Err(Errno::OPNOTSUPP) => self.allocated = end,
            Err(errno) => return Err(errno.into()),
        }
        Ok(())
    }

    /// Gives back all that is beyond the last whole frame, the reserve too.
    pub fn trim(&mut self) -> io::Result<()> {
        self.allocated = 0;
        self.file.set_len(self.length)
    }

    /// Takes the reserve again after [`Self::trim`], or as much of it as there is room for.
    pub fn restock(&mut self) {
        let _ = self.reserve(self.length);
    }

    /// Returns the position of the data. After an error the journal is as it was.
    pub fn append(
        &mut self,
        time: Time,
        records: &[LayerRecord],
        data: &[u8],
        reserve: Reserve,
    ) -> io::Result<u64> {
        let frame = &mut self.frame;
        frame.clear();
        frame.resize(FRAME_HEADER, 0);
        postcard::to_extend(&(time, records), frame).map_err(io::Error::other)?;
        let data_at = frame.len();
        frame[4..8].copy_from_slice(&((data_at - FRAME_HEADER) as u32).to_le_bytes());
        frame[8..12].copy_from_slice(&(data.len() as u32).to_le_bytes());
        frame.extend_from_slice(data);
        let sum = checksum(self.length, &frame[4..]);
        frame[..4].copy_from_slice(&sum.to_le_bytes());
        let (position, end) = (self.length + data_at as u64, self.length + frame.len() as u64);
        if reserve == Reserve::Keep {
            self.reserve(end)?;
        }
        // A torn frame must go: the file's length is how others see that the layer has changed.
        self.file.write_all_at(&self.frame, self.length).inspect_err(|_| drop(self.trim()))?;
        self.length = end;
        Ok(position)
    }
}
