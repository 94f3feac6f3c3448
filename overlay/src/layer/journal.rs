//! The layer's append-only journal.
//!
//! ```text
//! magic (12)  format (u32)  snapshot id (32)  frame…
//! frame: CRC-32 (u32)  length of records (u32)  length of data (u32)  time and records  data
//! ```
//!
//! A frame is one request, written before it is answered, so a killed server loses nothing that it
//! acknowledged. Replay ends at the first frame that is not whole.
//!
//! Blocks beyond the end are kept allocated, so that on a full disk a deletion can still be recorded.

use std::fs::{File, OpenOptions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::record::Record;
use crate::stat::Time;
use crate::{Error, Hash, Result};

const MAGIC: &[u8; 12] = b"iop-journal\n";
const FORMAT: u32 = 1;
const HEADER: usize = 48;
const FRAME_HEADER: usize = 12;
/// The least that is kept allocated beyond the end: some thousands of deletions.
const RESERVE: u64 = 256 << 10;

/// Whether a frame may use up the reserve.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reserve {
    Keep,
    Spend,
}

pub struct Journal {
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

impl Journal {
    /// Opens or starts a journal. `replay` gets each frame's time, records and data position.
    pub fn open(
        path: &Path,
        snapshot: Hash,
        mut replay: impl FnMut(Time, &[Record], u64),
    ) -> Result<Self> {
        let file =
            OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
        let header = [&MAGIC[..], &FORMAT.to_le_bytes(), &snapshot.0].concat();
        let size = file.metadata()?.len();
        let mut reader = BufReader::new(&file);
        let mut found = [0; HEADER];
        if reader.read_exact(&mut found).is_err() || found == [0; HEADER] {
            file.write_all_at(&header, 0)?;
        } else if found[..] != header {
            return Err(match u32::from_le_bytes([found[12], found[13], found[14], found[15]]) {
                FORMAT => Error::new("the journal is of another snapshot"),
                format => Error::newer_format("the journal", format, FORMAT),
            });
        }

        let (mut length, mut frame) = (HEADER as u64, Vec::new());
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
            let (time, records): (Time, Vec<Record>) =
                postcard::from_bytes(&frame[FRAME_HEADER..])?;
            replay(time, &records, data_at);
            length += frame.len() as u64;
        }
        if size > length {
            // Flushed, or after a power cut a frame of the old tail could follow a new one.
            file.set_len(length)?;
            file.sync_data()?;
        }
        Ok(Self { file: Arc::new(file), length, allocated: 0, frame: Vec::new() })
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
        records: &[Record],
        data: &[u8],
        reserve: Reserve,
    ) -> io::Result<u64> {
        let frame = &mut self.frame;
        frame.clear();
        frame.resize(FRAME_HEADER, 0);
        postcard::to_io(&(time, records), &mut *frame).map_err(io::Error::other)?;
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
