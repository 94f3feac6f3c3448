//! The merge's private object store. A file's id stands in for git's: it is the content's hash, so
//! nothing is read until gix asks for it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use bstr::{BStr, BString, ByteSlice};
use bytes::Bytes;
use gix::objs::tree::{Entry, EntryKind, EntryMode};
use gix::objs::{self, Tree, WriteTo};
use gix::{ObjectId, oid};
use iop_overlay::path::join;
use iop_overlay::{Error, Hash, Kind, Operation, Result, Version};

use super::RepositoryMerge;
use super::convert::{ContentConverter, SIZE_LIMIT, stand_in};
use super::overlap::{Overlap, at, covers, under};

/// Ids of this kind are as long as a [`Hash`]. The repository's own kind plays no part.
pub const ID_KIND: gix::hash::Kind = gix::hash::Kind::Sha256;

#[derive(Clone)]
enum MergeObject<'a> {
    Tree(Bytes),
    /// A directory of the base that no operation touches.
    Untouched(BString),
    /// Content that an operation names. Unless it is `wanted`, it can only be the source of a
    /// rename that does not matter.
    File {
        hash: Hash,
        path: &'a BStr,
        wanted: bool,
    },
    /// What a content merge made, in git's form.
    Merged(Bytes),
}

pub struct MergeObjects<'a> {
    merge: &'a RepositoryMerge<'a>,
    pub converter: RefCell<ContentConverter>,
    objects: RefCell<HashMap<ObjectId, MergeObject<'a>>>,
    /// The files that differ in git's form, so that a filter runs once for each.
    converted: RefCell<HashMap<ObjectId, Bytes>>,
    /// The cause of a failure that passed through gix.
    failure: RefCell<Option<Error>>,
}

/// What the base, ours and theirs hold at one name.
type ThreeEntries = [Option<(EntryMode, ObjectId)>; 3];

impl<'a> MergeObjects<'a> {
    pub fn new(merge: &'a RepositoryMerge<'a>, converter: ContentConverter) -> Self {
        let empty = (ID_KIND.empty_tree(), MergeObject::Tree(Bytes::new()));
        Self {
            merge,
            converter: converter.into(),
            objects: HashMap::from([empty]).into(),
            converted: Default::default(),
            failure: None.into(),
        }
    }

    /// The root trees of the base, ours and theirs.
    pub fn trees(&self, overlap: &Overlap<'a>) -> Result<[ObjectId; 3]> {
        self.build(overlap, b"", [&overlap.sides[0], &overlap.sides[1]])
    }

