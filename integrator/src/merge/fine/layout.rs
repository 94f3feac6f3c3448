//! Writes the woven tokens out, with the white space and commas that the sides gave them.

use super::align::AlignedSide;
use super::edits::Addition;
use super::language::Separator;
use super::tree::{NodeId, NodeShape, SyntaxTree};
use super::weave::WovenToken;

pub fn write(base: &SyntaxTree, sides: &[AlignedSide; 2], woven: &[WovenToken]) -> String {
    let line_end = if sides[0].tree.source.contains("\r\n") { "\r\n" } else { "\n" };
    let layout = TokenWriter { base, sides, line_end };
    let mut text = String::new();
    for (index, token) in woven.iter().enumerate() {
        let (side, at) = token.source();
        text += &layout.lead(index.checked_sub(1).map(|it| &woven[it]), token);
        text += sides[side].tree.text(at);
    }
    let [old, ours, theirs] =
        [base, &sides[0].tree, &sides[1].tree].map(|it| it.lead(it.tokens.len()));
    text + if ours == old { theirs } else { ours }
}

struct TokenWriter<'a> {
    base: &'a SyntaxTree<'a>,
    sides: &'a [AlignedSide<'a>; 2],
    line_end: &'a str,
}

impl TokenWriter<'_> {
    /// What to write before `token`.
    fn lead(&self, before: Option<&WovenToken>, token: &WovenToken) -> String {
        let follows = |side: usize| {
            let after = before.map_or(Some(0), |it| it.sides[side].map(|at| at + 1));
            after.is_some() && after == token.sides[side]
        };
        let side = [0, 1].into_iter().find(|&it| follows(it));
        let lead = match (token.base, token.sides) {
            (Some(old), [Some(ours), Some(theirs)]) => self.kept_lead(old, [ours, theirs], side),
            _ => {
                let side = side.unwrap_or(token.source().0);
                self.moved(
                    side,
                    token,
                    self.sides[side].tree.lead(token.sides[side].unwrap_or_default()),
                )
            }
        };
        let Some(before) = before else {
            let (side, _) = token.source();
            return if follows(side) { lead } else { self.sides[side].tree.lead(0).into() };
        };
        if follows(0) && follows(1) {
            return lead;
        }
        let ended: Vec<_> = self.lists(before, true).collect();
        match self.lists(token, false).find(|it| ended.contains(it)) {
            Some(list) => self.between_items(list, before, token, lead, side.is_some()),
            None if side.is_some() => lead,
            None => self.across_seam(before, token, lead),
        }
    }

    /// The lead of a token that all three have. `side` has the token before it too.
    fn kept_lead(&self, old: usize, at: [usize; 2], side: Option<usize>) -> String {
        let side = side.unwrap_or(0);
        let [near, far] = [side, 1 - side].map(|it| (&self.sides[it].tree, at[it]));
        let [was, near_lead, far_lead] =
            [(self.base, old), near, far].map(|(tree, at)| tree.lead(at));
        let joint = |(tree, at): (&SyntaxTree, usize)| {
            at.checked_sub(1).map(|it| tree.joint(it, at).steps[1])
        };
        if far_lead == was || far_lead == near_lead {
            near_lead.into()
        } else if near_lead == was && joint(near) == joint(far) {
            reindent(far_lead, self.base.indent(old), near.0.indent(near.1))
        } else if far_lead.contains('\n') && near.0.indent(near.1) != far.0.indent(far.1) {
            reindent(near_lead, self.base.indent(old), far.0.indent(far.1))
        } else {
            near_lead.into()
        }
    }

    /// The lead of an added token, indented as the other side indented the code around it.
    fn moved(&self, side: usize, token: &WovenToken, lead: &str) -> String {
        let (other, own) = (&self.sides[1 - side], &self.sides[side]);
        let Some(Addition { place, host, node }) = token.addition else { return lead.into() };
        // The lines of a comment have indents of their own, so the whole comment is what moves.
        let comment = self.base.upwards(host).take_while(|&it| self.base[it].prose).last();
        let host = comment.unwrap_or(host);
        let (Some(mut there), Some(here), None, true) = (
            other.from_base[host],
            own.from_base[host],
            token.sides[1 - side],
            lead.contains('\n'),
        ) else {
            return lead.into();
        };
        // The other side may have moved both neighbours into a block of its own.
        if place.level == 0
            && comment.is_none()
            && own.tree[node].parent == here
            && let Some(left) = place.token.checked_sub(1).and_then(|it| other.token(self.base, it))
            && place.token < self.base.tokens.len()
            && other.token(self.base, place.token) == Some(left + 1)
        {
            there = other.tree.around(left, left + 1);
        }
        let lists = [(self.base, host), (&own.tree, here), (&other.tree, there)];
        let [old, new, others] =
            match lists.map(|(tree, id)| item_indent(tree, id).filter(|_| comment.is_none())) {
                [_, Some(new), Some(others)]
                    if self.base[host].is_list() && item_indent(self.base, host).is_none() =>
                {
                    [new, new, others]
                }
                [Some(old), Some(new), Some(others)] => [old, new, others],
                _ => lists.map(|(tree, id)| tree.indent(tree[id].tokens.start)),
            };
        if new == others { lead.into() } else { reindent(lead, old, others) }
    }

    /// The lists of the base in which a token starts an item, or ends one.
    fn lists(&self, token: &WovenToken, ends: bool) -> impl Iterator<Item = NodeId> {
        let sides = self.sides.iter().zip(token.sides).filter_map(|(side, at)| Some((side, at?)));
        let lists = sides.map(|(side, at)| {
            let tree = &side.tree;
            let edge = |&it: &NodeId| match ends {
                true => tree[it].tokens.end == at + 1,
                false => tree[it].tokens.start == at,
            };
            let items = tree
                .upwards(tree.leaf(at))
                .take_while(edge)
                .filter(|&it| tree[it].shape == NodeShape::Item);
            items.filter_map(|it| side.to_base[tree[it].parent]).collect::<Vec<_>>()
        });
        // Where one side made the item longer, its old edge is no edge.
        let lists = lists
            .reduce(|ours, theirs| ours.into_iter().filter(|it| theirs.contains(it)).collect());
        lists.into_iter().flatten()
    }

    /// `adjacent` says whether a side has these two next to each other.
    fn between_items(
        &self,
        list: NodeId,
        before: &WovenToken,
        token: &WovenToken,
        lead: String,
        adjacent: bool,
    ) -> String {
        let NodeShape::List(separator) = self.base[list].shape else { return lead };
        let (side, at) = before.source();
        let (tree, own) = (&self.sides[side].tree, self.sides[side].from_base[list]);
        // A side that gave each item a line of its own decides for the other side's items too.
        let indent = self.sides.iter().find_map(|it| item_indent(&it.tree, it.from_base[list]?));
        let stacked = self
            .sides
            .iter()
            .any(|it| it.from_base[list].is_some_and(|id| is_stacked(&it.tree, id)));
        // So does a side that put them all on one line.
        let is_one_line = |tree: &SyntaxTree, id: NodeId| {
            tree[id].children.len() < 50
                && tree[id].tokens.clone().skip(1).all(|it| !tree.lead(it).contains('\n'))
        };
        if separator == Separator::Comma
            && !tree[tree.leaf(at)].prose
            && self.sides.iter().any(|it| {
                it.from_base[list]
                    .is_some_and(|id| is_one_line(&it.tree, id) && it.tree.items(id).count() > 1)
            })
            && !is_one_line(self.base, list)
        {
            return ", ".into();
        }
        if adjacent
            && (lead.contains('\n') || !stacked || token.base.is_some() && before.base.is_some())
        {
            return lead;
        }
        let has_next =
            own.is_some_and(|it| tree.items(it).next_back().is_some_and(|it| it.tokens.start > at));
        let trail = if has_next { tree.lead(at + 1) } else { "" };
        let least = match separator {
            Separator::BlankLine => 2,
            Separator::Line => 1,
            Separator::Comma | Separator::Space => usize::from(stacked),
        };
        let breaks = least.max(lead.matches('\n').count()).max(trail.matches('\n').count());
        let after_comment = tree[tree.leaf(at)].prose;
        let comma = if separator == Separator::Comma && !after_comment { "," } else { "" };
        let indent =
            [&lead[..], trail].into_iter().find_map(|it| Some(it.rsplit_once('\n')?.1)).or(indent);
        match breaks {
            0 => format!("{comma} "),
            _ => [comma, &self.line_end.repeat(breaks), indent.unwrap_or(tree.indent(at))].concat(),
        }
    }

    /// Between two tokens that no side has next to each other, and that are not two items.
    fn across_seam(&self, before: &WovenToken, token: &WovenToken, lead: String) -> String {
        // The token's own lead is wrong if the other side removed all the items before it.
        for (side, at) in self.sides.iter().zip(before.sides) {
            let Some(next) = at.map(|it| it + 1) else { continue };
            for list in self.lists(token, false).filter_map(|it| side.from_base[it]) {
                match side.tree.items(list).next() {
                    Some(first) if first.tokens.start == next => {
                        return side.tree.lead(next).into();
                    }
                    None => return lead.trim_start_matches([',', ' ']).into(),
                    Some(_) => {}
                }
            }
        }
        lead
    }
}

/// The indentation of a list's items, if its last one starts a line.
fn item_indent<'a>(tree: &SyntaxTree<'a>, list: NodeId) -> Option<&'a str> {
    let start = tree.items(list).next_back()?.tokens.start;
    (start == 0 || tree.lead(start).contains('\n')).then(|| tree.indent(start))
}

fn is_stacked(tree: &SyntaxTree, list: NodeId) -> bool {
    let starts_line = |start| tree.lead(start).contains('\n');
    // The first and the last few tell, and a list can be very long.
    let items = || tree.items(list).take(3).chain(tree.items(list).rev().take(3));
    items().count() > 2 && items().all(|it| starts_line(it.tokens.start))
}

/// `lead`, with the indentation `from` at the start of its last line changed to `to`.
fn reindent(lead: &str, from: &str, to: &str) -> String {
    let Some((above, indent)) = lead.rsplit_once('\n') else { return lead.into() };
    match (indent.strip_prefix(from), to.strip_prefix(from)) {
        (Some(rest), _) => format!("{above}\n{to}{rest}"),
        (None, Some(more)) => format!("{above}\n{more}{indent}"),
        (None, None) => lead.into(),
    }
}
