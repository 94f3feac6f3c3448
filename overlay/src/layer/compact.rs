//! Rewriting a journal that is mostly garbage, so that a long build cannot fill the disk.

use std::os::unix::fs::FileExt;

use super::directory::Layer;
use super::journal::{LayerJournal, Reserve};
use super::node::{LayerNode, NodeBody};
use super::record::{ExtentPlace, LayerRecord};
use super::tree::LayerTree;
use crate::{Result, durable};

const SLACK: u64 = 64 << 20;
/// Roughly what one node, name or extent takes.
const RECORD: u64 = 96;

/// Decides when to rewrite a journal.
#[derive(Default)]
pub struct Compactor {
    /// The journal length at which to look for garbage next.
    due_at: u64,
    /// The journal length at which the disk was last found full.
    full_at: u64,
}

impl Compactor {
    pub fn run_if_worthwhile(
        &mut self,
        layer: &Layer,
        tree: &mut LayerTree,
        journal: &mut LayerJournal,
    ) {
        if journal.length < self.due_at.max(SLACK) {
            return;
        }
        if 2 * live_bytes(tree) < journal.length
            && let Err(error) = compact(layer, tree, journal)
        {
            tracing::warn!("cannot compact the journal: {error}");
        }
        self.due_at = journal.length + SLACK.max(journal.length / 2);
    }

    /// On a full disk: frees what deleted files hold in the journal, if the rest fits in the space
    /// that is left. Returns whether it did.
    pub fn run_for_room(
        &mut self,
        layer: &Layer,
        tree: &mut LayerTree,
        journal: &mut LayerJournal,
    ) -> bool {
        if std::mem::replace(&mut self.full_at, journal.length) == journal.length {
            return false;
        }
        let live = live_bytes(tree);
        if live + live / 8 >= journal.length {
            return false;
        }
        let compacted = journal.trim().is_ok() && compact(layer, tree, journal).is_ok();
        journal.restock();
        self.full_at = journal.length;
        compacted
    }
}

/// Replaces the journal with the shortest one that gives the same tree.
pub fn compact(layer: &Layer, tree: &mut LayerTree, journal: &mut LayerJournal) -> Result<()> {
    let (mut moves, mut encoded) = (Vec::new(), Vec::new());
    let (before, header) = (journal.length, journal.header.renewed());
    *journal = LayerJournal::replace(&layer.journal(), &layer.next_journal(), header, |new| {
        for (&id, node) in &tree.nodes {
            let (mut node, mut data) = (node.clone(), Vec::new());
            for extent in node.content_mut().into_iter().flat_map(|it| &mut it.extents) {
                let ExtentPlace::Journal(position) = &mut extent.place else { continue };
                let start = data.len();
                data.resize(start + (extent.end - extent.start) as usize, 0);
                journal.file.read_exact_at(&mut data[start..], *position)?;
                *position = start as u64;
            }
            encoded.clear();
            node.encode(&mut encoded);
            let record = LayerRecord::Whole { id, node: &encoded };
            moves.push((id, new.append(0, &[record], &data, Reserve::Spend)?));
        }
        Ok(())
    })?;
    for (id, mut next) in moves {
        for extent in tree.node_mut(id).content_mut().into_iter().flat_map(|it| &mut it.extents) {
            if let ExtentPlace::Journal(position) = &mut extent.place {
                (*position, next) = (next, next + extent.end - extent.start);
            }
        }
    }
    tracing::info!(before, after = journal.length, "compacted the journal");
    durable::sync(&layer.dir)
}

fn live_bytes(tree: &LayerTree) -> u64 {
    let parts = |node: &LayerNode| match &node.body {
        NodeBody::Dir(dir) => dir.slots.len() as u64 * RECORD,
        NodeBody::Content(content) => (content.extents.iter())
            .map(|it| {
                RECORD
                    + if matches!(it.place, ExtentPlace::Journal(_)) {
                        it.end - it.start
                    } else {
                        0
                    }
            })
            .sum(),
    };
    tree.nodes.values().map(|node| 2 * RECORD + parts(node)).sum()
}
