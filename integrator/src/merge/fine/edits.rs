//! What one side did to the base: which tokens it removed, and what it added where.

use std::ops::Range;

use super::align::AlignedSide;
use super::tree::{NodeId, ROOT, SyntaxTree};

/// Where an addition goes. Several nodes can end and start between two tokens of the base, and
/// what is added to each stays with it: a last statement stays in its block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct InsertionPoint {
    /// The token of the base that it comes before.
    pub token: usize,
    /// Minus the depth of a node that ends here, or the depth of one that starts here. Zero for the
    /// node that goes on.
    pub level: isize,
    pub bond: Bond,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bond {
    /// Closes something new around the code before it.
    Closes,
    /// Stands by itself.
    Free,
    /// Opens something new around the code after it.
    Opens,
    /// Takes the place of removed tokens.
    Replaces,
}

/// A subtree that is wholly new.
#[derive(Debug, Clone, Copy)]
pub struct Addition {
    pub place: InsertionPoint,
    pub node: NodeId,
    /// The nearest node above it that the base has too, by its number in the base.
    pub host: NodeId,
}

#[derive(Default)]
pub struct SideEdits {
    /// Runs of the base's tokens, in order.
    pub removed: Vec<Range<usize>>,
    /// In order of their places.
    pub added: Vec<Addition>,
}

impl SideEdits {
    pub fn of(base: &SyntaxTree, side: &AlignedSide) -> Self {
        let mut edits = Self::default();
        let kept = (0..base.tokens.len()).filter_map(|it| Some((it, side.token(base, it)?)));
        let mut next = (0, 0);
        for (old, new) in kept.chain([(base.tokens.len(), side.tree.tokens.len())]) {
            if next.0 < old {
                edits.removed.push(next.0..old);
            }
            edits.add(base, side, next.0..old, next.1..new);
            next = (old + 1, new + 1);
        }
        edits
    }

    /// Notes that the side has the tokens `new` where the base has `old`.
    fn add(&mut self, base: &SyntaxTree, side: &AlignedSide, old: Range<usize>, new: Range<usize>) {
        let tree = &side.tree;
        let mut token = new.start;
        while token < new.end {
            let is_new = |&it: &NodeId| {
                side.to_base[it].is_none()
                    && tree[it].tokens.start == token
                    && tree[it].tokens.end <= new.end
            };
            let node = tree.upwards(tree.leaf(token)).take_while(is_new).last();
            let node = node.unwrap_or(tree.leaf(token));
            token = tree[node].tokens.end;
            let outermost = tree.upwards(node).take_while(|&it| side.to_base[it].is_none()).last();
            let outermost = &tree[outermost.unwrap_or(node)];
            let host = side.to_base[outermost.parent].unwrap_or(ROOT);
            let bond = match (outermost.tokens.start < new.start, outermost.tokens.end > new.end) {
                (true, false) => Bond::Closes,
                (false, true) => Bond::Opens,
                _ => Bond::Free,
            };
            let (span, depth) = (&base[host].tokens, base[host].depth as isize);
            let (token, level, bond) = match bond {
                _ if span.end == old.start => (old.start, -depth, bond),
                _ if span.start == old.end => (old.end, depth, bond),
                Bond::Closes => (old.start, 0, bond),
                Bond::Opens => (old.end, 0, bond),
                _ if old.is_empty() => (old.start, 0, bond),
                _ => (old.start, isize::MAX, Bond::Replaces),
            };
            let place = InsertionPoint { token, level, bond };
            let place = self.added.last().map_or(place, |last| last.place.max(place));
            self.added.push(Addition { place, node, host });
        }
    }
}
