//! The filesystem of one view: opening it, recording changes, and the life of inodes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::Errno;

use super::checkpoint::Checkpoint;
use super::compact::Compactor;
use super::directory::Layer;
use super::journal::{LayerHeader, LayerJournal, Reserve};
use super::own::OwnFiles;
use super::record::{InodeAttributes, InodeId, LayerRecord};
use super::tree::LayerTree;
use super::write_behind::WriteBehind;
use crate::stat::Time;
use crate::{Context, Error, Hash, Result, Snapshot, State};

pub type FsResult<T> = io::Result<T>;

/// Ids from here on are reports: files that are made when looked up, and never stored.
pub(super) const REPORTS: InodeId = 1 << 31;

pub struct Filesystem {
    pub(super) state: State,
    pub(super) layer: Layer,
    pub(super) tree: LayerTree,
    pub(super) journal: LayerJournal,
    pub(super) files: OwnFiles,
    /// How often the kernel has been told of each id, less what it has forgotten.
    pub(super) lookups: FxHashMap<InodeId, u32>,
    pub(super) reports: FxHashMap<InodeId, Vec<u8>>,
    pub(super) next_report: InodeId,
    /// Own files that no fsync has vouched for, and that can go without flushing the journal.
    pub(super) unsynced: FxHashSet<InodeId>,
    pub(super) compactor: Compactor,
    pub(super) write_behind: WriteBehind,
    /// Whether the names that lead to the journal have been flushed.
    pub(super) anchored: Arc<AtomicBool>,
}

/// What `stat` shows.
#[derive(Debug, Clone, Copy)]
pub struct Inode {
    pub id: InodeId,
    pub number: u64,
    pub size: u64,
    pub nlink: u32,
    pub attributes: InodeAttributes,
}

impl Inode {
    /// A report is stale at once, so its name must not be cached.
    pub fn is_report(&self) -> bool {
        self.id >= REPORTS
    }
}

impl Filesystem {
    /// Starts a layer that stands on `base`, which is of the same snapshot, and may take grafts
    /// from `donor`.
    pub(crate) fn start(
        state: &State,
        snapshot: Hash,
        layer: Layer,
        [base, donor]: [Option<&Checkpoint>; 2],
    ) -> Result<Self> {
        let header = LayerHeader::new(snapshot, base.map(|it| it.id), donor.map(|it| it.id));
        LayerJournal::create(&layer.journal(), header).at("write", layer.journal())?;
        Self::open(state, snapshot, layer)
    }

    /// The caller sees to it that nobody else has the layer open.
    pub fn open(state: &State, snapshot: Hash, layer: Layer) -> Result<Self> {
        let path = layer.journal();
        let Some(header) = LayerHeader::of(&path).at("read", &path)? else {
            return Self::start(state, snapshot, layer, [None; 2]);
        };
        if header.snapshot != snapshot {
            return Err(Error::new(format!("{} is of another snapshot", path.display())));
        }
        let [base, donor] = [header.base, header.donor]
            .map(|id| id.map(|id| Checkpoint::open(state, id)).transpose());
        let mut tree = LayerTree::new(Snapshot::open(state, snapshot)?, base?, donor?)?;
        let journal = LayerJournal::open(&path, header, |time, records, data| {
            tree.apply(time, records, data);
        })
        .at("read", &path)?;
        let nameless = tree.nodes.iter().filter(|(_, node)| node.attributes.links == 0);
        Vec::from_iter(nameless.map(|(id, _)| *id)).into_iter().for_each(|id| tree.release(id));
        let is_used = |id| tree.content(id).is_some_and(|it| it.own);
        let files = OwnFiles::open(&layer.dir, &journal.file, is_used).at("read", &layer.dir)?;
        let _ = std::fs::remove_file(layer.next_journal());
        let (lookups, reports, unsynced, next_report, compactor, anchored) = Default::default();
        Ok(Self {
            state: state.clone(),
            layer,
            tree,
            journal,
            files,
            lookups,
            reports,
            next_report,
            unsynced,
            compactor,
            write_behind: WriteBehind::default(),
            anchored,
        })
    }

    pub fn layer(&self) -> &Layer {
        &self.layer
    }

