//! Rewriting a journal that is mostly garbage, so that a long build cannot fill the disk.

use std::fs;
use std::io::Write;
use std::os::unix::fs::FileExt;

use super::filesystem::Filesystem;
use super::journal::{Journal, Reserve};
use super::record::{Id, Place, Record};
use super::tree::{Body, Node};
use crate::{Result, durable};

/// The new journal, until it is whole.
pub(super) const UNFINISHED: &str = "compacted";
const SLACK: u64 = 64 << 20;
/// Roughly what the records of one node, name or extent take.
const RECORD: u64 = 96;

impl Filesystem {
    pub(super) fn compact_if_worthwhile(&mut self) {
        if self.journal.length < self.compact_at.max(SLACK) {
            return;
        }
        if 2 * self.live_bytes() < self.journal.length
            && let Err(error) = self.compact()
        {
            // A server's standard error is its layer's log.
            let _ = writeln!(std::io::stderr(), "cannot compact the journal: {error}");
        }
        self.compact_at = self.journal.length + SLACK.max(self.journal.length / 2);
    }

    /// On a full disk: frees what deleted files hold in the journal, if the rest fits in the space
    /// that is left. Returns whether it did.
    pub(super) fn compact_for_room(&mut self) -> bool {
        if std::mem::replace(&mut self.full_at, self.journal.length) == self.journal.length {
            return false;
        }
        let live = self.live_bytes();
        if live + live / 8 >= self.journal.length {
            return false;
        }
        let compacted = self.journal.trim().is_ok() && self.compact().is_ok();
        self.journal.restock();
        self.full_at = self.journal.length;
        compacted
    }

    fn live_bytes(&self) -> u64 {
        self.tree.nodes.values().map(live_bytes).sum()
    }

    /// Replaces the journal with the shortest one that gives the same tree.
    pub fn compact(&mut self) -> Result<()> {
        let path = self.layer.dir.join(UNFINISHED);
        let _ = fs::remove_file(&path);
        let written =
            Journal::open(&path, self.tree.snapshot.id, |_, _, _| {}).and_then(|mut journal| {
                let moves = self.write_state(&mut journal)?;
                journal.file.sync_data()?;
                fs::rename(&path, self.layer.journal())?;
                Ok((journal, moves))
            });
        let (journal, moves) = written.inspect_err(|_| drop(fs::remove_file(&path)))?;
        for (id, extent, position) in moves {
            if let Body::Content(content) = &mut self.tree.node_mut(id).body {
                content.extents[extent].place = Place::Journal(position);
            }
        }
        self.journal = journal;
        durable::sync(&self.layer.dir)
    }

    /// Returns the new position of each extent that is in the journal.
    fn write_state(&self, journal: &mut Journal) -> Result<Vec<(Id, usize, u64)>> {
        let mut moves = Vec::new();
        // Once so that every node exists before it is named, and again to undo what naming and
        // writing do to times and link counts.
        let attributes = |journal: &mut Journal| -> Result<()> {
            for (&id, node) in &self.tree.nodes {
                copy(journal, &[Record::Node { id, attributes: node.attributes }], &[])?;
            }
            Ok(())
        };
        attributes(journal)?;
        for (&id, node) in &self.tree.nodes {
            self.write_xattrs(journal, id, node)?;
            let content = match &node.body {
                Body::Content(content) => content,
                Body::Dir(dir) => {
                    for (name, slot) in &dir.slots {
                        let record =
                            Record::Name { dir: id, name, to: slot.to, had_dir: slot.had_dir };
                        copy(journal, &[record], &[])?;
                    }
                    continue;
                }
            };
            let sizes = [content.pinned, content.size].map(|size| Record::Resize { id, size });
            copy(journal, &sizes, &[])?;
            for (index, extent) in content.extents.iter().enumerate() {
                let (offset, length) = (extent.start, extent.end - extent.start);
                let Place::Journal(position) = extent.place else {
                    copy(
                        journal,
                        &[Record::Write { id, offset, length, place: extent.place }],
                        &[],
                    )?;
                    continue;
                };
                let mut data = vec![0; length as usize];
                self.journal.file.read_exact_at(&mut data, position)?;
                let record = Record::Write { id, offset, length, place: Place::Journal(0) };
                moves.push((id, index, copy(journal, &[record], &data)?));
            }
        }
        attributes(journal)?;
        Ok(moves)
    }

    fn write_xattrs(&self, journal: &mut Journal, id: Id, node: &Node) -> Result<()> {
        let Some(xattrs) = &node.xattrs else { return Ok(()) };
        let snapshot = &self.tree.snapshot;
        let pinned = (id < self.tree.pinned).then(|| snapshot.xattrs(snapshot.entry(id)));
        for name in pinned.iter().flat_map(|pinned| pinned.keys()).chain(xattrs.keys()) {
            let value = xattrs.get(name).map(Vec::as_slice);
            copy(journal, &[Record::Xattr { id, name, value }], &[])?;
        }
        Ok(())
    }
}

fn copy(journal: &mut Journal, records: &[Record], data: &[u8]) -> std::io::Result<u64> {
    journal.append(0, records, data, Reserve::Spend)
}

fn live_bytes(node: &Node) -> u64 {
    let parts: u64 = match &node.body {
        Body::Dir(dir) => dir.slots.len() as u64 * RECORD,
        Body::Content(content) => (content.extents.iter())
            .map(|it| {
                RECORD + if matches!(it.place, Place::Journal(_)) { it.end - it.start } else { 0 }
            })
            .sum(),
    };
    2 * RECORD + parts
}
