//! From text to a [`SyntaxTree`], by way of tree-sitter.

use std::ops::{ControlFlow, Range};

use tree_sitter::{Node, ParseOptions, ParseState, Parser};

use super::language::{Language, Separator, is_annotation, is_comment, is_string};
use super::refusal::Refusal;
use super::tree::{NodeShape, SyntaxTree};
use super::{names, prose};

/// Later steps recurse over the tree, and walk from tokens to the root.
const DEPTH_LIMIT: u32 = 150;
const NODE_LIMIT: usize = 200_000;
/// In the parser's reports of progress, which come every 100 steps. A clock would make the result
/// depend on the machine's load.
const PARSE_LIMIT: usize = 10_000;

pub fn parse(language: Language, source: &str) -> Result<SyntaxTree<'_>, Refusal> {
    // Each word of a comment and each line of a string becomes a node too.
    if source.split_whitespace().chain(source.lines()).nth(NODE_LIMIT / 2).is_some() {
        return Err(Refusal::TooLarge);
    }
    let mut parser = Parser::new();
    parser.set_language(&language.grammar()).map_err(|_| Refusal::UnknownLanguage)?;
    let mut reports = 0;
    let mut progress = |state: &ParseState| {
        reports += 1;
        let hopeless = reports > PARSE_LIMIT || state.has_error() && language != Language::Rust;
        if hopeless { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let options = ParseOptions::new().progress_callback(&mut progress);
    let mut read = |at: usize, _| source.as_bytes().get(at..).unwrap_or_default();
    let parsed = parser.parse_with_options(&mut read, None, Some(options));
    if reports > PARSE_LIMIT {
        return Err(Refusal::TooLarge);
    }
    let parsed = parsed.ok_or(Refusal::Unparsed)?;
    if is_too_large(parsed.root_node()) {
        return Err(Refusal::TooLarge);
    }
    if has_error(parsed.root_node()) {
        return Err(Refusal::Unparsed);
    }
    let mut builder = TreeBuilder { language, tree: SyntaxTree::new(source) };
    builder.branch(parsed.root_node(), Vec::new());
    let tree = builder.tree;
    // Text that no token holds could be lost.
    let is_layout = |it: char| it.is_whitespace() || matches!(it, ',' | '\\');
    match (0..=tree.tokens.len()).all(|token| tree.lead(token).chars().all(is_layout)) {
        true => Ok(tree),
        false => Err(Refusal::Unparsed),
    }
}

fn has_error(node: Node) -> bool {
    let children = || node.children(&mut node.walk()).collect::<Vec<_>>().into_iter();
    match node.is_error() {
        // Rust's grammar knows one attribute on a parameter, and the language any number.
        true => {
            node.parent().is_none_or(|it| it.kind() != "parameters")
                || node.child_count() == 0
                || children().any(|it| !is_annotation(it.kind()) || it.has_error())
        }
        false => {
            node.has_error()
                && (node.child_count() == 0
                    || !children().any(|it| it.has_error())
                    || children().any(has_error))
        }
    }
}

fn is_too_large(root: Node) -> bool {
    let (mut cursor, mut depth) = (root.walk(), 0);
    while depth <= DEPTH_LIMIT && root.descendant_count() <= NODE_LIMIT {
        if cursor.goto_first_child() {
            depth += 1;
            continue;
        }
        while !cursor.goto_next_sibling() {
            if !cursor.goto_parent() {
                return false;
            }
            depth -= 1;
        }
    }
    true
}

struct TreeBuilder<'a> {
    language: Language,
    tree: SyntaxTree<'a>,
}