    /// The three trees of `dir`, each with its full listing.
    fn build(
        &self,
        overlap: &Overlap,
        dir: &[u8],
        sides: [&[&'a Operation]; 2],
    ) -> Result<[ObjectId; 3]> {
        let (mut files, mut dirs) = (BTreeMap::<BString, ThreeEntries>::new(), BTreeMap::new());
        for Entry { mode, filename, oid } in self.list(dir)? {
            let group = if mode.is_tree() { &mut dirs } else { &mut files };
            group.insert(filename, [Some((mode, oid)); 3]);
        }
        let skip = dir.len() + usize::from(!dir.is_empty());
        let mut touched = BTreeSet::new();
        for (side, operations) in sides.into_iter().enumerate() {
            for operation in operations {
                let (path, name) = (operation.at.path.as_bstr(), &operation.at.path[skip..]);
                if let Some((name, _)) = name.split_once_str("/") {
                    touched.insert(name);
                    continue;
                }
                let wanted = operation.new.is_some() || overlap.follows(side, path);
                let old = operation.old.map(|it| self.add_file(path, it, wanted)).transpose()?;
                let entries = files.entry(name.into()).or_default();
                if side == 0 || at(sides[0], path).is_none() {
                    *entries = [old; 3];
                }
                entries[side + 1] =
                    operation.new.map(|it| self.add_file(path, it, true)).transpose()?;
            }
        }
        for name in touched {
            let path = join(dir, name);
            let ids = self.build(overlap, &path, sides.map(|side| under(side, &path)))?;
            let entry = |id| (id != ID_KIND.empty_tree()).then_some((EntryKind::Tree.into(), id));
            dirs.insert(name.into(), ids.map(entry));
        }
        let tree = |index: usize| {
            let entry = |(name, entries): (&BString, &ThreeEntries)| {
                entries[index].map(|(mode, oid)| Entry { mode, filename: name.clone(), oid })
            };
            self.add_tree(&sorted(files.iter().chain(&dirs).filter_map(entry).collect()))
        };
        Ok([tree(0)?, tree(1)?, tree(2)?])
    }

    /// A directory of the base, without the subdirectories that hold no source.
    fn list(&self, dir: &[u8]) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for (filename, version) in self.merge.base.list(dir)? {
            if let Some(Version { kind, hash }) = version {
                entries.push(Entry { mode: mode(kind), filename, oid: file_id(hash) });
                continue;
            }
            let path = join(dir, &filename);
            if !covers(self.merge.base, &[], &path)? {
                let oid = derived_id("directory", &path);
                self.objects.borrow_mut().insert(oid, MergeObject::Untouched(path));
                entries.push(Entry { mode: EntryKind::Tree.into(), filename, oid });
            }
        }
        Ok(entries)
    }

    fn add_file(
        &self,
        path: &'a BStr,
        Version { kind, hash }: Version,
        wanted: bool,
    ) -> Result<(EntryMode, ObjectId)> {
        let mut id = file_id(hash);
        if kind == Kind::Symlink {
            return Ok((mode(kind), id));
        }
        // The same bytes are another file to git at a path that converts them in another way.
        loop {
            let new = MergeObject::File { hash, path, wanted };
            let known = self.objects.borrow_mut().entry(id).or_insert(new).clone();
            let MergeObject::File { path: first, wanted: was_wanted, .. } = known else { break };
            if id == ID_KIND.empty_blob() || self.converts_alike(hash, first, path)? {
                let file = MergeObject::File { hash, path: first, wanted: wanted || was_wanted };
                self.objects.borrow_mut().insert(id, file);
                break;
            }
            id = derived_id("variant", id.as_bytes());
        }
        Ok((mode(kind), id))
    }

    fn converts_alike(&self, hash: Hash, a: &[u8], b: &[u8]) -> Result<bool> {
        let rules = |path| self.converter.borrow_mut().rules(path);
        Ok(a == b || rules(a)? == rules(b)? || self.git_form(hash, a)? == self.git_form(hash, b)?)
    }

    fn git_form(&self, hash: Hash, path: &[u8]) -> Result<Bytes> {
        let RepositoryMerge { base, contents, .. } = self.merge;
        let before = || base.version(path)?.map(|it| contents.locate(it.hash)).transpose();
        self.converter.borrow_mut().git_form(path, hash, &contents.locate(hash)?, before)
    }

    pub fn add_tree(&self, tree: &Tree) -> Result<ObjectId> {
        if tree.entries.is_empty() {
            return Ok(ID_KIND.empty_tree());
        }
        let bytes = encode(tree)?;
        let id = derived_id("tree", &bytes);
        self.objects.borrow_mut().insert(id, MergeObject::Tree(bytes));
        Ok(id)
    }

    /// Each content merge gets an id of its own, by which its inputs are found again.
    pub fn add_merged(&self, content: &[u8]) -> ObjectId {
        let mut objects = self.objects.borrow_mut();
        let id = derived_id("merged", &objects.len().to_le_bytes());
        objects.insert(id, MergeObject::Merged(Bytes::copy_from_slice(content)));
        id
    }

    /// The hash of a file's bytes in the work tree. `None` if a content merge made it.
    pub fn hash(&self, id: &oid) -> Option<Hash> {
        match self.objects.borrow().get(id) {
            Some(MergeObject::File { hash, .. }) => Some(*hash),
            Some(_) => None,
            None if id == ID_KIND.empty_blob() => Some(Hash::of(b"")),
            None => id.as_bytes().try_into().ok().map(Hash),
        }
    }

    /// An object in git's form.
    pub fn read(&self, id: &oid) -> Result<(objs::Kind, Bytes)> {
        if let Some(bytes) = self.converted.borrow().get(id) {
            return Ok((objs::Kind::Blob, bytes.clone()));
        }
        let object = self.objects.borrow().get(id).cloned();
        let bytes = match object {
            Some(MergeObject::Tree(bytes)) => return Ok((objs::Kind::Tree, bytes)),
            Some(MergeObject::Untouched(path)) => {
                return Ok((objs::Kind::Tree, encode(&sorted(self.list(&path)?))?));
            }
            Some(MergeObject::Merged(bytes)) => bytes,
            Some(MergeObject::File { wanted: false, .. }) => Bytes::new(),
            Some(MergeObject::File { hash, path, .. }) => {
                let bytes = self.git_form(hash, path)?;
                if Hash::of(&bytes) != hash {
                    self.converted.borrow_mut().insert(id.into(), bytes.clone());
                }
                bytes
            }
            None => {
                let hash = self.hash(id).unwrap_or_default();
                let content = self.merge.contents.locate(hash)?;
                if content.len() > SIZE_LIMIT { stand_in(hash) } else { content.bytes()? }
            }
        };
        Ok((objs::Kind::Blob, bytes))
    }

    /// Turns an error into gix's, and keeps it for [`Self::explain`].
    pub fn keep(&self) -> impl Fn(Error) -> gix::Error {
        |error| {
            let foreign = gix::Error::from_error(std::io::Error::other(error.message.clone()));
            self.failure.replace(Some(error));
            foreign
        }
    }

    pub fn explain<T>(&self, result: gix::Result<T>) -> Result<T> {
        result.map_err(|error| self.failure.take().unwrap_or_else(|| error.into()))
    }
}

impl objs::Find for MergeObjects<'_> {
    fn try_find<'b>(
        &self,
        id: &oid,
        buffer: &'b mut Vec<u8>,
    ) -> gix::Result<Option<objs::Data<'b>>> {
        let (kind, bytes) = self.read(id).map_err(self.keep())?;
        bytes[..].clone_into(buffer);
        Ok(Some(objs::Data { kind, object_hash: ID_KIND, data: buffer }))
    }
}

