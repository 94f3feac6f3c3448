//! The tree objects of an index, and how they differ from a commit's.

use std::collections::BTreeMap;

use bstr::{BString, ByteSlice};
use gix::ObjectId;
use gix::index::entry::Mode;
use gix::index::extension::Tree as Cached;
use gix::objs::{Kind, TreeRefIter};
use rayon::prelude::*;

use super::objects::PrivateFiles;
use crate::git::notes::Notes;
use crate::snapshot::Node;
use crate::{Result, path};

const DIRECTORY: u32 = 0o040000;

/// One path of the synthetic commit.
pub struct CommitEntry<'a> {
    pub path: BString,
    pub mode: Mode,
    pub id: ObjectId,
    /// `None` outside a sparse checkout.
    pub node: Option<&'a Node>,
}

pub struct CommitTree<'a> {
    pub name: &'a [u8],
    pub id: ObjectId,
    /// All that is below it.
    pub entries: &'a [CommitEntry<'a>],
    /// In git's order.
    pub children: Vec<CommitTree<'a>>,
    content: Vec<u8>,
}

impl<'a> CommitTree<'a> {
    /// `prefix` is the length of the directory's path, with its slash.
    pub fn of(
        made: &PrivateFiles,
        name: &'a [u8],
        entries: &'a [CommitEntry<'a>],
        prefix: usize,
    ) -> Result<Self> {
        let dir =
            |entry: &'a CommitEntry| entry.path[prefix..].split_once_str("/").map(|(dir, _)| dir);
        let (mut groups, mut rest) = (Vec::new(), entries);
        while let Some(first) = rest.first() {
            let length = dir(first).map_or(1, |name| {
                rest.partition_point(|it| it.path.starts_with(&first.path[..=prefix + name.len()]))
            });
            groups.push((dir(first), rest.split_off(..length).expect("it is that long")));
        }
        let dirs: Vec<_> =
            groups.iter().filter_map(|(dir, below)| Some(((*dir)?, *below))).collect();
        let children = dirs
            .into_par_iter()
            .map(|(name, it)| Self::of(made, name, it, prefix + name.len() + 1));
        let children = children.collect::<Result<Vec<_>>>()?;

        let (mut content, mut next) = (Vec::new(), children.iter());
        for (dir, below) in groups {
            let (mode, name, id) = match dir.and_then(|_| next.next()) {
                Some(child) => (DIRECTORY, child.name, child.id),
                None => (below[0].mode.bits(), &below[0].path[prefix..], below[0].id),
            };
            let digits = (0..if mode == DIRECTORY { 5 } else { 6 }).rev();
            content.extend(digits.map(|digit| b'0' + (mode >> (3 * digit) & 7) as u8));
            for part in [b" ", name, b"\0", id.as_bytes()] {
                content.extend_from_slice(part);
            }
        }
        Ok(Self { name, id: made.id(Kind::Tree, &content)?, entries, children, content })
    }

    /// For the index's `TREE` extension, with which git skips comparing it with HEAD.
    pub fn cached(&self) -> Cached {
        let mut children: Vec<_> = self.children.iter().map(Self::cached).collect();
        children.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
        let num_entries = Some(self.entries.len() as u32);
        Cached { name: self.name.into(), id: self.id, num_entries, children }
    }
}

/// Writes the trees that the real HEAD lacks, and notes the files that differ from it.
pub struct HeadDifference<'a> {
    pub git: &'a gix::Repository,
    pub made: &'a PrivateFiles<'a>,
    pub notes: &'a mut Notes,
}

type TreeEntries = BTreeMap<BString, (u32, ObjectId)>;

impl HeadDifference<'_> {
    pub fn record(
        &mut self,
        dir: &[u8],
        old: Option<ObjectId>,
        new: Option<&CommitTree>,
    ) -> Result<()> {
        if old == new.map(|tree| tree.id) {
            return Ok(());
        }
        let mut before = TreeEntries::new();
        if let Some(id) = old {
            before = self.list(&self.git.find_tree(id)?.data)?;
        }
        let mut after = TreeEntries::new();
        if let Some(tree) = new {
            self.notes.objects.push(self.made.object(tree.id, Kind::Tree, &tree.content)?);
            after = self.list(&tree.content)?;
        }
        let children = new.into_iter().flat_map(|tree| &tree.children);
        let children: BTreeMap<_, _> = children.map(|child| (child.name, child)).collect();
        for name in before.keys().chain(after.keys().filter(|name| !before.contains_key(*name))) {
            let (path, old) = (path::join(dir, name), before.get(name).copied());
            let file = |it: Option<(u32, ObjectId)>| it.filter(|(mode, _)| *mode != DIRECTORY);
            let old_tree = old.filter(|(mode, _)| *mode == DIRECTORY).map(|(_, id)| id);
            self.record(&path, old_tree, children.get(&name[..]).copied())?;
            if file(old) != file(after.get(name).copied()) {
                let stored = file(old).map(|(mode, id)| (mode, id.as_bytes().to_vec()));
                self.notes.dirty.insert(path, stored);
            }
        }
        Ok(())
    }

    fn list(&self, content: &[u8]) -> Result<TreeEntries> {
        let entries = TreeRefIter::from_bytes(content, self.made.ids).entries()?.into_iter();
        Ok(entries.map(|it| (it.filename.into(), (it.mode.kind() as u32, it.oid.into()))).collect())
    }
}
