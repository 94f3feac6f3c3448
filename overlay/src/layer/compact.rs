//! Rewriting a journal that is mostly garbage, so that a long build cannot fill the disk.

use std::fs;
use std::os::unix::fs::FileExt;

use super::filesystem::Filesystem;
use super::journal::Journal;
use super::record::{Id, Place, Record};
use super::tree::{Body, Node};
use crate::{Result, durable};

const SLACK: u64 = 64 << 20;
/// Roughly what the records of one node, name or extent take.
const RECORD: u64 = 96;

impl Filesystem {
    pub(super) fn compact_if_worthwhile(&mut self) {
        if self.journal.length < self.compact_at.max(SLACK) {
            return;
        }
        let live: u64 = self.tree.nodes.values().map(live_bytes).sum();
        if 2 * live < self.journal.length
            && let Err(error) = self.compact()
        {
            tracing::warn!("cannot compact the journal: {error}");
        }
        self.compact_at = self.journal.length + SLACK.max(self.journal.length / 2);
    }

    /// Replaces the journal with the shortest one that gives the same tree.
    pub fn compact(&mut self) -> Result<()> {
        let path = self.layer.dir.join("compacted");
        let _ = fs::remove_file(&path);
        let mut journal = Journal::open(&path, self.tree.snapshot.id, |_, _, _| {})?;
        let moves = self.write_state(&mut journal).and_then(|moves| {
            journal.file.sync_data()?;
            fs::rename(&path, self.layer.journal())?;
            Ok(moves)
        });
        for (id, extent, position) in moves.inspect_err(|_| drop(fs::remove_file(&path)))? {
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
                journal.append(0, &[Record::Node { id, attributes: node.attributes }], &[])?;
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
                        journal.append(0, &[record], &[])?;
                    }
                    continue;
                }
            };
            let sizes = [content.pinned, content.size].map(|size| Record::Resize { id, size });
            journal.append(0, &sizes, &[])?;
            for (index, extent) in content.extents.iter().enumerate() {
                let (offset, length) = (extent.start, extent.end - extent.start);
                let Place::Journal(position) = extent.place else {
                    journal.append(
                        0,
                        &[Record::Write { id, offset, length, place: extent.place }],
                        &[],
                    )?;
                    continue;
                };
                let mut data = vec![0; length as usize];
                self.journal.file.read_exact_at(&mut data, position)?;
                let record = Record::Write { id, offset, length, place: Place::Journal(0) };
                moves.push((id, index, journal.append(0, &[record], &data)?));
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
            journal.append(0, &[Record::Xattr { id, name, value }], &[])?;
        }
        Ok(())
    }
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
