//! The synthetic commit: a repository's pinned source, on top of its real HEAD.

use std::cell::OnceCell;

use bstr::BString;
use bytes::Bytes;
use gix::ObjectId;
use gix::index::entry::{Flags, Mode};
use gix::objs::Kind;
use rayon::prelude::*;
use zerocopy::IntoBytes;

use super::checksum::IndexChecksum;
use super::index::{self, is_plain, is_unchanged};
use super::monitor::{self, IgnoreFileIds};
use super::objects::PrivateFiles;
use super::trees::{CommitEntry, CommitTree, HeadDifference};
use crate::git::clean::{Cleaner, is_attributes};
use crate::git::ignore::GITIGNORE;
use crate::git::notes::{HashedFile, Notes};
use crate::git::repository::{Repository, TrackedRange};
use crate::snapshot::Node;
use crate::snapshot::{CacheLocation, Pinned};
use crate::{Context, Hash, Result, path};

const AUTHOR: &str = "iop-agent <iop-agent@localhost>";
const MESSAGE: &str = "Uncommitted work in the workspace";
/// The date of a synthetic commit that has no parent to take one from: 2000-01-01.
const FIRST_DATE: i64 = 946_684_800;

/// All that the commit and the index are made from.
pub struct CommitInputs<'a> {
    pub repository: &'a Repository,
    pub made: &'a PrivateFiles<'a>,
    pub work_tree: &'a Node,
    pub head: Option<ObjectId>,
    /// The repositories inside this one, by their paths in it.
    pub inner: &'a [(&'a [u8], &'a Pinned)],
    /// The text of `info/exclude` and `core.excludesFile`. `None` for an index with no monitor.
    pub excludes: Option<[Option<&'a [u8]>; 2]>,
    /// The hash of the settings that decide how files are converted.
    pub settings: Hash,
    /// The repository lies in an ignored directory: no file in it is source.
    pub ignored: bool,
}

pub struct SyntheticCommit {
    pub start: Option<ObjectId>,
    pub location: Option<CacheLocation>,
    pub notes: Notes,
}

impl<'a> CommitInputs<'a> {
    pub fn hash(&self) -> Result<Hash> {
        let index = self.repository.index()?;
        let inner: Vec<_> = self.inner.iter().map(|(path, it)| (path, &it.start)).collect();
        let head = self.head.as_ref().map(|id| id.as_bytes());
        let files = self.hash_below(self.work_tree);
        let mut all = postcard::to_vec(&(head, inner, self.excludes, self.settings, files))?;
        // Not the index's stat data, which each `git status` may renew to no effect.
        for entry in index.state.entries() {
            all.extend_from_slice(entry.id.as_bytes());
            all.extend(entry.mode.bits().to_le_bytes());
            if is_special(entry) || self.ignored {
                all.extend(entry.path(&index.state).iter().chain(b"\0"));
            }
        }
        Ok(Hash::of(&all))
    }

    fn hash_below(&self, dir: &Node) -> Hash {
        let counts = |it: &&Node| it.is_source() || self.ignored || it.name == GITIGNORE;
        let dirs: Vec<_> =
            dir.children.iter().filter(|it| it.stat.is_dir()).filter(counts).collect();
        let hashes: Vec<_> = dirs.par_iter().map(|dir| self.hash_below(dir)).collect();
        let mut all = hashes.as_bytes().to_vec();
        for child in dir.children.iter().filter(counts) {
            all.extend_from_slice(&child.name);
            all.push(0);
            if let Some(blob) = &child.blob {
                all.extend_from_slice(child.stat.as_bytes());
                all.extend_from_slice(&blob.hash.0);
            }
        }
        Hash::of(&all)
    }

    /// Adds the objects and the index to `made`. `known` are the previous pin's notes.
    pub fn commit(&self, known: &Notes) -> Result<SyntheticCommit> {
        let (git, mut notes) = (self.repository.local(), Notes::default());
        let mut entries = self.entries()?;
        let attributes = self.attributes(&entries)?;
        self.identify(&mut entries, &attributes, known, &mut notes)?;
        let links = entries.iter().filter(|entry| entry.mode == Mode::COMMIT);
        notes.gitlinks = links.map(|it| (it.path.to_vec(), it.id.as_bytes().to_vec())).collect();

        let root = CommitTree::of(self.made, b"", &entries, 0)?;
        let parent = self.head.map(|id| git.find_commit(id)).transpose()?;
        let old = parent.as_ref().map(|it| it.tree_id()).transpose()?.map(gix::Id::detach);
        HeadDifference { git: &git, made: self.made, notes: &mut notes }.record(
            b"",
            old,
            Some(&root),
        )?;
        let mut start = self.head;
        if old.unwrap_or(ObjectId::empty_tree(self.made.ids)) != root.id {
            let date = parent.and_then(|it| it.time().ok()).map_or(FIRST_DATE, |it| it.seconds);
            let parent = self.head.map(|id| format!("parent {id}\n")).unwrap_or_default();
            let (tree, signature) = (root.id, format!("{AUTHOR} {date} +0000"));
            let text = format!(
                "tree {tree}\n{parent}author {signature}\ncommitter {signature}\n\n{MESSAGE}\n"
            );
            let id = self.made.id(Kind::Commit, text.as_bytes())?;
            notes.objects.push(self.made.object(id, Kind::Commit, text.as_bytes())?);
            start = Some(id);
        }
        notes.objects.sort();
        notes.objects.dedup();
        Ok(SyntheticCommit { start, location: self.write_index(&root, &attributes)?, notes })
    }

