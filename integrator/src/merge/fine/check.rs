//! The rules that a result must meet, checked on its own parse.

use std::collections::HashMap;

use super::align::AlignedSide;
use super::flaws::{Flaw, flaws, long_statements};
use super::language::{Language, Separator};
use super::refusal::Refusal;
use super::tree::{NodeId, NodeShape, ROOT, SyntaxTree};
use super::weave::WovenToken;

pub fn check(
    language: Language,
    base: &SyntaxTree,
    sides: &[AlignedSide; 2],
    woven: &[WovenToken],
    result: &SyntaxTree,
) -> Result<(), Refusal> {
    let is_as_woven = |(index, token): (usize, &WovenToken)| {
        let (side, at) = token.source();
        sides[side].tree.text(at) == result.text(index)
    };
    if woven.len() != result.tokens.len() || !woven.iter().enumerate().all(is_as_woven) {
        return Err(Refusal::Malformed);
    }
    for side in [0, 1] {
        if !keeps_structure(base, sides, side, woven, result) {
            return Err(Refusal::Malformed);
        }
        uses_nothing_removed(base, &sides[side], &sides[1 - side])?;
    }
    let [old, ours, theirs, new] =
        [base, &sides[0].tree, &sides[1].tree, result].map(|it| flaws(language, it));
    for (flaw, count) in new {
        let [old, ours, theirs] =
            [&old, &ours, &theirs].map(|it| it.get(&flaw).copied().unwrap_or(0));
        if count > ours.max(theirs).max((ours + theirs).saturating_sub(old)) {
            return Err(match flaw {
                Flaw::Repeated(name) => Refusal::DefinedTwice(name.into()),
                Flaw::Misplaced => Refusal::OutOfOrder,
                Flaw::Misaligned => Refusal::Malformed,
            });
        }
    }
    let [ours, theirs, new] = [&sides[0].tree, &sides[1].tree, result].map(long_statements);
    let most = |it| {
        ours.get(it)
            .max(theirs.get(it))
            .filter(|_| ours.contains_key(it) && theirs.contains_key(it))
    };
    if new.iter().any(|(statement, count)| most(statement).is_some_and(|most| count > most)) {
        return Err(Refusal::DoneTwice);
    }
    // Dotted keys can define a table twice in ways that the grammar does not see.
    let is_toml = |tree: &SyntaxTree| toml::de::DeTable::parse(tree.source).is_ok();
    if language == Language::Toml && !is_toml(result) {
        return Err(Refusal::Malformed);
    }
    Ok(())
}

/// Whether each token of a side is joined to the one before it as it was in that side: in the same
/// kind of node, and as deep. Only what the other side changed may differ.
fn keeps_structure(
    base: &SyntaxTree,
    sides: &[AlignedSide; 2],
    side: usize,
    woven: &[WovenToken],
    result: &SyntaxTree,
) -> bool {
    let (own, other) = (&sides[side].tree, &sides[1 - side].tree);
    let kinds = |tree: &'_ SyntaxTree, at| {
        let leaf = &tree[tree.leaf(at)];
        (leaf.kind.clone(), tree[leaf.parent].kind.clone())
    };
    let depth = |tree: &SyntaxTree, at| tree[tree.leaf(at)].depth;
    let tokens =
        woven.iter().enumerate().filter_map(|(index, it)| Some((index, it.sides[side]?, it)));
    let tokens: Vec<_> = tokens.collect();
    let in_place = tokens.iter().all(|&(index, at, token)| {
        let by_other = || token.base.and(token.sides[1 - side]).map(|it| kinds(other, it));
        let found = kinds(result, index);
        found == kinds(own, at) || Some(found) == by_other()
    });
    let joined = |pair: &[(usize, usize, &WovenToken)]| {
        let (found, meant) = (result.joint(pair[0].0, pair[1].0), own.joint(pair[0].1, pair[1].1));
        let kept = [0, 1].map(|it| pair[it].2.base.zip(pair[it].2.sides[1 - side]));
        if let [Some(first), Some(last)] = kept
            && base.joint(first.0, last.0) == meant
        {
            return found == meant
                || found == other.joint(first.1, last.1)
                || other.joint(first.1, last.1) != meant;
        }
        let is_as_deep = |it: usize| {
            let (old, new) = kept[it].map_or((0, 0), |at| (depth(base, at.0), depth(other, at.1)));
            found.steps[it] == meant.steps[it] || found.steps[it] + old == meant.steps[it] + new
        };
        let is_block =
            |kind| result[result.around(pair[0].0, pair[1].0)].is_list() && kind == "module";
        (found.kind == meant.kind || is_block(meant.kind)) && is_as_deep(0) && is_as_deep(1)
    };
    in_place && tokens.windows(2).all(joined)
}

/// Refuses if `user` has new uses of a name that `remover` renamed or removed.
fn uses_nothing_removed(
    base: &SyntaxTree,
    remover: &AlignedSide,
    user: &AlignedSide,
) -> Result<(), Refusal> {
    let [mut before, after] = [base, &remover.tree].map(|tree| {
        let mut counts = HashMap::<_, usize>::new();
        let names = tree.nodes.iter().flat_map(|it| &it.names);
        names.for_each(|it| *counts.entry(&it.text[..]).or_default() += 1);
        counts
    });
    before.retain(|name, count| after.get(name).is_none_or(|it| it < count));
    if before.is_empty() {
        return Ok(());
    }
    let [in_base, in_remover, in_user] = [base, &remover.tree, &user.tree].map(|tree| {
        let mut places = HashMap::<_, Vec<_>>::new();
        let is_use = |&it: &usize| before.contains_key(tree.text(it)) && !tree[tree.leaf(it)].prose;
        (0..tree.tokens.len())
            .filter(is_use)
            .for_each(|it| places.entry(tree.text(it)).or_default().push(it));
        move |name: &str, scope: NodeId| {
            let (places, span) = (places.get(name).map_or(&[][..], |it| it), &tree[scope].tokens);
            places.partition_point(|&it| it < span.end)
                - places.partition_point(|&it| it < span.start)
        }
    });
    for node in &base.nodes {
        // A parameter is for its function, and an imported name for the block around the import.
        let is_parameter = base[node.parent].kind.contains("parameter");
        let is_scope = |&it: &NodeId| {
            base[it].shape == NodeShape::List(Separator::Line)
                || is_parameter && it == base[node.parent].parent
        };
        for name in node.names.iter().map(|it| &it.text[..]).filter(|it| before.contains_key(it)) {
            let scope = base.upwards(node.parent).find(is_scope).unwrap_or(ROOT);
            if let (Some(without), Some(with)) = (remover.from_base[scope], user.from_base[scope])
                && (in_remover(name, without) == 0
                    || is_parameter && !defines(&remover.tree, without, name))
                && in_user(name, with) > in_base(name, scope)
            {
                return Err(Refusal::Undefined(name.into()));
            }
        }
    }
    Ok(())
}

fn defines(tree: &SyntaxTree, scope: NodeId, name: &str) -> bool {
    tree.nodes[scope..tree[scope].end].iter().flat_map(|it| &it.names).any(|it| it.text == name)
}
