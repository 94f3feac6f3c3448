//! Sealing: a layer becomes a checkpoint, and goes on, empty, on top of it.
//!
//! The layer's files are linked into the store, the checkpoint is written, and then one rename
//! replaces the journal. Before that rename the layer is as it was, and gc frees what was made.

use std::fs::{self, File};
use std::sync::atomic::Ordering::{Acquire, Release};

use rustc_hash::FxHashMap;

use super::checkpoint::{Checkpoint, CheckpointSummary, NodeRow};
use super::filesystem::Filesystem;
use super::journal::{LayerHeader, LayerJournal};
use super::lower::BaseNodes;
use super::node::LayerNode;
use super::record::{ExtentPlace, InodeAttributes, InodeId};
use super::tree::LayerTree;
use crate::{Context, Result, durable};

/// The fewest nodes that are worth a thread. Tests want several threads for a small tree.
const SHARE: usize = if cfg!(test) { 8 } else { 4096 };

impl Filesystem {
    /// A layer that has not changed since its last seal gives that checkpoint again.
    pub fn seal(&mut self, label: &str) -> Result<Checkpoint> {
        let base = self.tree.base.as_ref().map(|base| &base.checkpoint);
        let is_empty = self.tree.nodes.is_empty() && self.tree.donor.is_none();
        if let Some(base) = base.filter(|base| is_empty && base.label() == label) {
            return Ok(base.clone());
        }
        let shed = base.map(|base| base.shed().to_vec()).unwrap_or_default();
        let _making = Checkpoint::keep_gc_away(&self.state)?;
        let (journal_pack, own_packs) = self.link_packs()?;

        let (tree, snapshot) = (&self.tree, self.tree.snapshot.id);
        // A graft leaves nodes behind that have link counts and no names.
        let ids = match tree.donor {
            Some(_) => sorted(tree.reachable(0).into_iter().chain(self.lookups.keys().copied())),
            None => tree.changed(InodeId::MAX),
        };
        // A file that is open lives on without a name, and may get one.
        let is_open = |id| self.lookups.contains_key(&id);
        let (rows, nodes) = encode(tree, ids, is_open, |id, start, place| match place {
            ExtentPlace::Journal(offset) => ExtentPlace::Stored { pack: journal_pack, offset },
            ExtentPlace::Own => ExtentPlace::Stored { pack: own_packs[&id], offset: start },
            place => place,
        });
        let summary = CheckpointSummary { snapshot, next: tree.next, shed, label: label.into() };
        let checkpoint = Checkpoint::create(&self.state, &summary, &rows, &nodes)?;

        let header = LayerHeader::new(snapshot, Some(checkpoint.id), None);
        let (path, next) = (self.layer.journal(), self.layer.next_journal());
        let journal = LayerJournal::replace(&path, &next, header, |_| Ok(())).at("write", &path)?;
        let _ = std::mem::replace(&mut self.journal, journal).trim();
        self.journal.restock();
        let outdated = (
            std::mem::take(&mut self.tree.nodes),
            self.tree.base.replace(BaseNodes::new(checkpoint.clone())),
            self.tree.donor.take(),
        );
        // Freeing each node would take as long as encoding it did.
        let _ = std::thread::Builder::new().spawn(|| drop(outdated));
        self.compactor = Default::default();
        self.unsynced.clear();
        self.files.close_all();
        durable::sync(&self.layer.dir)?;
        if !self.anchored.load(Acquire) {
            durable::sync(&self.state.layers())?;
            self.anchored.store(true, Release);
        }
        own_packs.into_keys().for_each(|id| _ = self.files.remove(id));
        tracing::info!(checkpoint = %checkpoint.id, nodes = rows.len(), "sealed");
        Ok(checkpoint)
    }

