//! Matches the nodes of one side with those of the base, keeping their order and nesting.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;

use gix::diff::blob::{Algorithm, Diff, InternedInput};

use super::language::Separator;
use super::refusal::Refusal;
use super::tree::{NodeId, NodeShape, ROOT, SyntaxTree, count_shared};

/// In nodes visited. Far more than rewriting a few thousand lines takes.
const WORK_LIMIT: usize = 5_000_000;
/// Code that moved to another depth is recognised if it keeps this many words.
const LEAST_WORDS: usize = 3;

/// Ours or theirs, matched with the base.
pub struct AlignedSide<'a> {
    pub tree: SyntaxTree<'a>,
    /// For each node of the base.
    pub from_base: Vec<Option<NodeId>>,
    /// For each node of this side.
    pub to_base: Vec<Option<NodeId>>,
}

impl<'a> AlignedSide<'a> {
    pub fn align(base: &SyntaxTree, tree: SyntaxTree<'a>) -> Result<Self, Refusal> {
        let from_base = vec![None; base.nodes.len()];
        let mut aligner = Aligner { trees: [base, &tree], from_base, pending: vec![], work: 0 };
        aligner.pair([ROOT, ROOT]);
        while let Some(gap) = aligner.pending.pop() {
            aligner.narrow(&gap)?;
        }
        let (from_base, mut to_base) = (aligner.from_base, vec![None; tree.nodes.len()]);
        for (old, new) in from_base.iter().enumerate() {
            new.iter().for_each(|&new| to_base[new] = Some(old));
        }
        Ok(Self { tree, from_base, to_base })
    }

    /// Where a token of the base is in this side.
    pub fn token(&self, base: &SyntaxTree, token: usize) -> Option<usize> {
        self.from_base[base.leaf(token)].map(|it| self.tree[it].tokens.start)
    }
}

/// The positions at which two sequences are equal.
pub fn common<T: Eq + Hash + Default>(before: Vec<T>, after: Vec<T>) -> Vec<[usize; 2]> {
    let mut input = InternedInput::default();
    input.update_before(before.into_iter());
    input.update_after(after.into_iter());
    let diff = Diff::compute(Algorithm::Myers, &input);
    let old = (0..input.before.len()).filter(|&it| !diff.is_removed(it as u32));
    old.zip((0..input.after.len()).filter(|&it| !diff.is_added(it as u32)))
        .map(Into::into)
        .collect()
}

/// Unmatched subtrees of the base and of the side, at one place below two matched nodes.
struct UnmatchedGap {
    parents: [NodeId; 2],
    nodes: [Vec<NodeId>; 2],
}

struct Aligner<'a> {
    trees: [&'a SyntaxTree<'a>; 2],
    from_base: Vec<Option<NodeId>>,
    pending: Vec<UnmatchedGap>,
    work: usize,
}

