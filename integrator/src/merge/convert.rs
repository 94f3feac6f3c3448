//! Between a work tree's bytes and the form in which git merges them.

use bstr::{BString, ByteSlice};
use bytes::Bytes;
use gix::attrs::State;
use iop_overlay::git::PathFilters;
use iop_overlay::{ContentRef, Hash, Result};

use super::line_ends;

/// A larger file is never read. It merges as a binary does: whole, or not at all.
pub const SIZE_LIMIT: u64 = 32 << 20;

/// A smaller binary is read, to find where it was renamed to.
const BINARY_LIMIT: u64 = 1 << 20;

/// What gix sees of a file that is not read. It is binary, and equal only for equal content.
pub fn stand_in(hash: Hash) -> Bytes {
    [&[0][..], &hash.0].concat().into()
}

/// The attributes that decide how a path is converted.
#[derive(PartialEq)]
pub struct ConversionRules(Vec<State>);

impl ConversionRules {
    const NAMES: [&str; 6] = ["filter", "working-tree-encoding", "text", "crlf", "eol", "ident"];

    fn value(&self, index: usize) -> Option<BString> {
        self.0[index].as_ref().as_bstr().map(Into::into)
    }

    fn is_lfs(&self) -> bool {
        self.value(0).is_some_and(|filter| filter == "lfs")
    }
}

pub struct ContentConverter {
    pub filters: PathFilters,
    /// Whether a merge driver may want to read a binary file.
    pub has_drivers: bool,
}

impl ContentConverter {
    pub fn rules(&mut self, path: &[u8]) -> Result<ConversionRules> {
        self.filters.states(path, ConversionRules::NAMES).map(ConversionRules)
    }

    /// Whether a filter command runs for such a path.
    pub fn is_filtered(&self, rules: &ConversionRules) -> bool {
        !rules.is_lfs() && rules.value(0).is_some_and(|filter| self.filters.has_driver(&filter))
    }

    /// Whether conversion does more than change line ends and `$Id$`.
    fn is_recoded(&self, rules: &ConversionRules) -> bool {
        self.is_filtered(rules) || rules.value(1).is_some()
    }

    fn is_unread(&self, rules: &ConversionRules, content: &ContentRef) -> Result<bool> {
        let is_wanted = self.has_drivers || self.is_recoded(rules);
        Ok(content.len() > SIZE_LIMIT
            || content.len() > BINARY_LIMIT && !is_wanted && content.is_binary()?)
    }

    /// What git would store for `content`. `base` gives what the path held before.
    pub fn git_form(
        &mut self,
        path: &[u8],
        hash: Hash,
        content: &ContentRef,
        base: impl FnOnce() -> Result<Option<ContentRef>>,
    ) -> Result<Bytes> {
        let rules = self.rules(path)?;
        // Two changed LFS pointers always conflict, and making one would write in the repository.
        if rules.is_lfs() || self.is_unread(&rules, content)? {
            return Ok(stand_in(hash));
        }
        let content = content.bytes()?;
        let base = || base()?.map(|it| it.slice(0, SIZE_LIMIT).bytes()).transpose();
        if !self.is_recoded(&rules)
            && content.contains_str("\r\n")
            && self.filters.smudge(path, b"\n")? == "\n"
            && base()?.is_none_or(|base| base.contains_str("\r\n"))
        {
            // No checkout made these line ends: they are stored so, against the rule.
            return Ok(content);
        }
        self.clean(path, &content)
    }

    /// The work tree's bytes for merged content, given those of the base, ours and theirs. `None`
    /// if a filter stands in the way: it would lose something, or be handed conflict markers.
    pub fn work_tree_form(
        &mut self,
        path: &[u8],
        merged: Bytes,
        inputs: &[ContentRef; 3],
        conflicted: bool,
    ) -> Result<Option<Bytes>> {
        let rules = self.rules(path)?;
        if rules.is_lfs() || (conflicted && self.is_filtered(&rules)) {
            return Ok(None);
        }
        for input in inputs {
            if self.is_unread(&rules, input)? {
                return Ok(None);
            }
        }
        let inputs = &[inputs[0].bytes()?, inputs[1].bytes()?, inputs[2].bytes()?];
        if self.is_filtered(&rules) {
            for input in &inputs[1..] {
                let cleaned = self.clean(path, input)?;
                if self.filters.smudge(path, &cleaned)? != *input {
                    return Ok(None);
                }
            }
        }
        let smudged = self.filters.smudge(path, &merged)?;

        if self.is_recoded(&rules) || merged.contains(&0) || self.clean(path, b"\r\n")? != "\n" {
            return Ok(Some(smudged));
        }
        Ok(Some(line_ends::restore(&smudged, inputs).into()))
    }

    fn clean(&mut self, path: &[u8], content: &[u8]) -> Result<Bytes> {
        self.filters.clean(path, content, None)
    }
}
