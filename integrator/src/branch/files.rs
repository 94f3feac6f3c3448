//! Files as one repository stores them: from its commits, from a landing, or merged.

use std::collections::BTreeSet;
use std::collections::hash_map::{Entry, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use bytes::Bytes;
use gix::ObjectId;
use iop_overlay::git::{ATTRIBUTES, Cleaner, Repository};
use iop_overlay::{Context, Kind, Result, durable, path};

use crate::merge::merge_cleanly;

const DIRECTORY: u32 = 0o040000;
const SUBMODULE: u32 = 0o160000;

#[derive(Debug, Clone)]
pub struct File {
    pub mode: u32,
    pub id: ObjectId,
    /// `None` if the repository has it.
    pub content: Option<Bytes>,
    /// What an LFS pointer stands for, and where in the git directory that belongs.
    large: Option<(String, Bytes)>,
}

impl PartialEq for File {
    fn eq(&self, other: &Self) -> bool {
        (self.mode, self.id) == (other.mode, other.id)
    }
}

/// What a path holds, if anything.
pub type Held = Option<File>;

pub struct Files {
    pub git: gix::Repository,
    pub head: Option<ObjectId>,
    work_tree: PathBuf,
    cleaner: Cleaner,
    trusts_modes: bool,
    /// The top directory of each commit that was asked about, and the others by their own ids.
    listings: HashMap<ObjectId, HashMap<BString, (u32, ObjectId)>>,
}

impl Files {
    /// Converts `paths` by the attributes that the work tree has now.
    pub fn open<'a>(work_tree: &Path, paths: impl Iterator<Item = &'a [u8]>) -> Result<Self> {
        let dirs = paths.flat_map(|path| path.find_iter("/").chain([0]).map(|end| &path[..end]));
        let read = |dir| {
            let path = path::join(dir, ATTRIBUTES);
            fs::read(path::under(work_tree, &path)).ok().map(|text| (path, text.into()))
        };
        let attributes: Vec<_> = BTreeSet::from_iter(dirs).into_iter().filter_map(read).collect();
        let repository = Repository::open(work_tree)?;
        let git = repository.local();
        Ok(Self {
            head: repository.head()?.commit.map(|id| id.parse()).transpose()?,
            work_tree: work_tree.into(),
            cleaner: Cleaner::new(&repository, &attributes)?,
            trusts_modes: git.config_snapshot().boolean("core.fileMode").unwrap_or(true),
            listings: HashMap::new(),
            git,
        })
    }

    pub fn in_commit(&mut self, commit: Option<ObjectId>, path: &[u8]) -> Result<Held> {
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
        Ok(file.map(|(mode, id)| File { mode, id, content: None, large: None }))
    }

    /// What `git add` would make of a work tree's bytes.
    pub fn add(&mut self, path: &[u8], kind: Kind, bytes: Bytes) -> Result<File> {
        if kind == Kind::Symlink {
            return self.file(kind.git_mode(), bytes);
        }
        let stored = self.in_commit(self.head, path)?;
        let stored = stored.filter(|it| it.mode != Kind::Symlink.git_mode());
        let mode = match self.trusts_modes {
            true => kind.git_mode(),
            false => stored.as_ref().map_or(Kind::File.git_mode(), |it| it.mode),
        };
        let cleaned = self.cleaner.clean(path, bytes.clone(), stored.map(|it| it.id))?;
        Ok(File { large: cleaned.large.map(|at| (at, bytes)), ..self.file(mode, cleaned.content)? })
    }

    pub fn on_disk(&mut self, path: &[u8]) -> Result<Held> {
        let real = path::under(&self.work_tree, path);
        let Some(kind) = real.symlink_metadata().ok().and_then(|it| Kind::of(it.mode())) else {
            return Ok(None);
        };
        let bytes = match kind {
            Kind::Symlink => fs::read_link(&real).map(|it| path::as_bytes(&it).to_vec()),
            _ => fs::read(&real),
        };
        self.add(path, kind, bytes.at("read", &real)?.into()).map(Some)
    }

    /// `held`, with the change from `from` to `to` made in it too. `None` if the two conflict.
    pub fn carry(&self, held: &Held, from: &Held, to: &Held) -> Result<Option<Held>> {
        if let Some(whole) = pick(held, from, to) {
            return Ok(Some(whole.clone()));
        }
        let (Some(held), Some(from), Some(to)) = (held, from, to) else { return Ok(None) };
        let merged = merge_cleanly([&self.read(from)?, &self.read(held)?, &self.read(to)?]);
        let both = pick(&held.mode, &from.mode, &to.mode).zip(merged);
        both.map(|(mode, merged)| self.file(*mode, merged.into()).map(Some)).transpose()
    }

    /// Gives Git LFS the content behind a pointer.
    pub fn store_large(&self, file: &File) -> Result<()> {
        let Some((at, bytes)) = &file.large else { return Ok(()) };
        let path = self.git.common_dir().join(at);
        if path.exists() {
            return Ok(());
        }
        fs::create_dir_all(path.parent().unwrap_or(&path)).at("write", &path)?;
        durable::write(&path, bytes)
    }

    fn file(&self, mode: u32, content: Bytes) -> Result<File> {
        let id = gix::objs::compute_hash(self.git.object_hash(), gix::objs::Kind::Blob, &content)?;
        Ok(File { mode, id, content: Some(content), large: None })
    }

    fn read(&self, file: &File) -> Result<Bytes> {
        match &file.content {
            Some(content) => Ok(content.clone()),
            None => Ok(self.git.find_blob(file.id)?.take_data().into()),
        }
    }
}

/// The three-way merge of values that have no parts.
fn pick<'a, T: PartialEq>(held: &'a T, from: &T, to: &'a T) -> Option<&'a T> {
    if held == from { Some(to) } else { (held == to || from == to).then_some(held) }
}