impl objs::FindHeader for MergeObjects<'_> {
    fn try_header(&self, id: &oid) -> gix::Result<Option<objs::Header>> {
        let (kind, bytes) = self.read(id).map_err(self.keep())?;
        Ok(Some(objs::Header { kind, size: bytes.len() as u64 }))
    }
}

/// gix knows an empty file by its id, and never takes it for a rename.
fn file_id(hash: Hash) -> ObjectId {
    static EMPTY: std::sync::LazyLock<Hash> = std::sync::LazyLock::new(|| Hash::of(b""));
    if hash == *EMPTY { ID_KIND.empty_blob() } else { ObjectId::Sha256(hash.0) }
}

/// An id that no content has.
fn derived_id(purpose: &str, bytes: &[u8]) -> ObjectId {
    ObjectId::Sha256(blake3::derive_key(purpose, bytes))
}

fn mode(kind: Kind) -> EntryMode {
    match kind {
        Kind::File => EntryKind::Blob.into(),
        Kind::Executable => EntryKind::BlobExecutable.into(),
        Kind::Symlink => EntryKind::Link.into(),
    }
}

fn sorted(mut entries: Vec<Entry>) -> Tree {
    entries.sort();
    Tree { entries }
}

fn encode(tree: &Tree) -> Result<Bytes> {
    let mut bytes = Vec::new();
    tree.write_to(&mut bytes)?;
    Ok(bytes.into())
}
