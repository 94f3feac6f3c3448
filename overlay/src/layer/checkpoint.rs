//! A checkpoint: every node of a view that differs from its snapshot, in one memory-mapped file.
//!
//! ```text
//! header  summary (JSON, padded to 8)  rows, sorted by id  nodes
//! ```
//!
//! Its content is in packs of the store. It refers to its snapshot and to no other checkpoint, so
//! there are no chains: a lookup costs the same however often a view was sealed or grafted.

use std::fmt;
use std::fs::{self, File};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use bstr::BString;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::node::LayerNode;
use super::record::InodeId;
use crate::{Context, Error, Hash, Result, State, durable};

const MAGIC: [u8; 12] = *b"iop-sealed\n\0";
const FORMAT: u32 = 1;

/// The name of a checkpoint. As text, 16 hexadecimal digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct CheckpointId(pub(super) u64);

impl fmt::Display for CheckpointId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for CheckpointId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

impl From<CheckpointId> for String {
    fn from(id: CheckpointId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for CheckpointId {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct CheckpointHeader {
    magic: [u8; 12],
    format: u32,
    summary_length: u64,
    rows: u64,
    nodes_length: u64,
}

/// Where one node is, among the encoded nodes.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct NodeRow {
    pub id: InodeId,
    pub length: u32,
    pub offset: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct CheckpointSummary {
    pub snapshot: Hash,
    /// The first id that is free.
    pub next: InodeId,
    /// The tree paths whose pinned content the store need not keep.
    pub shed: Vec<BString>,
    pub label: String,
}

/// While it is open, gc frees nothing of it.
#[derive(Debug, Clone)]
pub struct Checkpoint {
    pub id: CheckpointId,
    pub(crate) state: State,
    pub(super) summary: CheckpointSummary,
    rows: Bytes,
    nodes: Bytes,
    _locked: Arc<File>,
}

impl Checkpoint {
    pub(crate) fn dir(state: &State) -> PathBuf {
        state.dir.join("checkpoints")
    }

    pub(crate) fn path(state: &State, id: CheckpointId) -> PathBuf {
        Self::dir(state).join(id.to_string())
    }

    /// Keeps gc off the store while packs are there that no checkpoint names yet.
    pub(crate) fn keep_gc_away(state: &State) -> Result<File> {
        let dir = state.store();
        File::open(&dir).and_then(|file| file.lock_shared().map(|()| file)).at("lock", &dir)
    }

    pub fn open(state: &State, id: CheckpointId) -> Result<Self> {
        let path = Self::path(state, id);
        let file = File::open(&path).at("open the checkpoint", &path)?;
        file.lock_shared().at("lock", &path)?;
        // gc may have removed it between the two steps.
        fs::metadata(&path).at("open the checkpoint", &path)?;
        let mut bytes = durable::map(&file).at("read", &path)?;
        let damaged = || Error::new(format!("the checkpoint {} is damaged", path.display()));
        let (header, _) = CheckpointHeader::read_from_prefix(&bytes).map_err(|_| damaged())?;
        if header.magic == MAGIC && header.format != FORMAT {
            return Err(Error::newer_format(path.display(), header.format, FORMAT));
        }
        let mut take = |length: u64| match length <= bytes.len() as u64 && header.magic == MAGIC {
            true => Ok(bytes.split_to(length as usize)),
            false => Err(damaged()),
        };
        take(size_of::<CheckpointHeader>() as u64)?;
        let summary = serde_json::from_slice(&take(header.summary_length)?).at("read", &path)?;
        let rows = take(header.rows.saturating_mul(size_of::<NodeRow>() as u64))?;
        <[NodeRow]>::ref_from_bytes(&rows).map_err(|_| damaged())?;
        let nodes = take(header.nodes_length)?;
        Ok(Self { id, state: state.clone(), summary, rows, nodes, _locked: Arc::new(file) })
    }

    /// The packs that the nodes name are durable, and the caller keeps gc away.
    pub(super) fn create(
        state: &State,
        summary: &CheckpointSummary,
        rows: &[NodeRow],
        nodes: &[Vec<u8>],
    ) -> Result<Self> {
        if fs::create_dir(Self::dir(state)).is_ok() {
            durable::sync(&state.dir)?;
        }
        let mut summary = serde_json::to_vec(summary)?;
        summary.resize(summary.len().next_multiple_of(8), b' ');
        let header = CheckpointHeader {
            magic: MAGIC,
            format: FORMAT,
            summary_length: summary.len() as u64,
            rows: rows.len() as u64,
            nodes_length: nodes.iter().map(|part| part.len() as u64).sum(),
        };
        let id = CheckpointId(crate::unique());
        let mut parts = vec![header.as_bytes(), &summary, rows.as_bytes()];
        parts.extend(nodes.iter().map(Vec::as_slice));
        durable::write_parts(&Self::path(state, id), &parts)?;
        Self::open(state, id)
    }

    /// The snapshot that it differs from.
    pub fn snapshot(&self) -> Hash {
        self.summary.snapshot
    }

    /// What the view that was sealed said of itself.
    pub(crate) fn label(&self) -> &str {
        &self.summary.label
    }

    /// The tree paths that [`Self::without`] has taken out of it.
    pub fn shed(&self) -> &[BString] {
        &self.summary.shed
    }

    pub(super) fn rows(&self) -> &[NodeRow] {
        <[NodeRow]>::ref_from_bytes(&self.rows).expect("checked when opened")
    }

    pub(super) fn position(&self, id: InodeId) -> Option<usize> {
        self.rows().binary_search_by_key(&id, |row| row.id).ok()
    }

    pub(super) fn encoded(&self, position: usize) -> &[u8] {
        let row = &self.rows()[position];
        &self.nodes[row.offset as usize..][..row.length as usize]
    }

    pub(super) fn node(&self, position: usize) -> LayerNode {
        LayerNode::decode(self.encoded(position))
    }
}
