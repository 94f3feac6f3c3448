//! Puts the tokens of the base and both sides' additions in one order, or finds that the two
//! sides' edits contradict each other.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use super::align::{AlignedSide, common};
use super::edits::{Addition, Bond, InsertionPoint, SideEdits};
use super::language::{Separator, is_annotation};
use super::refusal::Refusal;
use super::tree::{NodeId, NodeShape, ROOT, SyntaxNode, SyntaxTree, count_shared};

/// From this many tokens, the same expression twice is taken for a copy.
const COPY: usize = 8;

/// A token of the result, and where it is in the base, in ours and in theirs.
#[derive(Debug, Clone, Copy)]
pub struct WovenToken {
    pub base: Option<usize>,
    pub sides: [Option<usize>; 2],
    pub addition: Option<Addition>,
}

impl WovenToken {
    /// A side that has it, and its position there.
    pub fn source(&self) -> (usize, usize) {
        self.sides[0].map_or((1, self.sides[1].unwrap_or_default()), |token| (0, token))
    }
}

pub fn weave(base: &SyntaxTree, sides: &[AlignedSide; 2]) -> Result<Vec<WovenToken>, Refusal> {
    let edits = sides.each_ref().map(|side| SideEdits::of(base, side));
    let mut places = BTreeMap::<InsertionPoint, [Vec<Addition>; 2]>::new();
    for (index, edits) in edits.iter().enumerate() {
        edits.added.iter().for_each(|it| places.entry(it.place).or_default()[index].push(*it));
    }
    let both_add_parameters = edits
        .iter()
        .all(|edits| edits.added.iter().any(|it| base[it.host].kind.contains("parameter")));
    let mut weaver = Weaver { base, sides, edits: &edits, both_add_parameters, woven: vec![] };
    weaver.compare_removals(&places)?;
    weaver.compare_wrappers()?;
    if [0, 1].into_iter().any(|side| weaver.copies_what_is_edited(side)) {
        return Err(Refusal::Overlap);
    }
    let mut next = 0;
    for (place, additions) in &places {
        weaver.keep(next..place.token);
        weaver.add(additions)?;
        next = place.token;
    }
    weaver.keep(next..base.tokens.len());
    Ok(weaver.woven)
}

struct Weaver<'a> {
    base: &'a SyntaxTree<'a>,
    sides: &'a [AlignedSide<'a>; 2],
    edits: &'a [SideEdits; 2],
    both_add_parameters: bool,
    woven: Vec<WovenToken>,
}

