//! From a work tree's bytes to those that git stores, with nothing written to the repository.

use std::io::Read;

use bstr::{BString, ByteSlice};
use bytes::Bytes;
use gix::ObjectId;
use gix::attrs::{Search, search::MetadataCollection};
use gix::filter::plumbing::Pipeline;
use gix::filter::plumbing::pipeline::{CrlfRoundTripCheck, convert::ToGitOutcome};
use gix::glob::pattern::Case;
use gix::objs::{Find, find::Never};
use gix::worktree::Stack;
use gix::worktree::stack::{State, state::Attributes, state::attributes::Source};
use sha2::{Digest, Sha256};

use super::Repository;
use crate::path::{self, as_path, printable};
use crate::{Context, Result};

pub const ATTRIBUTES: &[u8] = b".gitattributes";
const POINTER: &str = "version https://git-lfs.github.com/spec/v1\n";

pub struct Cleaner {
    git: gix::Repository,
    pipeline: Pipeline,
    attributes: Stack,
    /// Git LFS is set up. Its own filter would put the content in the real repository.
    lfs: bool,
}

pub struct Cleaned {
    pub content: Bytes,
    /// Whether the path's attributes ask for any conversion.
    pub converted: bool,
    /// For an LFS pointer, where in the git directory the file itself belongs.
    pub large: Option<String>,
}

impl Cleaner {
    /// `files` are the work tree's attribute files, by path.
    pub fn new(repository: &Repository, files: &[(BString, Bytes)]) -> Result<Self> {
        let (git, mut names) = (repository.local(), MetadataCollection::default());
        let mut search =
            Search::new_globals(git.attribute_global_paths()?, &mut vec![], &mut names)?;
        // A later file outranks an earlier one.
        let mut files = files.to_vec();
        files.sort_by_key(|(path, _)| path.len());
        for (path, text) in files {
            let (base, macros) = (Some("".as_ref()), path == ATTRIBUTES);
            search.add_patterns_buffer(&text, as_path(&path).into(), base, &mut names, macros)?;
        }
        let info = Some(git.common_dir().join("info/attributes"));
        let state = State::AttributesStack(Attributes::new(search, info, Source::IdMapping, names));
        let attributes = Stack::new(&repository.work_tree, state, Case::Sensitive, vec![], vec![]);

        let mut options = gix::filter::Pipeline::options(&git)?;
        options.crlf_roundtrip_check = CrlfRoundTripCheck::Skip;
        let lfs = options.drivers.iter().any(|driver| driver.name == "lfs");
        let context = gix::command::Context {
            git_dir: Some(git.git_dir().into()),
            worktree_dir: Some(repository.work_tree.clone()),
            ..Default::default()
        };
        Ok(Self {
            pipeline: Pipeline::new(context, git.object_hash(), options),
            git,
            attributes,
            lfs,
        })
    }

    /// `staged` is what the index has there: `text=auto` keeps line ends that are stored already.
    pub fn clean(
        &mut self,
        path: &[u8],
        content: Bytes,
        staged: Option<ObjectId>,
    ) -> Result<Cleaned> {
        self.convert(path, content, staged)
            .context(|| format!("cannot convert {} as its attributes ask", printable(path)))
            .map_err(|error| error.hint("see whether `git add` takes it, or `hide` it"))
    }

    fn convert(
        &mut self,
        path: &[u8],
        content: Bytes,
        staged: Option<ObjectId>,
    ) -> Result<Cleaned> {
        let mut filter = self.attributes.selected_attribute_matches(["filter"]);
        let entry = self.attributes.at_entry(path.as_bstr(), None, &Never)?;
        entry.matching_attributes(&mut filter);
        let is_lfs =
            |it: gix::attrs::search::Match| it.assignment.state.as_bstr() == Some("lfs".into());
        if self.lfs && filter.iter_selected().any(is_lfs) {
            return Ok(pointer(content));
        }
        let objects = &self.git.objects;
        let outcome = self.pipeline.convert_to_git(
            &content[..],
            as_path(path),
            &mut |_, found| _ = entry.matching_attributes(found),
            &mut |buffer| match staged {
                Some(id) => Ok(objects.try_find(&id, buffer)?.map(drop)),
                None => Ok(None),
            },
        )?;
        if matches!(outcome, ToGitOutcome::Unchanged(_)) {
            return Ok(Cleaned { content: content.clone(), converted: false, large: None });
        }
        let mut cleaned = Vec::new();
        { outcome }.read_to_end(&mut cleaned)?;
        Ok(Cleaned { content: cleaned.into(), converted: true, large: None })
    }
}

fn pointer(content: Bytes) -> Cleaned {
    if content.is_empty() || (content.len() < 1024 && content.starts_with(POINTER.as_bytes())) {
        return Cleaned { content, converted: true, large: None };
    }
    let (id, size) = (hex::encode(Sha256::digest(&content)), content.len());
    Cleaned {
        content: format!("{POINTER}oid sha256:{id}\nsize {size}\n").into(),
        converted: true,
        large: Some(format!("lfs/objects/{}/{}/{id}", &id[..2], &id[2..4])),
    }
}

pub fn is_attributes(path: &[u8]) -> bool {
    path::split(path).1 == ATTRIBUTES
}
