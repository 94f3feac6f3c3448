//! Comments and docstrings as paragraphs, lines and words.

use std::ops::Range;

use super::language::Separator;
use super::tree::{NodeShape, SyntaxTree};

/// Adds the text at `bytes`, of which `quotes` bytes at each end are delimiters.
pub fn add(tree: &mut SyntaxTree, kind: &str, bytes: Range<usize>, quotes: [usize; 2]) {
    let inside = bytes.start + quotes[0]..bytes.end - quotes[1];
    tree.open(kind, NodeShape::List(Separator::BlankLine), true);
    if quotes[0] > 0 {
        tree.token("quote", NodeShape::Mark, bytes.start..inside.start);
    }
    let source = tree.source;
    let lines: Vec<_> = source[inside.clone()].lines().collect();
    for paragraph in lines.split(|line| line.trim().is_empty()) {
        tree.open("paragraph", NodeShape::Item, true);
        tree.open("lines", NodeShape::List(Separator::Line), true);
        for line in paragraph {
            tree.open("line", NodeShape::Item, true);
            for word in line.split_whitespace() {
                let start = word.as_ptr().addr() - source.as_ptr().addr();
                let is_word = word.contains(char::is_alphanumeric);
                let shape = if is_word { NodeShape::Word } else { NodeShape::Mark };
                tree.token("word", shape, start..start + word.len());
            }
            tree.close();
        }
        tree.close();
        tree.close();
    }
    if quotes[1] > 0 {
        tree.token("quote", NodeShape::Mark, inside.end..bytes.end);
    }
    tree.close();
}
