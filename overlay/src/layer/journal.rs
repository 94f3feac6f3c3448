//! The layer's append-only journal.
//!
//! ```text
//! magic (12)  format (u32)  snapshot id (32)  frame…
//! frame: CRC-32 (u32)  length of records (u32)  length of data (u32)  time and records  data
//! ```
//!
//! A frame is one request, written before it is answered, so a killed server loses nothing that it
//! acknowledged. Replay ends at the first frame that is not whole.

use std::fs::{File, OpenOptions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::record::Record;
use crate::stat::Time;
use crate::{Error, Hash, Result};

const MAGIC: &[u8; 12] = b"iop-journal\n";
const FORMAT: u32 = 1;
const HEADER: usize = 48;
const FRAME_HEADER: usize = 12;

pub struct Journal {
    pub file: Arc<File>,
    pub length: u64,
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
            file.set_len(length)?;
        }
        Ok(Self { file: Arc::new(file), length, frame: Vec::new() })
    }

    /// Returns the position of the data. After an error the journal is as it was.
    pub fn append(&mut self, time: Time, records: &[Record], data: &[u8]) -> io::Result<u64> {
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
        self.file.write_all_at(frame, self.length)?;
        let position = self.length + data_at as u64;
        self.length += frame.len() as u64;
        Ok(position)
    }
}
