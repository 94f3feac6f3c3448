//! Files as one repository stores them: from its commits, from a landing, or merged.

use std::collections::hash_map::{Entry, HashMap};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bstr::{BString, ByteSlice};
use bytes::Bytes;
use gix::ObjectId;
use iop_overlay::git::{self, Cleaner, Repository, StoredBlob};
use iop_overlay::store::LARGE;
use iop_overlay::{ContentRef, Context, Kind, Result, durable, path};
use tempfile::NamedTempFile;

use crate::merge::merge_cleanly;

const DIRECTORY: u32 = 0o040000;
const SUBMODULE: u32 = 0o160000;
/// A merge holds three versions in memory.
const MERGE_LIMIT: u64 = 32 << 20;

#[derive(Clone)]
pub struct GitFile {
    pub mode: u32,
    pub id: ObjectId,
    /// `None` if the repository has it.
    content: Option<ContentRef>,
    /// What an LFS pointer stands for, and where in the git directory that belongs.
    large: Option<(String, ContentRef)>,
    /// Keeps the temporary file that `content` may be in.
    _blob: Option<Rc<StoredBlob>>,
}

impl PartialEq for GitFile {
    fn eq(&self, other: &Self) -> bool {
        (self.mode, self.id) == (other.mode, other.id)
    }
}

/// What a path holds, if anything.
pub type PathContent = Option<GitFile>;

pub struct GitFiles {
    pub git: gix::Repository,
    pub head: Option<ObjectId>,
    work_tree: PathBuf,
    cleaner: Cleaner,
    trusts_modes: bool,
    /// The top directory of each commit that was asked about, and the others by their own ids.
    listings: HashMap<ObjectId, HashMap<BString, (u32, ObjectId)>>,
}