impl<'a> Weaver<'a> {
    fn node(&self, side: usize, addition: &Addition) -> &'a SyntaxNode {
        &self.sides[side].tree[addition.node]
    }

    fn hashes(&self, side: usize, additions: &[Addition]) -> Vec<u64> {
        additions.iter().map(|it| self.node(side, it).hash).collect()
    }

    /// Tokens that both sides removed must have been removed alike.
    fn compare_removals(
        &self,
        places: &BTreeMap<InsertionPoint, [Vec<Addition>; 2]>,
    ) -> Result<(), Refusal> {
        let mut one_sided = HashSet::new();
        for additions in
            places.values().filter(|it| self.hashes(0, &it[0]) != self.hashes(1, &it[1]))
        {
            for (side, AlignedSide { tree, .. }) in self.sides.iter().enumerate() {
                let nodes = additions[side].iter().flat_map(|it| it.node..tree[it.node].end);
                one_sided.extend(nodes.map(|it| tree[it].hash));
            }
        }
        for ours in &self.edits[0].removed {
            let Some(theirs) = self.removal(1, ours.clone()) else { continue };
            let place =
                InsertionPoint { token: ours.start, level: isize::MAX, bond: Bond::Replaces };
            let differ = |it: &[Vec<_>; 2]| self.hashes(0, &it[0]) != self.hashes(1, &it[1]);
            // What one side moved and the other removed would come back.
            let mut nodes = ours.clone().flat_map(|it| self.base.upwards(self.base.leaf(it)));
            let moved = nodes.any(|it| {
                let node = &self.base[it];
                node.shape == NodeShape::Item
                    && self.sides.iter().all(|side| side.from_base[it].is_none())
                    && one_sided.contains(&node.hash)
            });
            if ours != theirs || places.get(&place).is_some_and(differ) || moved {
                return Err(Refusal::Overlap);
            }
        }
        Ok(())
    }

    /// A side's first removal that overlaps `tokens`, or encloses it if it is empty.
    fn removal(&self, side: usize, tokens: Range<usize>) -> Option<&'a Range<usize>> {
        let removed = &self.edits[side].removed;
        let first = removed.get(removed.partition_point(|it| it.end <= tokens.start));
        first.filter(|it| it.start < tokens.end)
    }

    /// What one side put into something new, the other must have left where it was.
    fn compare_wrappers(&self) -> Result<(), Refusal> {
        for id in 1..self.base.nodes.len() {
            let wrappers = self.sides.each_ref().map(|side| {
                let parent = side.tree[side.from_base[id]?].parent;
                let moved = side.to_base[parent] != Some(self.base[id].parent);
                Some(moved.then_some(side.tree[parent].hash))
            });
            match wrappers {
                [Some(Some(ours)), Some(Some(theirs))] if ours == theirs => {}
                [Some(Some(_)), None | Some(Some(_))] | [None, Some(Some(_))] => {
                    return Err(Refusal::Overlap);
                }
                [Some(Some(_)), _] if self.edits_one_copy(0, id) => return Err(Refusal::Overlap),
                [_, Some(Some(_))] if self.edits_one_copy(1, id) => return Err(Refusal::Overlap),
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether `side` made two branches of a statement, so that the other's edit to it would reach
    /// only one of them.
    fn edits_one_copy(&self, side: usize, id: NodeId) -> bool {
        let (own, other) = (&self.sides[side], &self.sides[1 - side]);
        let (Some(wrapped), Some(edited)) = (own.from_base[id], other.from_base[id]) else {
            return false;
        };
        if self.base[id].shape != NodeShape::Item || other.tree[edited].hash == self.base[id].hash {
            return false;
        }
        let (tree, words) = (&own.tree, self.base.sorted_words(id));
        let wrapper =
            tree.upwards(wrapped).skip(1).take_while(|&it| own.to_base[it].is_none()).last();
        let is_copy = |it: NodeId| {
            let is_new = own.to_base[it].is_none() && !(it..tree[it].end).contains(&wrapped);
            is_new && tree[it].shape == NodeShape::Item && tree[it].kind == self.base[id].kind && {
                let others = tree.sorted_words(it);
                3 * count_shared(&words, &others) >= words.len() + others.len()
            }
        };
        wrapper.is_some_and(|it| (it..tree[it].end).any(is_copy))
    }

    /// Whether `side` repeated an expression in its function, of which the other edited the original.
    fn copies_what_is_edited(&self, side: usize) -> bool {
        let (own, other) = (&self.sides[side], &self.sides[1 - side]);
        let is_long = |it: &SyntaxNode| it.tokens.len() >= COPY && !it.prose;
        let added = self.edits[side].added.iter().flat_map(|it| it.node..own.tree[it.node].end);
        let copies: HashSet<_> = added
            .filter(|&it| is_long(&own.tree[it]))
            .filter_map(|it| Some((own.to_base[own.tree.function_around(it)?]?, own.tree[it].hash)))
            .collect();
        self.base.nodes.iter().enumerate().any(|(id, node)| {
            is_long(node)
                && other.from_base[id].is_some_and(|it| other.tree[it].hash != node.hash)
                && self.base.function_around(id).is_some_and(|it| copies.contains(&(it, node.hash)))
        })
    }

    fn keep(&mut self, tokens: Range<usize>) {
        for token in tokens {
            let sides = self.sides.each_ref().map(|side| side.token(self.base, token));
            if sides.iter().all(Option::is_some) {
                self.woven.push(WovenToken { base: Some(token), sides, addition: None });
            }
        }
    }

    /// Takes an addition of one side, or the same addition of both.
    fn take(&mut self, additions: [Option<&Addition>; 2]) {
        let tokens = [0, 1].map(|side| additions[side].map(|it| &self.node(side, it).tokens));
        let addition = additions[0].or(additions[1]).copied();
        for offset in 0..tokens[0].or(tokens[1]).map_or(0, Range::len) {
            let sides = tokens.map(|it| it.map(|it| it.start + offset));
            self.woven.push(WovenToken { base: None, sides, addition });
        }
    }

    fn take_all(&mut self, side: usize, additions: &[Addition]) -> Result<(), Refusal> {
        for addition in additions {
            let Addition { place: InsertionPoint { token, .. }, host, .. } = *addition;
            let other = 1 - side;
            if self.sides[other].from_base[host].is_none()
                || self.removal(other, token..token).is_some()
            {
                return Err(Refusal::Overlap);
            }
            self.take([0, 1].map(|it| (it == side).then_some(addition)));
        }
        Ok(())
    }

    /// Takes what the sides added at one place.
    fn add(&mut self, additions @ [ours, theirs]: &[Vec<Addition>; 2]) -> Result<(), Refusal> {
        let hashes = [self.hashes(0, ours), self.hashes(1, theirs)];
        if hashes[0] == hashes[1] {
            ours.iter().zip(theirs).for_each(|(a, b)| self.take([Some(a), Some(b)]));
            return Ok(());
        }
        let mut next = [0, 0];
        if !ours.is_empty() && !theirs.is_empty() {
            for [a, b] in self.shared(additions, hashes)? {
                self.take_all(0, &ours[next[0]..a])?;
                self.take_all(1, &theirs[next[1]..b])?;
                self.take([Some(&ours[a]), Some(&theirs[b])]);
                next = [a + 1, b + 1];
            }
        }
        // A sentence that runs on from the line before must not be cut in two.
        let runs_on = theirs.first().is_some_and(|it| self.node(1, it).prose)
            && self.woven.last().is_some_and(|it| it.sides[0].is_none());
        for side in
            if runs_on && ours.iter().all(|it| self.node(0, it).prose) { [1, 0] } else { [0, 1] }
        {
            self.take_all(side, &additions[side][next[side]..])?;
        }
        Ok(())
    }

    /// Which of two different additions at one place are to be taken once, if both can be taken.
    fn shared(
        &self,
        additions: &[Vec<Addition>; 2],
        [ours, theirs]: [Vec<u64>; 2],
    ) -> Result<Vec<[usize; 2]>, Refusal> {
        let Addition { host, place, .. } = additions[0][0];
        let nodes =
            [0, 1].map(|side| Vec::from_iter(additions[side].iter().map(|it| self.node(side, it))));
        let is_whole = |side: usize| {
            nodes[side].iter().all(|it| {
                self.sides[side].to_base[it.parent] == Some(host)
                    && (it.shape == NodeShape::Item || is_annotation(&it.kind))
            })
        };
        if place.bond == Bond::Replaces {
            return Err(Refusal::Overlap);
        } else if place.bond != Bond::Free || !is_whole(0) || !is_whole(1) {
            return Err(Refusal::Rivals);
        } else if nodes.iter().flatten().all(|it| it.prose) {
            return Ok(Vec::new());
        }
        // `get(key, 1)` and `get(key, 2)` fill one position.
        let is_call = host != ROOT && self.base[host].kind.starts_with("argument");
        let is_literal = |it: &SyntaxNode| it.tokens.len() == 1 && it.kind != "identifier";
        if is_call && !self.both_add_parameters && nodes.iter().all(|it| is_literal(it[0])) {
            return Err(Refusal::Rivals);
        }
        // After Python's `*`, their parameter could no longer be given by position.
        let is_star = |it: &&SyntaxNode| matches!(self.sides[0].tree.text(it.tokens.start), "*");
        if self.base[host].kind == "parameters" && nodes[0].iter().any(is_star) {
            return Err(Refusal::Rivals);
        }
        // Their statements would not run wherever ours return early.
        let tree = &self.sides[0].tree;
        let returns = |it: &Addition| {
            let mut tokens = tree[it.node].tokens.clone().filter(|&at| tree.text(at) == "return");
            let function = tree.function_around(tree[it.node].parent);
            tokens.any(|at| {
                !tree[tree.leaf(at)].prose && tree.function_around(tree.leaf(at)) == function
            })
        };
        let is_block = self.base[host].shape == NodeShape::List(Separator::Line);
        let is_branch =
            |it: &&SyntaxNode| ["case", "arm"].iter().any(|kind| it.kind.contains(kind));
        if is_block && !nodes[0].iter().any(is_branch) && additions[0].iter().any(returns) {
            return Err(Refusal::OutOfOrder);
        }
        // Of a statement or a value that both added, nobody knows whether one or two are meant.
        let [known, others] = [0, 1].map(|side| {
            let tree = &self.sides[side].tree;
            let unnamed = additions[side].iter().filter(|it| tree[it.node].names.is_empty());
            HashSet::<_>::from_iter(
                unnamed.map(|it| tree.gist(it.node)).filter(|it| !it.is_empty()),
            )
        });
        if !known.is_disjoint(&others) {
            return Err(Refusal::Rivals);
        }
        Ok(common(ours, theirs))
    }
}
