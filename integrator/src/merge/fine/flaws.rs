//! What parses, but is wrong. A side may have its reasons, so only new flaws refuse a merge.

use std::collections::{BTreeMap, HashSet};

use super::language::{Language, Separator, ends_its_list, must_lead};
use super::tree::{NodeId, NodeShape, ROOT, SyntaxNode, SyntaxTree};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw<'a> {
    Repeated(&'a str),
    Misplaced,
    Misaligned,
}

/// How often a file has each flaw.
pub fn flaws<'a>(language: Language, tree: &'a SyntaxTree) -> BTreeMap<Flaw<'a>, usize> {
    let mut found = BTreeMap::new();
    let mut note = |flaw| *found.entry(flaw).or_default() += 1;
    let mut defined = HashSet::new();
    for (id, list) in tree.nodes.iter().enumerate().filter(|(_, it)| it.is_list() && !it.prose) {
        // All the `impl` blocks of one type share their names.
        let owner = &tree[list.parent];
        let header = || (owner.tokens.start..list.tokens.start).map(|it| tree.text(it)).collect();
        let scope: Result<String, NodeId> =
            if owner.kind == "impl_item" { Ok(header()) } else { Err(id) };
        let mut opened = false;
        for (index, item) in tree.items(id).enumerate() {
            let first = tree.text(item.tokens.start);
            let is_text = list.shape == NodeShape::List(Separator::Line)
                && item.kind == "expression_statement"
                && item
                    .children
                    .first()
                    .and_then(|&it| tree[it].children.first())
                    .is_some_and(|&it| matches!(&tree[it].kind[..], "docstring" | "string"));
            let must_lead = is_text || must_lead(&item.kind, first);
            let is_alone = first.starts_with("#!") || is_text && language == Language::Python;
            if must_lead && opened || is_alone && index > 0 && !tree[list.children[index - 1]].prose
            {
                note(Flaw::Misplaced);
            }
            opened |= !must_lead && !item.prose;
            // A list of names, such as dependencies, holds each once.
            if item.kind == "string" && matches!(&list.kind[..], "array" | "list" | "tuple" | "set")
            {
                let text = first.trim_matches(['"', '\'']);
                let versioned = text.split(['<', '>', '=', '~', '[', ' ']).next();
                let name = versioned.filter(|_| language == Language::Toml).unwrap_or(text);
                if !defined.insert((scope.clone(), name)) {
                    note(Flaw::Repeated(name));
                }
            }
        }
        let (mut ended, mut highest) = (false, 0);
        for item in tree.items(id).filter(|it| !it.prose) {
            let names = item.names.iter().map(|it| &it.text[..]);
            names
                .filter(|it| !defined.insert((scope.clone(), *it)))
                .for_each(|it| note(Flaw::Repeated(it)));
            let mut code = item.tokens.clone().filter(|&it| !tree[tree.leaf(it)].prose);
            let (Some(start), second) = (code.next(), code.next()) else { continue };
            let (first, second) = (tree.text(start), second.map_or("", |it| tree.text(it)));
            let rank = language.rank(&list.kind, &item.kind).filter(|_| !first.starts_with('*'));
            if ended || rank.is_some_and(|it| it < highest) {
                note(Flaw::Misplaced);
            }
            highest = highest.max(rank.unwrap_or(0));
            let takes_the_rest = list.kind.contains("parameter") && matches!(first, "**" | "...");
            ended |= takes_the_rest || ends_its_list(language, first, second);
        }
    }
    if language == Language::Python {
        (1..tree.nodes.len())
            .filter(|&it| is_misaligned(tree, it))
            .for_each(|_| note(Flaw::Misaligned));
    }
    found
}

/// How often each function has each statement that is too long to be written twice by chance. A
/// function is known by the names around it, and a statement by its hash.
pub fn long_statements<'a>(tree: &'a SyntaxTree) -> BTreeMap<(Vec<&'a str>, u64), usize> {
    const TOKENS: usize = 25;
    let mut found = BTreeMap::new();
    for node in tree.nodes.iter().filter(|it| it.tokens.len() >= TOKENS && !it.prose) {
        let around = || tree.upwards(node.parent).map(|it| &tree[it]);
        if tree[node.parent].shape == NodeShape::List(Separator::Line)
            && around().any(SyntaxNode::is_function)
        {
            let names = around().flat_map(|it| &it.names).map(|it| &it.text[..]).collect();
            *found.entry((names, node.hash)).or_default() += 1;
        }
    }
    found
}

/// Python's grammar lets some wrong indentation pass.
fn is_misaligned(tree: &SyntaxTree, id: NodeId) -> bool {
    let code = |id: NodeId| {
        let mut tokens = tree[id].tokens.clone();
        tokens.find(|&it| !tree.upwards(tree.leaf(it)).take(5).any(|it| tree[it].kind == "comment"))
    };
    let (node, parent) = (&tree[id], &tree[tree[id].parent]);
    let lines_up = parent.shape == NodeShape::List(Separator::Line) && !parent.prose
        || parent.kind == "decorated_definition"
        || matches!(
            &node.kind[..],
            "else_clause" | "elif_clause" | "except_clause" | "finally_clause"
        );
    let Some((start, first)) = lines_up.then(|| code(id).zip(code(node.parent))).flatten() else {
        return false;
    };
    tree.indent(start) != if node.parent == ROOT { "" } else { tree.indent(first) }
}