impl Aligner<'_> {
    fn pair(&mut self, [old, new]: [NodeId; 2]) {
        let [before, after] = [&self.trees[0][old], &self.trees[1][new]];
        if before.hash == after.hash && before.end - old == after.end - new {
            (old..before.end).zip(new..).for_each(|(old, new)| self.from_base[old] = Some(new));
        } else {
            self.from_base[old] = Some(new);
            self.defer([old, new], [before.children.clone(), after.children.clone()]);
        }
    }

    fn defer(&mut self, parents: [NodeId; 2], nodes: [Vec<NodeId>; 2]) {
        if nodes.iter().all(|it| !it.is_empty()) {
            self.pending.push(UnmatchedGap { parents, nodes });
        }
    }

    fn spend(&mut self, work: usize) -> Result<(), Refusal> {
        self.work += work;
        if self.work > WORK_LIMIT { Err(Refusal::TooLarge) } else { Ok(()) }
    }

    /// Matches something in a gap, by the surest means that finds anything.
    fn narrow(&mut self, gap: &UnmatchedGap) -> Result<(), Refusal> {
        self.spend(4 * (gap.nodes[0].len() + gap.nodes[1].len()))?;
        let is_child = |tree: &SyntaxTree, id: NodeId, parent| tree[id].parent == parent;
        let _ = self.anchor(gap, |tree, id, parent| {
            let sure = is_child(tree, id, parent) || tree.words(id).nth(LEAST_WORDS - 1).is_some();
            sure.then_some(tree[id].hash)
        }) || self.anchor_definitions(gap)
            // A body stays the body, also when all of it moves into a `try`.
            || self.anchor(gap, |tree, id, parent| {
                let is_body = tree[id].shape == NodeShape::List(Separator::Line);
                (is_body && is_child(tree, id, parent)).then(|| tree[id].kind.clone())
            })
            || self.split_at_most_similar(gap)?
            // A definition's parts are its parts, however much they changed.
            || self.anchor(gap, |tree, id, parent| {
                let is_part = tree[id].is_list()
                    || tree[parent].shape == NodeShape::Item && !tree[id].is_token()
                    || tree[id].children.iter().any(|&it| tree[it].shape == NodeShape::List(Separator::Line));
                let is_part = is_part && tree[id].shape != NodeShape::Item;
                (is_part && is_child(tree, id, parent)).then(|| tree[id].kind.clone())
            });
        Ok(())
    }

    fn anchor_definitions(&mut self, gap: &UnmatchedGap) -> bool {
        let mut counts = HashMap::<_, [usize; 2]>::new();
        for (side, tree) in self.trees.into_iter().enumerate() {
            gap.nodes[side]
                .iter()
                .for_each(|&it| counts.entry(&tree[it].names).or_default()[side] += 1);
        }
        self.anchor(gap, |tree, id, parent| {
            let node = &tree[id];
            let is_definition = node.names.iter().any(|it| !it.variable) && node.parent == parent;
            (is_definition && counts[&node.names] == [1, 1]).then(|| node.names.clone())
        })
    }

    /// Matches the nodes that have equal keys. Returns whether there were any.
    fn anchor<K: Eq + Hash>(
        &mut self,
        gap: &UnmatchedGap,
        key: impl Fn(&SyntaxTree, NodeId, NodeId) -> Option<K>,
    ) -> bool {
        let keys = |side: usize| {
            let key = |&id| match key(self.trees[side], id, gap.parents[side]) {
                Some(key) => (Some(key), 0),
                None => (None, side),
            };
            gap.nodes[side].iter().map(key).collect()
        };
        let anchors = common(keys(0), keys(1));
        let mut next = [0, 0];
        for &at in &anchors {
            self.defer(gap.parents, [0, 1].map(|it| gap.nodes[it][next[it]..at[it]].to_vec()));
            self.pair([0, 1].map(|it| gap.nodes[it][at[it]]));
            next = at.map(|it| it + 1);
        }
        if !anchors.is_empty() {
            self.defer(gap.parents, [0, 1].map(|it| gap.nodes[it][next[it]..].to_vec()));
        }
        !anchors.is_empty()
    }

    /// Matches the two nodes, at any depth, that share most. So code that was wrapped in a call or
    /// in a block is found inside it.
    fn split_at_most_similar(&mut self, gap: &UnmatchedGap) -> Result<bool, Refusal> {
        let [base, side] = self.trees;
        let [mut olds, news] = [0, 1].map(|it| {
            let tree = self.trees[it];
            let all = gap.nodes[it].iter().flat_map(|&id| id..tree[id].end);
            all.filter(|&id| !tree[id].is_token()).collect::<Vec<_>>()
        });
        self.spend(olds.len() + news.len())?;
        olds.sort_by_key(|&id| Reverse(base[id].tokens.len()));
        let (mut best, mut best_score) = (None, 0.0);
        for old in olds {
            if base[old].tokens.len() as f64 / 2.0 <= best_score {
                break;
            }
            let words = base.sorted_words(old);
            self.spend(news.len() / 8 + words.len())?;
            for &new in &news {
                let is_direct = [base[old].parent, side[new].parent] == gap.parents;
                let alike = base[old].shape == side[new].shape
                    && base[old].prose == side[new].prose
                    && (base[old].shape == NodeShape::Item && !base[old].prose
                        || base[old].kind == side[new].kind)
                    && (is_direct || base[old].shape != NodeShape::List(Separator::Line));
                if !alike || side[new].tokens.len() as f64 / 2.0 <= best_score {
                    continue;
                }
                self.spend(words.len() + side[new].tokens.len())?;
                let score = self.similarity([old, new], &words, is_direct);
                if score > best_score {
                    (best, best_score) = (Some([old, new]), score);
                }
            }
        }
        let Some(best) = best.map(|it| self.outermost(gap, it)) else { return Ok(false) };
        let [(old_before, old_after), (new_before, new_after)] =
            [0, 1].map(|it| beside(self.trees[it], &gap.nodes[it], best[it]));
        self.defer(gap.parents, [old_before, new_before]);
        self.defer(gap.parents, [old_after, new_after]);
        self.pair(best);
        Ok(true)
    }

    /// What surrounds two matching nodes matches too, as far as it is built alike.
    fn outermost(&self, gap: &UnmatchedGap, pair: [NodeId; 2]) -> [NodeId; 2] {
        let [base, side] = self.trees;
        let is_top = |pair: [NodeId; 2]| (0..2).any(|it| gap.nodes[it].contains(&pair[it]));
        let parents = |&[old, new]: &[NodeId; 2]| {
            let above = [base[old].parent, side[new].parent];
            let (before, after) = (&base[above[0]], &side[above[1]]);
            let alike = before.kind == after.kind && before.names == after.names;
            (alike && before.shape == after.shape && !is_top([old, new])).then_some(above)
        };
        let stands_alone = |it: &[NodeId; 2]| base[it[0]].shape != NodeShape::List(Separator::Line);
        std::iter::successors(Some(pair), parents).filter(stands_alone).last().unwrap_or(pair)
    }

    /// Zero if the two are not the same thing. `words` are those of the first, sorted.
    fn similarity(&self, [old, new]: [NodeId; 2], words: &[u64], is_direct: bool) -> f64 {
        let others = self.trees[1].sorted_words(new);
        let shared = count_shared(words, &others) as f64;
        let ratio = 2.0 * shared / (words.len() + others.len()).max(1) as f64;
        let kept = shared / words.len().max(1) as f64;
        let [before, after] = [&self.trees[0][old].names, &self.trees[1][new].names];
        let same = match is_direct {
            false => shared >= LEAST_WORDS as f64 && ratio >= 0.6,
            true if before != after => ratio >= 0.6,
            true => !before.is_empty() || ratio >= 0.5 || kept >= 0.7,
        };
        if same { shared * ratio / 2.0 } else { 0.0 }
    }
}

/// The subtrees of `nodes` that come before `inner`, and those that come after it.
fn beside(tree: &SyntaxTree, nodes: &[NodeId], inner: NodeId) -> (Vec<NodeId>, Vec<NodeId>) {
    let mut all = Vec::new();
    let mut pending: Vec<_> = nodes.iter().rev().copied().collect();
    while let Some(id) = pending.pop() {
        match (id..tree[id].end).contains(&inner) {
            true if id != inner => pending.extend(tree[id].children.iter().rev()),
            true => {}
            false => all.push(id),
        }
    }
    all.into_iter().partition(|&id| id < inner)
}
