//! Comments and docstrings as paragraphs, lines and words.

use std::ops::Range;

use super::language::Separator;
use super::tree::{Shape, SyntaxTree};

/// Adds the text at `bytes`, of which `quotes` bytes at each end are delimiters.
pub fn add(tree: &mut SyntaxTree, kind: &str, bytes: Range<usize>, quotes: [usize; 2]) {
    let inside = bytes.start + quotes[0]..bytes.end - quotes[1];
    tree.open(kind, Shape::List(Separator::BlankLine), true);
    if quotes[0] > 0 {
        tree.token("quote", Shape::Mark, bytes.start..inside.start);
    }
    let source = tree.source;
    let lines: Vec<_> = source[inside.clone()].lines().collect();
    for paragraph in lines.split(|line| line.trim().is_empty()) {
        tree.open("paragraph", Shape::Item, true);
        tree.open("lines", Shape::List(Separator::Line), true);
        for line in paragraph {
            tree.open("line", Shape::Item, true);
            for word in line.split_whitespace() {
                let start = word.as_ptr().addr() - source.as_ptr().addr();
                let is_word = word.contains(char::is_alphanumeric);
                let shape = if is_word { Shape::Word } else { Shape::Mark };
                tree.token("word", shape, start..start + word.len());
            }
            tree.close();
        }
        tree.close();
        tree.close();
    }
    if quotes[1] > 0 {
        tree.token("quote", Shape::Mark, inside.end..bytes.end);
    }
    tree.close();
}