impl<'a> TreeBuilder<'a> {
    fn text(&self, bytes: Range<usize>) -> &'a str {
        &self.tree.source[bytes]
    }

    fn add(&mut self, node: Node) {
        let (kind, bytes) = (node.kind(), node.byte_range());
        let text = self.text(bytes.clone());
        if is_comment(kind) {
            let is_block = text.starts_with("/*") && text.len() >= 4;
            prose::add(&mut self.tree, kind, bytes, if is_block { [2, 2] } else { [0, 0] });
        } else if is_string(kind) {
            // Each line is a token, so that edits to lines far apart still merge.
            self.tree.open(kind, NodeShape::Compound, false);
            let mut start = bytes.start;
            for line in text.split_inclusive('\n') {
                self.tree.token("text", NodeShape::Word, start..start + line.len());
                start += line.len();
            }
            self.tree.close();
        } else if node.child_count() > 0 {
            self.branch(node, Vec::new());
        } else if !text.trim().is_empty() && kind != "line_continuation" {
            let start = bytes.end - text.trim_start().len();
            let shape = if node.is_named() { NodeShape::Word } else { NodeShape::Mark };
            self.tree.token(kind, shape, start..start + text.trim().len());
        }
    }

    /// `children` are comments that the grammar left just outside the node.
    fn branch<'t>(&mut self, node: Node<'t>, mut children: Vec<Node<'t>>) {
        for child in node.children(&mut node.walk()) {
            match child.kind() {
                "statement_list" | "ERROR" => children.extend(child.children(&mut child.walk())),
                _ => children.push(child),
            }
        }
        children.retain(|it| it.is_named() || !self.text(it.byte_range()).trim().is_empty());
        let separator = self.language.list(node.kind());
        self.tree.open(node.kind(), separator.map_or(NodeShape::Compound, NodeShape::List), false);
        match separator {
            Some(_) if node.kind() == "token_tree" => self.macro_arguments(&children),
            Some(separator) => self.list(node.kind(), separator, &children),
            None if self.is_docstring(node, &children) => {
                let quote = |at| children[0].child(at).map_or(0, |it| it.byte_range().len());
                let quotes = [quote(0), quote(children[0].child_count() - 1)];
                prose::add(&mut self.tree, "docstring", children[0].byte_range(), quotes);
            }
            None => self.parts(&children),
        }
        self.tree.close();
    }

    fn is_docstring(&self, node: Node, children: &[Node]) -> bool {
        self.language == Language::Python
            && node.kind() == "expression_statement"
            && matches!(children, [only] if only.kind() == "string")
    }

    fn parts(&mut self, children: &[Node]) {
        let mut comments = Vec::new();
        for (index, &child) in children.iter().enumerate() {
            let own_line = index > 0 && self.line_breaks(children[index - 1], child) > 0;
            if is_comment(child.kind()) && own_line {
                comments.push(child);
            } else if child.kind() == "block" && self.language == Language::Python {
                self.branch(child, std::mem::take(&mut comments));
            } else {
                comments.drain(..).chain([child]).for_each(|it| self.add(it));
            }
        }
        comments.into_iter().for_each(|it| self.add(it));
    }

    fn line_breaks(&self, before: Node, after: Node) -> usize {
        let end = before.start_byte() + self.text(before.byte_range()).trim_end().len();
        self.text(end..after.start_byte().max(end)).matches('\n').count()
    }

    fn list(&mut self, kind: &str, separator: Separator, children: &[Node]) {
        let is_token = |it: &&Node| it.kind() != "," || separator != Separator::Comma;
        let children: Vec<_> = children.iter().filter(is_token).copied().collect();
        let mut rest = &children[..];
        while let [first, ..] = rest {
            let length = self.item_length(rest);
            match length {
                0 => self.add(*first),
                _ => self.item(kind, &rest[..length]),
            }
            rest = &rest[length.max(1)..];
        }
    }

    /// How many nodes make the next item: what is above it, itself, and the rest of its line.
    fn item_length(&self, nodes: &[Node]) -> usize {
        if !nodes[0].is_named() {
            return 0;
        }
        let mut length = 1;
        while let (last, Some(&next)) = (nodes[length - 1], nodes.get(length))
            && is_annotation(last.kind())
            && next.is_named()
            && (!is_comment(last.kind()) || self.line_breaks(last, next) < 2)
        {
            length += 1;
        }
        while let (last, Some(&next)) = (nodes[length - 1], nodes.get(length))
            && (is_comment(next.kind()) || matches!(next.kind(), ";" | "," | "empty_statement"))
            && self.line_breaks(last, next) == 0
        {
            length += 1;
        }
        length
    }

    fn item(&mut self, list: &str, nodes: &[Node]) {
        let main = nodes.iter().find(|it| !is_annotation(it.kind())).unwrap_or(&nodes[0]);
        let id = self.tree.open(main.kind(), NodeShape::Item, is_comment(main.kind()));
        self.tree.nodes[id].names = names::defined(*main, list, self.tree.source);
        nodes.iter().for_each(|&it| self.add(it));
        self.tree.close();
    }

    /// A macro's arguments have no grammar. Whatever stands between two commas is an item.
    fn macro_arguments(&mut self, children: &[Node]) {
        let [open, inside @ .., close] = children else { return self.parts(children) };
        self.add(*open);
        for argument in inside.split(|it| it.kind() == ",") {
            self.tree.open("macro_argument", NodeShape::Item, false);
            argument.iter().for_each(|&it| self.add(it));
            self.tree.close();
        }
        self.add(*close);
    }
}
