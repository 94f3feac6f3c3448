//! From a work tree's bytes to those that git stores, with nothing written to the repository.

use std::path::Path;

use bstr::{BString, ByteSlice};
use bytes::Bytes;
use gix::ObjectId;
use gix::attrs::State;
use gix::objs::encode::loose_header;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::filters::{ATTRIBUTES, PathFilters};
use super::repository::Repository;
use crate::store::LARGE;
use crate::{ContentRef, Context, Kind, Result, path};

const POINTER: &str = "version https://git-lfs.github.com/spec/v1\n";

pub struct Cleaner {
    filters: PathFilters,
    ids: gix::hash::Kind,
}

pub struct Cleaned {
    pub content: Bytes,
    /// Whether the path's attributes ask for any conversion.
    pub converted: bool,
    /// For an LFS pointer, where in the git directory the file itself belongs.
    pub large: Option<String>,
}

/// What git stores for a file of any size.
pub struct StoredBlob {
    pub id: ObjectId,
    pub content: ContentRef,
    /// For an LFS pointer, where in the git directory the file itself belongs.
    pub large: Option<String>,
    _converted: Option<NamedTempFile>,
}

impl Cleaner {
    /// `files` are the work tree's attribute files, by path.
    pub fn new(repository: &Repository, files: &[(BString, Bytes)]) -> Result<Self> {
        Self::running_in(&repository.work_tree, repository, files)
    }

    /// As [`Self::new`], with filter commands run in `dir`.
    pub fn running_in(
        dir: &Path,
        repository: &Repository,
        files: &[(BString, Bytes)],
    ) -> Result<Self> {
        let git = repository.configured()?;
        Ok(Self { filters: PathFilters::new(&git, files, dir)?, ids: git.object_hash() })
    }

    /// Git LFS's own filter would put the content in the real repository.
    fn is_lfs(&mut self, path: &[u8]) -> Result<bool> {
        Ok(self.filters.has_driver(b"lfs")
            && self.filters.states(path, ["filter"])?[0].as_ref().as_bstr() == Some("lfs".into()))
    }

    /// `staged` is what the index has there: `text=auto` keeps line ends that are stored already.
    pub fn clean(
        &mut self,
        path: &[u8],
        content: Bytes,
        staged: Option<ObjectId>,
    ) -> Result<Cleaned> {
        if self.is_lfs(path)? {
            let is_pointer = content.len() < 1024 && content.starts_with(POINTER.as_bytes());
            return match content.is_empty() || is_pointer {
                true => Ok(Cleaned { content, converted: true, large: None }),
                false => pointer(&content.into()),
            };
        }
        let mut cleaned = Vec::new();
        let converted = self.filters.clean_into(path, &content[..], staged, &mut cleaned)?;
        let content = if converted { cleaned.into() } else { content };
        Ok(Cleaned { content, converted, large: None })
    }

    /// As [`Self::clean`], for a file or a symlink of any size. `scratch` is a directory.
    pub fn store(
        &mut self,
        (path, kind): (&[u8], Kind),
        mut content: ContentRef,
        staged: Option<ObjectId>,
        scratch: &Path,
    ) -> Result<StoredBlob> {
        let (mut large, mut converted) = (None, None);
        if kind == Kind::Symlink {
        } else if content.len() < LARGE || self.is_lfs(path)? {
            let cleaned = match content.len() < LARGE {
                true => self.clean(path, content.bytes()?, staged)?,
                false => pointer(&content)?,
            };
            (content, large) = (cleaned.content.into(), cleaned.large);
        } else if self.may_convert(path, &content)? {
            let mut file = NamedTempFile::new_in(scratch).at("write in", scratch)?;
            if self.filters.clean_into(path, content.reader(), staged, &mut file)? {
                content = ContentRef::of_path(converted.insert(file).path())?;
            }
        }
        let mut hasher = gix::hash::hasher(self.ids);
        hasher.update(&loose_header(gix::objs::Kind::Blob, content.len()));
        content.for_each_chunk(|chunk| {
            hasher.update(chunk);
            Ok(())
        })?;
        Ok(StoredBlob { id: hasher.try_finalize()?, content, large, _converted: converted })
    }

    /// gix reads a file whole to see if its line ends need converting, which few large ones do.
    fn may_convert(&mut self, path: &[u8], content: &ContentRef) -> Result<bool> {
        let names = ["filter", "ident", "working-tree-encoding", "text", "crlf", "eol"];
        let states = self.filters.states(path, names)?;
        let is_set = |state: &State| !matches!(state, State::Unset | State::Unspecified);
        if states[..3].iter().any(is_set) {
            return Ok(true);
        }
        let guesses =
            states[3].as_ref().as_bstr() == Some("auto".into()) || !states[3..].iter().any(is_set);
        if guesses && content.is_binary()? {
            return Ok(false);
        }
        let mut has_return = false;
        content.for_each_chunk(|chunk| {
            has_return |= chunk.find_byte(b'\r').is_some();
            Ok(())
        })?;
        Ok(has_return)
    }
}

fn pointer(content: &ContentRef) -> Result<Cleaned> {
    let mut hasher = Sha256::new();
    content.for_each_chunk(|chunk| {
        hasher.update(chunk);
        Ok(())
    })?;
    let (id, size) = (hex::encode(hasher.finalize()), content.len());
    Ok(Cleaned {
        content: format!("{POINTER}oid sha256:{id}\nsize {size}\n").into(),
        converted: true,
        large: Some(format!("lfs/objects/{}/{}/{id}", &id[..2], &id[2..4])),
    })
}

pub fn is_attributes(path: &[u8]) -> bool {
    path::split(path).1 == ATTRIBUTES
}
