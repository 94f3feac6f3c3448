//! The synthetic commit: a repository's pinned source, on top of its real HEAD.

use std::cell::OnceCell;

use bstr::BString;
use bytes::Bytes;
use gix::ObjectId;
use gix::index::entry::{Flags, Mode, Stage};
use gix::objs::Kind;
use rayon::prelude::*;
use zerocopy::IntoBytes;

use super::index::{self, Entry, git_stat, time};
use super::monitor::{self, Checksum, Ignores};
use super::objects::Made;
use super::trees::{Difference, Tree};
use crate::git::clean::{Cleaner, is_attributes};
use crate::git::notes::{Hashed, Notes};
use crate::git::{Repository, Tracked};
use crate::snapshot::Node;
use crate::snapshot::{Location, Pinned};
use crate::{Context, Hash, Result, path};

const AUTHOR: &str = "iop-agent <iop-agent@localhost>";
const MESSAGE: &str = "Uncommitted work in the workspace";
/// The date of a synthetic commit that has no parent to take one from: 2000-01-01.
const FIRST_DATE: i64 = 946_684_800;
const IGNORE: &[u8] = b".gitignore";

/// All that the commit and the index are made from.
pub struct Inputs<'a> {
    pub repository: &'a Repository,
    pub made: &'a Made<'a>,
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

pub struct Outcome {
    pub start: Option<ObjectId>,
    pub location: Option<Location>,
    pub notes: Notes,
}

impl<'a> Inputs<'a> {
    pub fn hash(&self) -> Result<Hash> {
        let index = self.repository.index()?;
        let inner: Vec<_> = self.inner.iter().map(|(path, it)| (path, &it.start)).collect();
        let head = self.head.as_ref().map(|id| id.as_bytes());
        let files = self.hash_below(self.work_tree);
        let mut all = postcard::to_stdvec(&(head, inner, self.excludes, self.settings, files))?;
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
        let counts = |it: &&Node| it.is_source() || self.ignored || it.name == IGNORE;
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
    pub fn commit(&self, known: &Notes) -> Result<Outcome> {
        let (git, mut notes) = (self.repository.local(), Notes::default());
        let mut entries = self.entries()?;
        let attributes = self.attributes(&entries)?;
        self.identify(&mut entries, &attributes, known, &mut notes)?;
        let links = entries.iter().filter(|entry| entry.mode == Mode::COMMIT);
        notes.gitlinks = links.map(|it| (it.path.to_vec(), it.id.as_bytes().to_vec())).collect();

        let root = Tree::of(self.made, b"", &entries, 0)?;
        let parent = self.head.map(|id| git.find_commit(id)).transpose()?;
        let old = parent.as_ref().map(|it| it.tree_id()).transpose()?.map(gix::Id::detach);
        Difference { git: &git, made: self.made, notes: &mut notes }.record(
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
        Ok(Outcome { start, location: self.write_index(&root, &attributes)?, notes })
    }

    /// Every path of the commit, in git's order. A file that has to be read has a null id.
    fn entries(&self) -> Result<Vec<Entry<'a>>> {
        let (git, index) = (self.repository.local(), self.repository.index()?);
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
            let Some((staged, node)) = staged.filter(|it| is_plain(it)).zip(entry.node) else {
                continue;
            };
            // As in git: equal stat data prove nothing for a file as new as the index.
            let same = gix::index::entry::Stat { dev: 0, ..staged.stat } == git_stat(&node.stat);
            let smudged = node.stat.size == 0 && !staged.id.is_empty_blob();
            if same && !smudged && staged.stat.ctime < time(index.stat.mtime) {
                entry.id = staged.id;
            }
        }
        Ok(entries)
    }

    fn gather(&self, dir: &'a Node, prefix: &[u8], entries: &mut Vec<Entry<'a>>) -> Result<()> {
        for node in dir.children.iter().filter(|node| node.is_source() || self.ignored) {
            let path = path::join(prefix, &node.name);
            if self.ignored && !self.repository.tracks(&path)? {
                continue;
            }
            if let Some(kind) = crate::Kind::of(node.stat.mode) {
                let (mode, id) = (Mode::from_bits_retain(kind.git_mode()), self.made.ids.null());
                entries.push(Entry { path, mode, id, node: Some(node) });
            } else if self.inner.iter().all(|(inner, _)| path != *inner)
                || !self.repository.find(&Tracked::default(), &path)?.1.is_empty()
            {
                self.gather(node, &path, entries)?;
            }
        }
        Ok(())
    }

