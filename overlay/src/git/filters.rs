//! Git's attributes of paths, and the conversions that they ask for.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::path::Path;

use bstr::{BString, ByteSlice};
use bytes::Bytes;
use gix::ObjectId;
use gix::attrs::{Search, search::MetadataCollection};
use gix::filter::plumbing::Pipeline;
use gix::filter::plumbing::driver::apply::Delay;
use gix::filter::plumbing::pipeline::CrlfRoundTripCheck;
use gix::filter::plumbing::pipeline::convert::{ToGitOutcome, to_worktree};
use gix::glob::pattern::Case;
use gix::glob::search::pattern::List;
use gix::objs::{Find, find::Never};
use gix::worktree::Stack;
use gix::worktree::stack::{State, state::Attributes, state::attributes::Source};

use crate::path::{self, as_bytes, as_path, printable};
use crate::{Context, Result};

pub const ATTRIBUTES: &[u8] = b".gitattributes";

/// The attribute files that apply to some paths, by path. `read` gives a file's text if it exists.
pub fn attribute_files<'a>(
    paths: impl Iterator<Item = &'a [u8]>,
    mut read: impl FnMut(&[u8]) -> Result<Option<Bytes>>,
) -> Result<Vec<(BString, Bytes)>> {
    let dirs: BTreeSet<&[u8]> = paths.flat_map(path::ancestors).chain([&b""[..]]).collect();
    let files = dirs.into_iter().map(|dir| path::join(dir, ATTRIBUTES));
    files.filter_map(|path| read(&path).map(|it| Some((path, it?))).transpose()).collect()
}

pub struct PathFilters {
    git: gix::Repository,
    pipeline: Pipeline,
    attributes: Stack,
    drivers: Vec<BString>,
}

impl PathFilters {
    /// `git` comes from `Repository::configured`. Filter commands run in `dir`, and find
    /// their repository from there.
    pub fn new(git: &gix::Repository, files: &[(BString, Bytes)], dir: &Path) -> Result<Self> {
        // The tree's files are in memory, where gix's stack cannot read them. So they join the
        // global ones, where a later file outranks an earlier one.
        let mut names = MetadataCollection::default();
        let mut search =
            Search::new_globals(git.attribute_global_paths()?, &mut vec![], &mut names)?;
        let mut files = files.to_vec();
        files.sort_by_key(|(path, _)| path.len());
        for (path, text) in files {
            let (base, macros) = (Some("".as_ref()), path == ATTRIBUTES);
            let list = List::from_bytes(
                &text,
                as_path(&path).into(),
                base,
                gix::attrs::search::Attributes,
            )?;
            search.add_pattern_list(list, &mut names, macros);
        }
        let info = Some(git.common_dir().join("info/attributes"));
        let state = State::AttributesStack(Attributes::new(search, info, Source::IdMapping, names));
        let attributes = Stack::new(dir, state, case(git), vec![], vec![]);

        let mut options = gix::filter::Pipeline::options(git)?;
        options.crlf_roundtrip_check = CrlfRoundTripCheck::Skip;
        for driver in &mut options.drivers {
            for command in [&mut driver.clean, &mut driver.smudge, &mut driver.process] {
                let given = command.take().filter(|command| !command.is_empty());
                *command = given.map(|command| command_in(dir, &command));
            }
        }
        let drivers = options.drivers.iter().map(|driver| driver.name.clone()).collect();
        let pipeline = Pipeline::new(Default::default(), git.object_hash(), options);
        Ok(Self { git: git.clone(), pipeline, attributes, drivers })
    }

    pub fn stack(&self) -> Stack {
        self.attributes.clone()
    }

    /// Whether the configuration defines a filter of this name.
    pub fn has_driver(&self, name: &[u8]) -> bool {
        self.drivers.iter().any(|driver| driver == name)
    }

    /// The state of each named attribute, in the order given.
    pub fn states<'a>(
        &mut self,
        path: &[u8],
        names: impl IntoIterator<Item = &'a str>,
    ) -> Result<Vec<gix::attrs::State>> {
        let mut found = self.attributes.selected_attribute_matches(names);
        self.attributes.at_entry(path.as_bstr(), None, &Never)?.matching_attributes(&mut found);
        Ok(found.iter_selected().map(|it| it.assignment.state.to_owned()).collect())
    }

    /// What git stores for a work tree's bytes. `staged` is what the index has there: `text=auto`
    /// keeps line ends that are stored already.
    pub fn clean(
        &mut self,
        path: &[u8],
        content: &[u8],
        staged: Option<ObjectId>,
    ) -> Result<Bytes> {
        let mut cleaned = Vec::new();
        Ok(match self.clean_into(path, content, staged, &mut cleaned)? {
            true => cleaned.into(),
            false => Bytes::copy_from_slice(content),
        })
    }

    /// As [`Self::clean`]. Returns false, with nothing written, if the path needs no conversion.
    pub fn clean_into(
        &mut self,
        path: &[u8],
        content: impl Read,
        staged: Option<ObjectId>,
        out: &mut dyn Write,
    ) -> Result<bool> {
        let convert = || -> Result<bool> {
            let entry = self.attributes.at_entry(path.as_bstr(), None, &Never)?;
            let objects = &self.git.objects;
            let outcome = self.pipeline.convert_to_git(
                content,
                as_path(path),
                &mut |_, found| _ = entry.matching_attributes(found),
                &mut |buffer| match staged {
                    Some(id) => Ok(objects.try_find(&id, buffer)?.map(drop)),
                    None => Ok(None),
                },
            )?;
            match outcome {
                ToGitOutcome::Unchanged(_) => Ok(false),
                mut outcome => Ok(io::copy(&mut outcome, out).map(|_| true)?),
            }
        };
        explain(path, { convert }())
    }

    /// The work tree's bytes for what git stores.
    pub fn smudge(&mut self, path: &[u8], content: &[u8]) -> Result<Bytes> {
        let mut convert = || -> Result<Bytes> {
            let entry = self.attributes.at_entry(path.as_bstr(), None, &Never)?;
            let attributes = &mut |_: &_, found: &mut _| _ = entry.matching_attributes(found);
            let options = to_worktree::Options {
                can_delay: Delay::Forbid,
                unknown_encoding: to_worktree::UnknownEncoding::Fail,
            };
            let mut bytes = Vec::new();
            self.pipeline
                .convert_to_worktree(content, path.into(), attributes, options)?
                .read_to_end(&mut bytes)?;
            Ok(bytes.into())
        };
        explain(path, convert())
    }
}

fn explain<T>(path: &[u8], converted: Result<T>) -> Result<T> {
    converted
        .context(|| format!("cannot convert {} as its attributes ask", printable(path)))
        .map_err(|error| error.hint("check its filter and encoding with `git check-attr -a`"))
}

/// How a repository's patterns match, by `core.ignoreCase`.
pub(super) fn case(git: &gix::Repository) -> Case {
    let folds = git.config_snapshot().boolean("core.ignoreCase").unwrap_or(false);
    if folds { Case::Fold } else { Case::Sensitive }
}

/// A shell command that runs one of git's drivers in `dir`, and finds the repository from there.
pub fn command_in(dir: &Path, command: &[u8]) -> BString {
    // The empty string keeps a `%` in the path from being read as a placeholder.
    let dir = gix::quote::single(as_bytes(dir)).replace("%", "%''");
    let start = b"unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR; cd -- ";
    [start, &dir[..], b" || exit 129; ", command].concat().into()
}
