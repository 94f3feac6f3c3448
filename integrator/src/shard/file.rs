//! An export: one task's change set, and its place in a plan. It holds no command and no rule.
//!
//! ```text
//! magic (12)  format (u32)  header length (u32)  header (JSON)  change set  BLAKE3 of the rest (32)
//! ```

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use iop_overlay::{
    ChangeSet, ContentRef, Context, Error, Hash, Operation, Result, Version, durable,
};
use serde::{Deserialize, Serialize};

use super::Shard;

pub const EXTENSION: &str = "iop-export";
const MAGIC: &[u8; 12] = b"iop-export\n\0";
const FORMAT: u32 = 1;
const PREAMBLE: usize = MAGIC.len() + 8;
const CHECKSUM: usize = size_of::<Hash>();

/// Checking a file reads all of it, so one past any real size is refused first.
const FILE_LIMIT: u64 = 64 << 30;
const HEADER_LIMIT: usize = 16 << 20;
const PATH_LIMIT: usize = 4096;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExportHeader {
    pub task: String,
    pub plan: Hash,
    /// How many tasks the plan has, and this one's place among them, from 1.
    pub tasks: u32,
    pub position: u32,
    pub shard: Shard,
    /// The change sets of the predecessors that it was made on, where they are not in its base.
    pub after: BTreeMap<String, Hash>,
    pub change_set: Hash,
    /// Of the change set, in bytes.
    pub length: u64,
}

#[derive(Debug, Clone)]
pub struct Export {
    pub path: PathBuf,
    pub header: ExportHeader,
    pub change_set: ChangeSet,
}

fn damaged(why: impl std::fmt::Display) -> Error {
    Error::new(format!("it is damaged: {why}")).hint("copy it again, or run its shard again")
}

fn oversized() -> Error {
    Error::new(format!("it is larger than the limit of {} GiB", FILE_LIMIT >> 30))
        .hint("split the task, or run it where it is to land")
}

impl ExportHeader {
    /// From the start of a file of `size` bytes. Also says where the change set starts.
    fn read(mut file: impl Read, size: u64) -> Result<(Self, usize)> {
        let mut preamble = [0; PREAMBLE];
        if file.read_exact(&mut preamble).is_err() || !preamble.starts_with(MAGIC) {
            return Err(Error::new("it is not an export").hint("`run --export DIR` writes those"));
        }
        let [format, length] = [0, 1].map(|it| preamble[MAGIC.len()..].as_chunks().0[it]);
        let (format, length) = (u32::from_le_bytes(format), u32::from_le_bytes(length) as usize);
        if format != FORMAT {
            return Err(Error::newer_format("it", format, FORMAT));
        } else if size > FILE_LIMIT {
            return Err(oversized());
        } else if length > HEADER_LIMIT.min(size as usize) {
            return Err(damaged("its header is too long"));
        }
        let mut json = vec![0; length];
        file.read_exact(&mut json).map_err(|_| damaged("it is cut short"))?;
        let header: Self = serde_json::from_slice(&json).map_err(damaged)?;
        if header.length.checked_add((PREAMBLE + length + CHECKSUM) as u64) != Some(size) {
            return Err(damaged("it is not as long as it says"));
        } else if !(1..=header.tasks).contains(&header.position) {
            return Err(damaged("its place is outside its plan"));
        }
        Ok((header, PREAMBLE + length))
    }
}

impl Export {
    pub(super) fn path_in(dir: &Path, task: &str) -> PathBuf {
        dir.join(format!("{task}.{EXTENSION}"))
    }

    /// Writes an export around a change set's file, whole or not at all.
    pub fn write(path: &Path, header: &ExportHeader, change_set: &ContentRef) -> Result<()> {
        let json = serde_json::to_vec(header)?;
        let lengths = [FORMAT, json.len() as u32].map(u32::to_le_bytes);
        let start = [MAGIC, lengths.as_flattened(), &json].concat();
        let length = start.len() as u64 + change_set.len();
        if length + CHECKSUM as u64 > FILE_LIMIT {
            return Err(oversized());
        }
        // As any new file, since another user may upload it.
        let (mode, dir) = (Permissions::from_mode(0o666), path.parent().unwrap_or(path));
        let mut file = tempfile::Builder::new().permissions(mode).tempfile_in(dir)?;
        file.write_all(&start)?;
        change_set.copy_to(&mut file)?;
        let checksum = ContentRef::in_file(file.path(), 0, length).hash()?;
        file.write_all(&checksum.0)?;
        durable::persist(file, path)
    }

    /// Reads and checks files, and the exports at any depth below directories.
    pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let mut files = Vec::new();
        for path in paths {
            match path.is_dir() {
                true => list(path, &mut files)?,
                false => files.push(path.clone()),
            }
        }
        files.sort();
        files.dedup();
        // Every header first, so that most damage is found before anything large is read.
        let opened = files.iter().map(|path| open(path).at("import", path));
        let opened = opened.collect::<Result<Vec<_>>>()?;
        let read = |(path, file): (&PathBuf, _)| Self::parse(path, file).at("import", path);
        files.iter().zip(opened).map(read).collect()
    }

    /// Checks every hash, and all that can be known of the paths without the workspace.
    pub fn parse(path: &Path, file: impl Into<ContentRef>) -> Result<Self> {
        let file = file.into();
        let (header, start) = ExportHeader::read(file.reader(), file.len())?;
        let end = file.len() - CHECKSUM as u64;
        if file.slice(0, end).hash()?.0 != file.slice(end, u64::MAX).bytes()?[..] {
            return Err(damaged("its checksum is wrong"));
        }
        let change_set = ChangeSet::parse(file.slice(start as u64, header.length))?;
        if change_set.hash != header.change_set {
            return Err(damaged("it holds another change set than it names"));
        }
        change_set.verify()?;
        if change_set.operations.iter().any(|it| it.at.path.len() > PATH_LIMIT) {
            return Err(Error::new(format!("it has a path of more than {PATH_LIMIT} bytes")));
        }
        require_tree(&change_set.operations, |it| it.old)?;
        require_tree(&change_set.operations, |it| it.new)?;
        Ok(Self { path: path.into(), header, change_set })
    }
}

/// Refuses operations that, on one side, have a file below another.
fn require_tree(operations: &[Operation], side: fn(&Operation) -> Option<Version>) -> Result<()> {
    let places = || operations.iter().filter(|it| side(it).is_some()).map(|it| &it.at);
    let files: HashSet<_> = places().map(|at| (&at.repository, &at.path[..])).collect();
    for at in places() {
        if at.path.find_iter("/").any(|end| files.contains(&(&at.repository, &at.path[..end]))) {
            return Err(Error::new(format!("a parent of {at} is both a file and a directory")));
        }
    }
    Ok(())
}

/// A file whose header is sound.
fn open(path: &Path) -> Result<ContentRef> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(Error::new("it is not a regular file"));
    }
    ExportHeader::read(File::open(path)?, metadata.len())?;
    Ok(ContentRef::in_file(path, 0, metadata.len()))
}

fn list(dir: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(dir).at("list", dir)? {
        let entry = entry.at("list", dir)?;
        if entry.file_type()?.is_dir() {
            list(&entry.path(), files)?;
        } else if entry.path().extension().is_some_and(|it| it == EXTENSION) {
            files.push(entry.path());
        }
    }
    Ok(())
}
