//! A file as tokens under a tree. White space and a list's commas are not tokens: they are the
//! *lead* of the token after them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use super::language::Separator;
use super::names::DefinedName;

pub type NodeId = usize;
pub const ROOT: NodeId = 0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum NodeShape {
    /// Punctuation or a keyword.
    Mark,
    /// Any other token.
    Word,
    /// An entry of a list, with the comments and attributes that belong to it.
    Item,
    List(Separator),
    Compound,
}

#[derive(Debug)]
pub struct SyntaxNode {
    /// The grammar's kind. An item has the kind of its main child.
    pub kind: String,
    pub shape: NodeShape,
    /// The root is its own parent.
    pub parent: NodeId,
    pub depth: usize,
    pub children: Vec<NodeId>,
    pub tokens: Range<usize>,
    /// Nodes are numbered in the order of the text, so the descendants are those up to here.
    pub end: NodeId,
    /// Equal for nodes that differ only in layout.
    pub hash: u64,
    pub names: Vec<DefinedName>,
    /// Whether it is, or is in, a comment or a docstring.
    pub prose: bool,
}

impl SyntaxNode {
    pub fn is_list(&self) -> bool {
        matches!(self.shape, NodeShape::List(_))
    }

    pub fn is_function(&self) -> bool {
        let kinds = ["function", "method_de", "lambda", "closure_ex", "func_literal"];
        self.shape == NodeShape::Compound && kinds.iter().any(|it| self.kind.contains(it))
    }

    pub fn is_token(&self) -> bool {
        matches!(self.shape, NodeShape::Mark | NodeShape::Word)
    }
}

/// How two tokens are related: the node that joins them, and how far below it each is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TokenJoint<'a> {
    pub kind: &'a str,
    pub steps: [usize; 2],
}

#[derive(Debug)]
pub struct SyntaxTree<'a> {
    pub source: &'a str,
    pub nodes: Vec<SyntaxNode>,
    /// Each token's bytes and node.
    pub tokens: Vec<(Range<usize>, NodeId)>,
    /// For each token, the white space that starts its line.
    indents: Vec<&'a str>,
    open: Vec<NodeId>,
}

impl std::ops::Index<NodeId> for SyntaxTree<'_> {
    type Output = SyntaxNode;

    fn index(&self, id: NodeId) -> &SyntaxNode {
        &self.nodes[id]
    }
}