impl GitFiles {
    /// Converts `paths` by the attributes that the work tree has now.
    pub fn open<'a>(work_tree: &Path, paths: impl Iterator<Item = &'a [u8]>) -> Result<Self> {
        let read = |path: &[u8]| Ok(fs::read(path::under(work_tree, path)).ok().map(Into::into));
        let attributes = git::attribute_files(paths, read)?;
        let repository = Repository::open(work_tree)?;
        let git = repository.configured()?;
        Ok(Self {
            head: repository.head()?.commit.map(|id| id.parse()).transpose()?,
            work_tree: work_tree.into(),
            cleaner: Cleaner::new(&repository, &attributes)?,
            trusts_modes: git.config_snapshot().boolean("core.fileMode").unwrap_or(true),
            listings: HashMap::new(),
            git,
        })
    }

    /// Whether git has since deleted a commit.
    pub fn is_pruned(&self, commit: Option<ObjectId>) -> Result<bool> {
        commit.map_or(Ok(false), |id| Ok(!self.git.has_object(id)?))
    }

    pub fn in_commit(&mut self, commit: Option<ObjectId>, path: &[u8]) -> Result<PathContent> {
        let mut found = commit.map(|id| (DIRECTORY, id));
        for name in path::names(path) {
            let Some((DIRECTORY, id)) = found else { return Ok(None) };
            let listing = match self.listings.entry(id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(unknown) => {
                    let tree = self.git.find_object(id)?.peel_to_tree()?;
                    let entries = tree.decode()?.entries.into_iter();
                    let listed = entries
                        .map(|it| (it.filename.into(), (it.mode.kind() as u32, it.oid.into())));
                    unknown.insert(listed.collect())
                }
            };
            found = listing.get(name.as_bstr()).copied();
        }
        let file = found.filter(|(mode, _)| !matches!(*mode, DIRECTORY | SUBMODULE));
        Ok(file.map(|(mode, id)| GitFile { mode, id, content: None, large: None, _blob: None }))
    }

    /// What `git add` would make of a work tree's bytes.
    pub fn add(&mut self, path: &[u8], kind: Kind, content: ContentRef) -> Result<GitFile> {
        let stored = self.in_commit(self.head, path)?;
        let stored = stored.filter(|it| it.mode != Kind::Symlink.git_mode());
        let mode = match self.trusts_modes || kind == Kind::Symlink {
            true => kind.git_mode(),
            false => stored.as_ref().map_or(Kind::File.git_mode(), |it| it.mode),
        };
        let (staged, scratch) = (stored.map(|it| it.id), std::env::temp_dir());
        let blob = self.cleaner.store((path, kind), content.clone(), staged, &scratch)?;
        let (id, large) = (blob.id, blob.large.clone().map(|at| (at, content)));
        Ok(GitFile {
            mode,
            id,
            content: Some(blob.content.clone()),
            large,
            _blob: Some(blob.into()),
        })
    }

    pub fn on_disk(&mut self, path: &[u8]) -> Result<PathContent> {
        let real = path::under(&self.work_tree, path);
        let Some(kind) = real.symlink_metadata().ok().and_then(|it| Kind::of(it.mode())) else {
            return Ok(None);
        };
        self.add(path, kind, ContentRef::of_path(&real).at("read", &real)?).map(Some)
    }

    /// `held`, with the change from `from` to `to` made in it too. `None` if the two conflict.
    pub fn carry(
        &self,
        held: &PathContent,
        from: &PathContent,
        to: &PathContent,
    ) -> Result<Option<PathContent>> {
        if let Some(whole) = pick(held, from, to) {
            return Ok(Some(whole.clone()));
        }
        let (Some(held), Some(from), Some(to)) = (held, from, to) else { return Ok(None) };
        let Some(&mode) = pick(&held.mode, &from.mode, &to.mode) else { return Ok(None) };
        if let Some(id) = pick(&held.id, &from.id, &to.id) {
            return Ok(Some(Some(GitFile {
                mode,
                ..if *id == to.id { to } else { held }.clone()
            })));
        }
        let [Some(from), Some(held), Some(to)] =
            [self.text(from)?, self.text(held)?, self.text(to)?]
        else {
            return Ok(None);
        };
        let Some(merged) = merge_cleanly([&from, &held, &to]) else { return Ok(None) };
        let id = gix::objs::compute_hash(self.git.object_hash(), gix::objs::Kind::Blob, &merged)?;
        Ok(Some(Some(GitFile { mode, id, content: Some(merged.into()), large: None, _blob: None })))
    }

    /// A file of this repository with its content, for another that lacks it. `None` if it is too
    /// large, or only points at its content.
    pub fn export(&self, held: PathContent) -> Result<Option<PathContent>> {
        let Some(file) = held else { return Ok(Some(None)) };
        let text = self.text(&file)?.filter(|it| !it.starts_with(b"version https://git-lfs"));
        Ok(text.map(|text| Some(GitFile { content: Some(text.into()), ..file })))
    }

    /// Stores what is large in a file. Returns the content that is left for `git fast-import`,
    /// which holds a blob in memory.
    pub fn store_large(&self, file: &GitFile) -> Result<Option<Bytes>> {
        if let Some((at, content)) = &file.large {
            let path = self.git.common_dir().join(at);
            let dir = path.parent().unwrap_or(&path);
            if !path.exists() {
                fs::create_dir_all(dir).at("write", &path)?;
                durable::persist(copy_into(dir, content)?, &path)?;
            }
        }
        match &file.content {
            Some(content) if content.len() < LARGE => content.bytes().map(Some),
            Some(content) if !self.git.has_object(file.id)? => {
                let copy = copy_into(self.git.common_dir(), content)?;
                let streams = format!("core.bigFileThreshold={}", LARGE - 1);
                let arguments: [&dyn AsRef<OsStr>; 6] =
                    [&"-c", &streams, &"hash-object", &"-w", &"--no-filters", &copy.path()];
                git::run(&self.work_tree, &arguments, b"").map(|_| None)
            }
            _ => Ok(None),
        }
    }

    /// A file's content, unless it is too large to merge.
    fn text(&self, file: &GitFile) -> Result<Option<Bytes>> {
        match &file.content {
            Some(content) => (content.len() <= MERGE_LIMIT).then(|| content.bytes()).transpose(),
            None if self.git.find_header(file.id)?.size() > MERGE_LIMIT => Ok(None),
            None => Ok(Some(self.git.find_blob(file.id)?.take_data().into())),
        }
    }
}

fn copy_into(dir: &Path, content: &ContentRef) -> Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(dir).at("write in", dir)?;
    content.copy_to(&mut file).at("write in", dir).map(|_| file)
}

/// The three-way merge of values that have no parts.
fn pick<'a, T: PartialEq>(held: &'a T, from: &T, to: &'a T) -> Option<&'a T> {
    if held == from { Some(to) } else { (held == to || from == to).then_some(held) }
}
