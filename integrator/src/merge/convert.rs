//! Between a work tree's bytes and the form in which git merges them.

use std::io::Read;

use bstr::{BString, ByteSlice};
use bytes::Bytes;
use gix::attrs::State;
use gix::filter::plumbing::driver::apply::Delay;
use gix::filter::plumbing::pipeline::convert::to_worktree::{self, UnknownEncoding};
use gix::filter::plumbing::{Pipeline, pipeline::Options};
use gix::objs::find::Never;
use gix::worktree::Stack;
use iop_overlay::path::{as_path, printable};
use iop_overlay::{ContentRef, Context, Hash, Result};

use super::line_ends;

/// A larger file is never read. It merges as a binary does: whole, or not at all.
pub const SIZE_LIMIT: u64 = 32 << 20;

/// What gix sees of a file that is not read. It is binary, and equal only for equal content.
pub fn stand_in(hash: Hash) -> Bytes {
    [&[0][..], &hash.0].concat().into()
}

/// The attributes that decide how a path is converted.
#[derive(PartialEq)]
pub struct Rules(Vec<State>);

impl Rules {
    const NAMES: [&str; 6] = ["filter", "working-tree-encoding", "text", "crlf", "eol", "ident"];

    fn value(&self, index: usize) -> Option<BString> {
        self.0[index].as_ref().as_bstr().map(Into::into)
    }

    fn is_lfs(&self) -> bool {
        self.value(0).is_some_and(|filter| filter == "lfs")
    }
}

pub struct Converter {
    pipeline: Pipeline,
    attributes: Stack,
    filters: Vec<BString>,
    /// Whether a merge driver may want to read a binary file.
    pub has_drivers: bool,
}

impl Converter {
    pub fn new(options: Options, ids: gix::hash::Kind, attributes: Stack) -> Self {
        let filters = options.drivers.iter().map(|driver| driver.name.clone()).collect();
        Self {
            pipeline: Pipeline::new(Default::default(), ids, options),
            attributes,
            filters,
            has_drivers: false,
        }
    }

    pub fn rules(&mut self, path: &[u8]) -> Result<Rules> {
        let mut found = self.attributes.selected_attribute_matches(Rules::NAMES);
        self.attributes.at_entry(path.as_bstr(), None, &Never)?.matching_attributes(&mut found);
        Ok(Rules(found.iter_selected().map(|it| it.assignment.state.to_owned()).collect()))
    }

    fn is_filtered(&self, rules: &Rules) -> bool {
        rules.value(0).is_some_and(|filter| self.filters.contains(&filter))
    }

    /// Whether conversion does more than change line ends and `$Id$`.
    fn is_recoded(&self, rules: &Rules) -> bool {
        self.is_filtered(rules) || rules.value(1).is_some()
    }

    fn is_unread(&self, rules: &Rules, content: &ContentRef) -> Result<bool> {
        let is_wanted = self.has_drivers || self.is_recoded(rules);
        Ok(content.len() > SIZE_LIMIT || !is_wanted && content.is_binary()?)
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
            && self.smudge(path, b"\n")? == "\n"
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
                if self.smudge(path, &cleaned)? != *input {
                    return Ok(None);
                }
            }
        }
        let smudged = self.smudge(path, &merged)?;

        if self.is_recoded(&rules) || merged.contains(&0) || self.clean(path, b"\r\n")? != "\n" {
            return Ok(Some(smudged));
        }
        Ok(Some(line_ends::restore(&smudged, inputs).into()))
    }

    fn clean(&mut self, path: &[u8], content: &[u8]) -> Result<Bytes> {
        let entry = self.attributes.at_entry(path.as_bstr(), None, &Never)?;
        let attributes = &mut |_: &_, found: &mut _| _ = entry.matching_attributes(found);
        let cleaned =
            self.pipeline.convert_to_git(content, as_path(path), attributes, &mut |_| Ok(None));
        read(path, cleaned)
    }

    fn smudge(&mut self, path: &[u8], content: &[u8]) -> Result<Bytes> {
        let entry = self.attributes.at_entry(path.as_bstr(), None, &Never)?;
        let attributes = &mut |_: &_, found: &mut _| _ = entry.matching_attributes(found);
        let options = to_worktree::Options {
            can_delay: Delay::Forbid,
            unknown_encoding: UnknownEncoding::Fail,
        };
        read(path, self.pipeline.convert_to_worktree(content, path.into(), attributes, options))
    }
}

fn read(path: &[u8], converted: gix::Result<impl Read>) -> Result<Bytes> {
    let mut bytes = Vec::new();
    let read = || -> Result<_> { Ok(converted?.read_to_end(&mut bytes)?) };
    read()
        .context(|| format!("cannot convert {} as its attributes ask", printable(path)))
        .map_err(|error| error.hint("check its filter and encoding with `git check-attr -a`"))?;
    Ok(bytes.into())
}