    /// Makes the journal and each own file a durable pack too. Returns their numbers.
    fn link_packs(&self) -> Result<(u64, FxHashMap<InodeId, u64>)> {
        let store = &self.tree.snapshot.store;
        let link = |path: &std::path::Path| {
            let pack = crate::unique();
            fs::hard_link(path, store.pack_path(pack)).map(|()| pack).at("link", path)
        };
        let mut own_packs = FxHashMap::default();
        for (&id, node) in &self.tree.nodes {
            let Some(content) = node.content().filter(|content| content.own) else { continue };
            // A power cut may have shortened it, and a pack must reach as far as its extents.
            let end =
                content.extents.iter().rfind(|it| it.place == ExtentPlace::Own).map(|it| it.end);
            let path = self.files.path(id);
            let file = File::options().write(true).create(true).truncate(false).open(&path);
            file.and_then(|file| match file.metadata()?.len() {
                length if length >= end.unwrap_or(0) => Ok(()),
                _ => file.set_len(end.unwrap_or(0)),
            })
            .at("write", &path)?;
            own_packs.insert(id, link(&path)?);
        }
        let journal_pack = link(&self.layer.journal())?;
        self.layer.flush_files()?;
        durable::sync(store.dir())?;
        Ok((journal_pack, own_packs))
    }
}

pub(super) fn sorted(ids: impl IntoIterator<Item = InodeId>) -> Vec<InodeId> {
    let mut ids = Vec::from_iter(ids);
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// The rows and nodes of a checkpoint. `stored` gives an extent's place in the store, from its
/// file, its start and its present place.
pub(super) fn encode(
    tree: &LayerTree,
    ids: Vec<InodeId>,
    is_open: impl Fn(InodeId) -> bool + Sync,
    stored: impl Fn(InodeId, u64, ExtentPlace) -> ExtentPlace + Sync,
) -> (Vec<NodeRow>, Vec<Vec<u8>>) {
    // The view stands still meanwhile. A pool's threads would stay in every server for good.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let shares = ids.chunks(ids.len().div_ceil(cores).max(SHARE));
    let work = |ids| encode_share(tree, ids, &is_open, &stored);
    let parts = std::thread::scope(|threads| {
        let spawn = |ids| std::thread::Builder::new().spawn_scoped(threads, move || work(ids));
        let started = Vec::from_iter(shares.map(|ids| (spawn(ids), ids)));
        Vec::from_iter(started.into_iter().map(|(thread, ids)| {
            thread.map_or_else(|_| work(ids), |it| it.join().expect("it does not panic"))
        }))
    });
    let (mut rows, mut nodes, mut start) = (Vec::with_capacity(ids.len()), Vec::new(), 0);
    for (their_rows, their_nodes) in parts {
        rows.extend(their_rows.into_iter().map(|it| NodeRow { offset: start + it.offset, ..it }));
        start += their_nodes.len() as u64;
        nodes.push(their_nodes);
    }
    (rows, nodes)
}

fn encode_share(
    tree: &LayerTree,
    ids: &[InodeId],
    is_open: impl Fn(InodeId) -> bool,
    stored: impl Fn(InodeId, u64, ExtentPlace) -> ExtentPlace,
) -> (Vec<NodeRow>, Vec<u8>) {
    let (mut rows, mut nodes) = (Vec::with_capacity(ids.len()), Vec::with_capacity(96 * ids.len()));
    let base = tree.base.as_ref().map(|base| &base.checkpoint);
    for &id in ids {
        let start = nodes.len();
        let lives = |attributes: InodeAttributes| attributes.links > 0 || is_open(id);
        match tree.nodes.get(&id) {
            Some(node) if !lives(node.attributes) => continue,
            Some(node) if node.dir().is_some() => node.encode(&mut nodes),
            Some(node) => {
                let mut node = LayerNode::clone(node);
                let content = node.content_mut().expect("it is no directory");
                (content.journalled, content.own) = (0, false);
                content.extents.iter_mut().for_each(|it| it.place = stored(id, it.start, it.place));
                node.encode(&mut nodes);
            }
            None => match base.and_then(|base| Some(base.encoded(base.position(id)?))) {
                // A node starts with its attributes.
                Some(bytes) if !postcard::from_bytes(bytes).is_ok_and(lives) => continue,
                Some(bytes) => nodes.extend_from_slice(bytes),
                None => match tree.node(id) {
                    Some(grafted) => grafted.encode(&mut nodes),
                    None => continue,
                },
            },
        }
        rows.push(NodeRow { id, length: (nodes.len() - start) as u32, offset: start as u64 });
    }
    (rows, nodes)
}