impl<'a> SyntaxTree<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { source, nodes: vec![], tokens: vec![], indents: vec![], open: vec![] }
    }

    /// Starts a node inside the one that is open.
    pub fn open(&mut self, kind: &str, shape: NodeShape, prose: bool) -> NodeId {
        let (id, parent, at) = (self.nodes.len(), self.open.last().copied(), self.tokens.len());
        parent.into_iter().for_each(|parent| self.nodes[parent].children.push(id));
        self.nodes.push(SyntaxNode {
            kind: kind.into(),
            shape,
            parent: parent.unwrap_or(ROOT),
            depth: self.open.len(),
            children: Vec::new(),
            tokens: at..at,
            end: id,
            hash: 0,
            names: Vec::new(),
            prose: prose || parent.is_some_and(|it| self[it].prose),
        });
        self.open.push(id);
        id
    }

    pub fn close(&mut self) {
        let Some(id) = self.open.pop() else { return };
        if id != ROOT && self[id].tokens.start == self.tokens.len() {
            let parent = self[id].parent;
            self.nodes[parent].children.pop();
            return self.nodes.truncate(id);
        }
        let mut hasher = DefaultHasher::new();
        match self[id].is_token() {
            true => self.text(self[id].tokens.start).hash(&mut hasher),
            false => self[id].kind.hash(&mut hasher),
        }
        self[id].children.iter().for_each(|&child| self[child].hash.hash(&mut hasher));
        let end = self.nodes.len();
        let node = &mut self.nodes[id];
        (node.tokens.end, node.end, node.hash) = (self.tokens.len(), end, hasher.finish());
    }

    pub fn token(&mut self, kind: &str, shape: NodeShape, bytes: Range<usize>) {
        let (id, index) = (self.open(kind, shape, false), self.tokens.len());
        self.tokens.push((bytes, id));
        let first = (index == 0).then(|| self.lead(0));
        let indent = self.lead(index).rsplit_once('\n').map(|(_, it)| it).or(first);
        let indent = indent.map(|it| &it[..it.len() - it.trim_start().len()]);
        self.indents.push(indent.unwrap_or_else(|| self.indents[index - 1]));
        self.close();
    }

    pub fn text(&self, token: usize) -> &'a str {
        &self.source[self.tokens[token].0.clone()]
    }

    /// What stands before a token, or after the last one.
    pub fn lead(&self, token: usize) -> &'a str {
        let start = token.checked_sub(1).map_or(0, |before| self.tokens[before].0.end);
        &self.source[start..self.tokens.get(token).map_or(self.source.len(), |it| it.0.start)]
    }

    pub fn indent(&self, token: usize) -> &'a str {
        self.indents.get(token).copied().unwrap_or_default()
    }

    pub fn leaf(&self, token: usize) -> NodeId {
        self.tokens[token].1
    }

    /// A node, and then its ancestors.
    pub fn upwards(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(id), |&id| (id != ROOT).then(|| self[id].parent))
    }

    /// The smallest node that holds a token and a later one.
    pub fn around(&self, first: usize, last: usize) -> NodeId {
        self.upwards(self.leaf(first)).find(|&it| self[it].tokens.end > last).unwrap_or(ROOT)
    }

    pub fn joint(&self, first: usize, last: usize) -> TokenJoint<'_> {
        let node = &self[self.around(first, last)];
        let steps = [first, last].map(|it| self[self.leaf(it)].depth - node.depth);
        TokenJoint { kind: &node.kind, steps }
    }

    pub fn items(&self, list: NodeId) -> impl DoubleEndedIterator<Item = &SyntaxNode> {
        self[list].children.iter().map(|&it| &self[it]).filter(|it| it.shape == NodeShape::Item)
    }

    /// The hashes of a node's words.
    pub fn words(&self, id: NodeId) -> impl Iterator<Item = u64> {
        self.nodes[id..self[id].end]
            .iter()
            .filter(|it| it.shape == NodeShape::Word)
            .map(|it| it.hash)
    }

    pub fn function_around(&self, id: NodeId) -> Option<NodeId> {
        self.upwards(id).find(|&it| self[it].is_function())
    }

    pub fn sorted_words(&self, id: NodeId) -> Vec<u64> {
        let mut words: Vec<_> = self.words(id).collect();
        words.sort_unstable();
        words
    }

    /// What tells one statement from another: its code up to its first block, such as an `if` with
    /// its condition. All of its code, where that part says too little.
    pub fn gist(&self, id: NodeId) -> Vec<String> {
        let is_block = |it: &&SyntaxNode| it.shape == NodeShape::List(Separator::Line) && !it.prose;
        let tokens = &self[id].tokens;
        let block = self.nodes[id..self[id].end].iter().find(is_block).map(|it| it.tokens.start);
        let code = |end| (tokens.start..end).filter(|&it| !self[self.leaf(it)].prose);
        let end = block.filter(|&it| code(it).count() > 4);
        let text =
            |it| if end.is_some() { self.text(it).to_lowercase() } else { self.text(it).into() };
        code(end.unwrap_or(tokens.end)).map(text).collect()
    }
}

/// How many words two sorted lists have in common.
pub fn count_shared(words: &[u64], others: &[u64]) -> usize {
    let mut rest = others.iter().peekable();
    let is_shared = |&word: &&u64| {
        while rest.next_if(|it| *it < word).is_some() {}
        rest.next_if_eq(&word).is_some()
    };
    words.iter().filter(is_shared).count()
}