    /// A submodule, or a path outside a sparse checkout: no file stands for it.
    fn special(&self, path: &[u8], staged: &gix::index::Entry) -> Option<Entry<'a>> {
        let (node, mut id) = (self.work_tree.find(path), staged.id);

        let inner = self.inner.iter().find(|(inner, _)| *inner == path);
        match (node, inner) {
            (Some(_), Some((_, inner))) if staged.mode == Mode::COMMIT => {
                id = inner.start.as_ref().and_then(|it| it.parse().ok()).unwrap_or(id);
            }
            (Some(node), _)
                if staged.mode == Mode::COMMIT && node.stat.is_dir() && !has_source(node) => {}
            (None, _) if staged.flags.contains(Flags::SKIP_WORKTREE) => {
                let mut dirs = std::iter::successors(Some(path), |it| Some(path::split(it).0));
                let nearest = dirs.find_map(|dir| self.work_tree.find(dir))?;
                nearest.stat.is_dir().then_some(())?;
            }
            _ => return None,
        }
        Some(Entry { path: path.into(), mode: staged.mode, id, node })
    }

    fn read(&self, node: &Node) -> Result<Bytes> {
        let store = self.made.pin.writer.store;
        store.read(&node.blob.unwrap_or_default()).at("read", store.dir())
    }

    fn attributes(&self, entries: &[Entry]) -> Result<Vec<(BString, Bytes)>> {
        let files = entries.iter().filter(|it| is_attributes(&it.path) && it.mode != Mode::SYMLINK);
        let files =
            files.filter_map(|it| Some((&it.path, it.node.filter(|it| it.stat.is_file())?)));
        files.map(|(path, node)| Ok((path.clone(), self.read(node)?))).collect()
    }

    /// Gives each entry its id, and writes the blobs that the real index does not have.
    fn identify(
        &self,
        entries: &mut [Entry],
        attributes: &[(BString, Bytes)],
        known: &Notes,
        notes: &mut Notes,
    ) -> Result<()> {
        let state = &self.repository.index()?.state;
        let texts: Vec<_> = attributes.iter().map(|(path, text)| (path, &text[..])).collect();
        let settings = Hash::of(&postcard::to_stdvec(&(self.settings, texts))?);
        let mut pending: Vec<_> = entries.iter_mut().filter(|entry| entry.id.is_null()).collect();
        let identify = |cleaner: &mut OnceCell<_>, entry: &mut &mut Entry| -> Result<_> {
            let staged = state.entry_by_path(entry.path.as_ref()).filter(|it| is_plain(it));
            let staged = staged.map(|it| it.id);
            let content = entry.node.and_then(|node| node.blob).unwrap_or_default().hash;
            let old = staged.as_ref().map(|id| id.as_bytes());
            let key = (settings.0, &entry.path, entry.mode.bits(), content.0, old);
            let key = Hash::of(&postcard::to_stdvec(&key)?).0;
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
        entry: &Entry,
        staged: Option<ObjectId>,
    ) -> Result<Hashed> {
        let node = entry.node.expect("only files lack an id");
        let (mut content, mut large) = (self.read(node)?, None);
        if entry.mode != Mode::SYMLINK {
            let cleaned = cleaner.clean(&entry.path, content, staged)?;
            (content, large) = (cleaned.content, cleaned.large);
        }
        let (id, mut objects) = (self.made.id(Kind::Blob, &content)?, Vec::new());
        if Some(id) != staged {
            objects.push(self.made.object(id, Kind::Blob, &content)?);
            if let Some((path, blob)) = large.zip(node.blob) {
                self.made.keep(&*path, blob);
                objects.push(path.into());
            }
        }
        Ok(Hashed { id: id.as_bytes().into(), objects })
    }

    fn write_index(
        &self,
        root: &Tree,
        attributes: &[(BString, Bytes)],
    ) -> Result<Option<Location>> {
        let mut bytes = index::begin(root)?;
        let Some(excludes) = self.excludes else {
            Checksum::new(self.made.ids).end(&mut bytes, 0);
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
            let path = path::join(dir, IGNORE);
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
        let ignores = &mut Ignores { outside: [exclude?, user?], inside: &mut inside };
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

/// Whether an entry's id is that of a file that was added.
fn is_plain(entry: &gix::index::Entry) -> bool {
    entry.stage() == Stage::Unconflicted
        && entry.mode != Mode::COMMIT
        && !entry.flags.contains(Flags::INTENT_TO_ADD)
}