    /// An inode number is the id in its high half and, in its low half, the low half of the pinned
    /// file's number, which is what git's index compares.
    pub fn id_of(number: u64) -> InodeId {
        (number >> 32) as InodeId
    }

    pub fn inode(&self, id: InodeId) -> FsResult<Inode> {
        let tree = &self.tree;
        let low = match id {
            0 => 1,
            id if id < tree.pinned => tree.snapshot.entry(id).stat.inode as u32,
            id => !id,
        };
        let number = u64::from(id) << 32 | u64::from(low);
        if !tree.exists(id) {
            let size = self.reports.get(&id).ok_or(Errno::STALE)?.len() as u64;
            let attributes = InodeAttributes { mode: libc::S_IFREG | 0o444, ..tree.attributes(0) };
            return Ok(Inode { id, number, size, nlink: 1, attributes });
        }
        let attributes = tree.attributes(id);
        let nlink = match attributes.links {
            1.. if attributes.is_dir() => 2 + tree.subdirectories(id),
            links => links,
        };
        Ok(Inode { id, number, size: tree.size(id), nlink, attributes })
    }

    /// The attributes of something that may be changed.
    pub(super) fn writable(&self, id: InodeId) -> FsResult<InodeAttributes> {
        match self.tree.exists(id) {
            true => Ok(self.tree.attributes(id)),
            false if id >= REPORTS => Err(Errno::PERM.into()),
            false => Err(Errno::STALE.into()),
        }
    }

    /// Journals some records, then applies them. After an error nothing has changed.
    pub(super) fn commit(
        &mut self,
        time: Time,
        records: &[LayerRecord],
        data: &[u8],
    ) -> FsResult<()> {
        let frees = match records {
            [LayerRecord::Name { to: None, .. }] => true,
            [LayerRecord::Resize { id, size }, ..] => *size < self.tree.size(*id),
            _ => false,
        };
        let reserve = if frees { Reserve::Spend } else { Reserve::Keep };
        let position = self.with_room(|it| it.journal.append(time, records, data, reserve))?;
        self.tree.apply(time, records, position);
        self.compactor.run_if_worthwhile(&self.layer, &mut self.tree, &mut self.journal);
        Ok(())
    }

    /// Tries a write again if the disk was full and the journal could give some of it back.
    pub(super) fn with_room<T>(&mut self, write: impl Fn(&mut Self) -> FsResult<T>) -> FsResult<T> {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        match write(self) {
            Err(error)
                if matches!(error.kind(), StorageFull | QuotaExceeded)
                    && self.compactor.run_for_room(
                        &self.layer,
                        &mut self.tree,
                        &mut self.journal,
                    ) =>
            {
                write(self)
            }
            outcome => outcome,
        }
    }

    /// An inode for a reply that the kernel will count.
    pub(super) fn remember(&mut self, id: InodeId) -> FsResult<Inode> {
        let count = self.lookups.entry(id).or_default();
        *count = count.wrapping_add(1);
        self.inode(id)
    }

    /// The kernel tells of no close, so a file without names lives until it is forgotten.
    pub fn forget(&mut self, id: InodeId, lookups: u64) {
        let Some(count) = self.lookups.get_mut(&id) else { return };
        *count = count.wrapping_sub(lookups as u32);
        if *count != 0 {
            return;
        }
        self.lookups.remove(&id);
        self.reports.remove(&id);
        if self.tree.nodes.get(&id).is_some_and(|node| node.attributes.links == 0) {
            if self.tree.content(id).is_some_and(|content| content.own) {
                self.shrink_own(id, None);
            }
            self.tree.release(id);
        }
    }

    /// Frees an own file's space beyond `size`, or the whole file. Failing only wastes space.
    pub(super) fn shrink_own(&mut self, id: InodeId, size: Option<u64>) {
        // Synced bytes may go only once the record that outdates them would survive a power cut.
        if !self.unsynced.contains(&id) && self.journal.file.sync_data().is_err() {
            return;
        }
        let _ = match size {
            Some(size) => self.files.get(id).and_then(|file| file.set_len(size)),
            None => self.files.remove(id).map(|()| _ = self.unsynced.remove(&id)),
        };
    }
}