    /// Every path of the commit, in git's order. A file that has to be read has a null id.
    fn entries(&self) -> Result<Vec<CommitEntry<'a>>> {
        let (git, index) = (self.repository.configured()?, self.repository.index()?);
        let trusts = |key: &str| git.config_snapshot().boolean(key).unwrap_or(true);
        let (modes, symlinks) = (trusts("core.fileMode"), trusts("core.symlinks"));
        let mut entries = Vec::with_capacity(index.state.entries().len());
        self.gather(self.work_tree, b"", &mut entries)?;
        for staged in index.state.entries().iter().filter(|it| is_special(it)) {
            entries.extend(self.special(staged.path(&index.state), staged));
        }
        entries.par_sort_by(|a, b| a.path.cmp(&b.path));
        entries.dedup_by(|a, b| a.path == b.path);

        let mut all_staged = index.state.entries().iter().peekable();
        for entry in entries.iter_mut().filter(|entry| entry.id.is_null()) {
            while all_staged.next_if(|it| it.path(&index.state) < entry.path).is_some() {}
            let staged = all_staged.peek().filter(|it| it.path(&index.state) == entry.path);
            let was = staged.map_or(Mode::FILE, |it| it.mode);
            let is_file = |mode| matches!(mode, Mode::FILE | Mode::FILE_EXECUTABLE);
            if is_file(entry.mode) && was == Mode::SYMLINK && !symlinks {
                entry.mode = was;
            } else if is_file(entry.mode) && !modes {
                entry.mode = if is_file(was) { was } else { Mode::FILE };
            }
            if let Some((staged, node)) = staged.zip(entry.node)
                && is_unchanged(staged, &node.stat, &index.stat)
            {
                entry.id = staged.id;
            }
        }
        Ok(entries)
    }

    fn gather(
        &self,
        dir: &'a Node,
        prefix: &[u8],
        entries: &mut Vec<CommitEntry<'a>>,
    ) -> Result<()> {
        for node in dir.children.iter().filter(|node| node.is_source() || self.ignored) {
            let path = path::join(prefix, &node.name);
            if self.ignored && !self.repository.tracks(&path)? {
                continue;
            }
            if let Some(kind) = crate::Kind::of(node.stat.mode) {
                let (mode, id) = (Mode::from_bits_retain(kind.git_mode()), self.made.ids.null());
                entries.push(CommitEntry { path, mode, id, node: Some(node) });
            } else if self.inner.iter().all(|(inner, _)| path != *inner)
                || !self.repository.find(&TrackedRange::default(), &path)?.1.is_empty()
            {
                self.gather(node, &path, entries)?;
            }
        }
        Ok(())
    }

    /// A submodule, or a path outside a sparse checkout: no file stands for it.
    fn special(&self, path: &[u8], staged: &gix::index::Entry) -> Option<CommitEntry<'a>> {
        let (node, mut id) = (self.work_tree.find(path), staged.id);

        let inner = self.inner.iter().find(|(inner, _)| *inner == path);
        match (node, inner) {
            (Some(_), Some((_, inner))) if staged.mode == Mode::COMMIT => {
                id = inner.start.as_ref().and_then(|it| it.parse().ok()).unwrap_or(id);
            }
            (Some(node), _)
                if staged.mode == Mode::COMMIT && node.stat.is_dir() && !has_source(node) => {}
            (None, _) if staged.flags.contains(Flags::SKIP_WORKTREE) => {
                let nearest = path::ancestors(path).find_map(|dir| self.work_tree.find(dir))?;
                nearest.stat.is_dir().then_some(())?;
            }
            _ => return None,
        }
        Some(CommitEntry { path: path.into(), mode: staged.mode, id, node })
    }

    fn read(&self, node: &Node) -> Result<Bytes> {
        let store = self.made.pin.writer.store;
        store.read(&node.blob.unwrap_or_default()).at("read", store.dir())
    }

    fn attributes(&self, entries: &[CommitEntry]) -> Result<Vec<(BString, Bytes)>> {
        let files = entries.iter().filter(|it| is_attributes(&it.path) && it.mode != Mode::SYMLINK);
        let files =
            files.filter_map(|it| Some((&it.path, it.node.filter(|it| it.stat.is_file())?)));
        files.map(|(path, node)| Ok((path.clone(), self.read(node)?))).collect()
    }

    /// Gives each entry its id, and writes the blobs that the real index does not have.
    fn identify(
        &self,
        entries: &mut [CommitEntry],
        attributes: &[(BString, Bytes)],
        known: &Notes,
        notes: &mut Notes,
    ) -> Result<()> {
        let state = &self.repository.index()?.state;
        let texts: Vec<_> = attributes.iter().map(|(path, text)| (path, &text[..])).collect();
        let settings = Hash::of(&postcard::to_vec(&(self.settings, texts))?);
        let mut pending: Vec<_> = entries.iter_mut().filter(|entry| entry.id.is_null()).collect();
        let identify = |cleaner: &mut OnceCell<_>, entry: &mut &mut CommitEntry| -> Result<_> {
            let staged = state.entry_by_path(entry.path.as_ref()).filter(|it| is_plain(it));
            let staged = staged.map(|it| it.id);
            let content = entry.node.and_then(|node| node.blob).unwrap_or_default().hash;
            let old = staged.as_ref().map(|id| id.as_bytes());
            let key = (settings.0, &entry.path, entry.mode.bits(), content.0, old);
            let key = Hash::of(&postcard::to_vec(&key)?).0;
            let hashed = match known.hashed.get(&key) {
                Some(hashed) if self.made.reuse(&hashed.objects).is_some() => hashed.clone(),
                _ => self.hash_file(self.cleaner(cleaner, attributes)?, entry, staged)?,
            };
            entry.id = ObjectId::from_bytes_or_panic(&hashed.id);
            Ok((key, hashed))
        };
        // Each run of files starts its own filter processes.
        let runs = pending.par_iter_mut().with_min_len(16).map_init(OnceCell::new, identify);
        notes.hashed = runs.collect::<Result<_>>()?;
        notes.objects.extend(notes.hashed.values().flat_map(|it| it.objects.clone()));
        Ok(())
    }

    fn cleaner<'c>(
        &self,
        cell: &'c mut OnceCell<Cleaner>,
        attributes: &[(BString, Bytes)],
    ) -> Result<&'c mut Cleaner> {
        if cell.get().is_none() {
            *cell = Cleaner::new(self.repository, attributes)?.into();
        }
        Ok(cell.get_mut().expect("it was just set"))
    }

    fn hash_file(
        &self,
        cleaner: &mut Cleaner,
        entry: &CommitEntry,
        staged: Option<ObjectId>,
    ) -> Result<HashedFile> {
        let (node, store) =
            (entry.node.expect("only files lack an id"), self.made.pin.writer.store);
        let blob = node.blob.unwrap_or_default();
        let kind =
            if entry.mode == Mode::SYMLINK { crate::Kind::Symlink } else { crate::Kind::File };
        let content = store.locate(&blob);
        let stored = cleaner.store((&entry.path, kind), content, staged, store.dir())?;
        let mut objects = Vec::new();
        if Some(stored.id) != staged {
            objects.push(self.made.blob(stored.id, &stored.content)?);
            if let Some(path) = stored.large {
                self.made.keep(&*path, blob);
                objects.push(path.into());
            }
        }
        Ok(HashedFile { id: stored.id.as_bytes().into(), objects })
    }

    fn write_index(
        &self,
        root: &CommitTree,
        attributes: &[(BString, Bytes)],
    ) -> Result<Option<CacheLocation>> {
        let mut bytes = index::begin(root)?;
        let Some(excludes) = self.excludes else {
            IndexChecksum::new(self.made.ids).end(&mut bytes, 0);
            return self.made.file("index", &bytes).map(|()| None);
        };
        // Git hashes an ignore file with a newline added, unless it can take the index's id.
        let own_id = |text: &[u8]| match text {
            b"" => self.made.id(Kind::Blob, text),
            _ => self.made.id(Kind::Blob, &[text, b"\n"].concat()),
        };
        let [exclude, user] = excludes.map(|text| text.map_or(Ok(self.made.ids.null()), own_id));
        let mut cleaner = OnceCell::new();
        let mut inside = |dir: &[u8]| {
            let path = path::join(dir, GITIGNORE);
            let Some(node) = self.work_tree.find(&path).filter(|it| it.stat.is_file()) else {
                return Ok(None);
            };
            let (text, cleaner) = (self.read(node)?, self.cleaner(&mut cleaner, attributes)?);
            match root.entries.binary_search_by(|entry| entry.path.cmp(&path)) {
                Ok(at) if !cleaner.clean(&path, text.clone(), None)?.converted => {
                    Ok(Some(root.entries[at].id))
                }
                _ => own_id(&text).map(Some),
            }
        };
        let ignores = &mut IgnoreFileIds { outside: [exclude?, user?], inside: &mut inside };
        let location = monitor::finish(&mut bytes, root, ignores)?;
        self.made.file("index", &bytes).map(|()| Some(location))
    }
}

fn has_source(node: &Node) -> bool {
    node.is_source() && (!node.stat.is_dir() || node.children.iter().any(has_source))
}

/// Whether an entry can be in the commit with no file for it.
fn is_special(entry: &gix::index::Entry) -> bool {
    entry.mode == Mode::COMMIT || entry.flags.contains(Flags::SKIP_WORKTREE)
}
