//! The journal: a line of JSON that holds the plan, then a line for each record, then NUL bytes.
//!
//! The NUL bytes are room for records on a disk that has filled since. A line that holds a NUL or
//! has no end was cut short by a crash, and does not count.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use iop_overlay::path::{ancestors, os_text};
use iop_overlay::{Context, Error, Result, durable};
use serde::{Deserialize, Serialize};

use super::flush;
use super::obstacle::{Choice, Obstacle};
use super::plan::PlannedOperation;
use super::steps::StepHook;
use super::tree::Roots;

const NAME: &str = "journal";
const FORMAT: u32 = 1;
const ROOM: usize = 8192;

#[derive(Serialize, Deserialize)]
pub struct JournalHeader {
    format: u32,
    pub tag: String,
    /// Makes this landing's temporary names its own.
    pub token: String,
    #[serde(with = "os_text")]
    pub change_set: PathBuf,
    roots: Vec<JournalRoot>,
    pub entries: Vec<PlannedOperation>,
}

#[derive(Serialize, Deserialize)]
struct JournalRoot {
    id: String,
    #[serde(with = "os_text")]
    path: PathBuf,
}

impl JournalHeader {
    pub fn new(
        tag: &str,
        roots: &Roots,
        change_set: &Path,
        entries: Vec<PlannedOperation>,
    ) -> Result<Self> {
        let root = |(id, path): &(String, PathBuf)| {
            Ok(JournalRoot { id: id.clone(), path: std::path::absolute(path)? })
        };
        Ok(Self {
            format: FORMAT,
            tag: tag.into(),
            token: format!("{:016x}", RandomState::new().hash_one(tag)),
            change_set: std::path::absolute(change_set)?,
            roots: roots.iter().map(root).collect::<Result<_>>()?,
            entries,
        })
    }

    pub fn roots(&self) -> Vec<(String, PathBuf)> {
        self.roots.iter().map(|root| (root.id.clone(), root.path.clone())).collect()
    }

    fn parse(line: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct JournalFormat {
            format: u32,
        }
        let JournalFormat { format } = serde_json::from_slice(line).map_err(damaged)?;
        if format != FORMAT {
            return Err(Error::newer_format("the journal", format, FORMAT));
        }
        let header: Self = serde_json::from_slice(line).map_err(damaged)?;
        let sound = |entry: &PlannedOperation| {
            entry.operation.at.is_safe()
                && entry.root < header.roots.len()
                && ancestors(entry.path()).any(|dir| dir.len() == entry.home)
        };
        if header.entries.iter().all(sound) {
            Ok(header)
        } else {
            Err(damaged("a path is invalid"))
        }
    }
}

fn damaged(why: impl std::fmt::Display) -> Error {
    Error::new(format!("the journal is damaged: {why}"))
        .hint("check the workspace with `git status`, then move the journal away")
}

/// A number in a record is an entry's index.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JournalRecord {
    /// All else is rolled back. These wait for the user, each with its reason.
    Waiting(BTreeMap<usize, String>),
    Decided(usize, Choice),
    End(JournalEnd),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JournalEnd {
    Landed,
    RolledBack(Vec<Obstacle>),
}

/// The sum of the records.
#[derive(Default)]
pub struct JournalState {
    /// `None` until a rollback has been through every entry.
    pub waiting: Option<BTreeMap<usize, String>>,
    pub decided: BTreeMap<usize, Choice>,
    pub end: Option<JournalEnd>,
}

impl JournalState {
    pub fn add(&mut self, record: JournalRecord) {
        match record {
            JournalRecord::Waiting(waiting) => self.waiting = Some(waiting),
            JournalRecord::Decided(index, choice) => drop(self.decided.insert(index, choice)),
            JournalRecord::End(end) => (self.waiting, self.end) = (None, Some(end)),
        }
    }

    pub fn awaits(&self, index: usize) -> bool {
        self.waiting.as_ref().is_some_and(|waiting| waiting.contains_key(&index))
            && !self.decided.contains_key(&index)
    }
}

pub struct LandingJournal {
    file: File,
    path: PathBuf,
    /// Where the next record goes.
    length: u64,
    pub state: JournalState,
}

impl LandingJournal {
    pub fn refuse_second(dir: &Path) -> Result<()> {
        match fs::exists(dir.join(NAME)).at("read", dir)? {
            true => Err(Error::new("an earlier landing is not settled")
                .hint("run `iop-agent integrate recover`")),
            false => Ok(()),
        }
    }

    /// Writes a durable journal, or leaves none.
    pub fn create(dir: &Path, header: &JournalHeader, steps: StepHook) -> Result<Self> {
        let path = dir.join(NAME);
        let mut bytes = serde_json::to_vec(header)?;
        bytes.push(b'\n');
        let length = bytes.len() as u64;
        bytes.resize(bytes.len() + ROOM, 0);

        steps.before("create journal");
        make_dir(dir)?;
        let file = File::create_new(&path).at("create", &path)?;
        let write = || {
            steps.before("write journal");
            file.write_all_at(&bytes, 0)?;
            steps.before("sync journal");
            flush::files(&[&file, &File::open(dir)?])
        };
        if let Err(error) = write() {
            Self::remove(dir)?;
            return Err(error).at("write", &path);
        }
        Ok(Self { file, path, length, state: JournalState::default() })
    }

    pub fn open(dir: &Path, steps: StepHook) -> Result<Option<(JournalHeader, Self)>> {
        let path = dir.join(NAME);
        let mut file = match File::options().read(true).write(true).open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file.at("open", &path)?,
        };
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).at("read", &path)?;
        let mut lines = bytes
            .split_inclusive(|&byte| byte == b'\n')
            .take_while(|line| line.ends_with(b"\n") && !line.contains(&0));
        let Some(first) = lines.next() else {
            // The plan never became durable, so nothing in the workspace was touched.
            steps.before("remove journal");
            return Self::remove(dir).map(|()| None);
        };
        let header = JournalHeader::parse(first).at("read", &path)?;
        let (mut length, mut state) = (first.len() as u64, JournalState::default());
        for line in lines {
            state.add(serde_json::from_slice(line).map_err(damaged).at("read", &path)?);
            length += line.len() as u64;
        }
        let named = state.waiting.iter().flat_map(BTreeMap::keys).chain(state.decided.keys());
        if named.max().is_some_and(|&index| index >= header.entries.len()) {
            return Err(damaged("a record names no entry")).at("read", &path);
        }
        // A killed process may have left its last record in the page cache alone.
        let journal = Self { file, path, length, state };
        journal.sync(steps)?;
        Ok(Some((header, journal)))
    }

    pub fn append(&mut self, record: JournalRecord, steps: StepHook) -> Result<()> {
        let mut line = serde_json::to_vec(&record)?;
        // The NUL cuts off what may be left of a longer, torn record.
        line.extend(b"\n\0");
        steps.before("write record");
        self.file.write_all_at(&line, self.length).at("write", &self.path)?;
        self.length += line.len() as u64 - 1;
        self.state.add(record);
        Ok(())
    }

    pub fn sync(&self, steps: StepHook) -> Result<()> {
        steps.before("sync record");
        self.file.sync_data().at("write", &self.path)
    }

    pub fn remove(dir: &Path) -> Result<()> {
        let path = dir.join(NAME);
        fs::remove_file(&path).at("remove", &path)
    }
}

/// Makes a directory of the state, and those above it, durably.
pub fn make_dir(dir: &Path) -> Result<()> {
    let Some(parent) = dir.parent().filter(|_| !dir.is_dir()) else { return Ok(()) };
    make_dir(parent)?;
    match fs::create_dir(dir) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error).at("create", dir),
        _ => durable::sync(parent),
    }
}
