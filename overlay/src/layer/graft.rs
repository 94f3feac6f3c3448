//! Grafting: a new layer takes whole ignored directories and files from a checkpoint, by giving
//! their roots a name. Nothing below them is looked at.

use std::collections::BTreeSet;

use bstr::BString;

use super::filesystem::{Filesystem, FsResult};
use super::names::Creation;
use super::record::{InodeAttributes, InodeId, LayerRecord};
use crate::{Snapshot, path, stat};

fn is_source(snapshot: &Snapshot, tree_path: &[u8], dir: bool) -> bool {
    let entry = snapshot.find(tree_path).map(|index| snapshot.entry(index));
    entry.is_some_and(|entry| entry.is_source() && entry.stat.is_dir() == dir)
}

impl Filesystem {
    /// Makes each tree path as the donor has it, or absent if the donor lacks it. What is source in
    /// either snapshot stays as it is, also inside such a directory. The layer is not mounted.
    pub(crate) fn graft(&mut self, tree_paths: &[BString]) -> FsResult<()> {
        let (mut pending, mut done) = (BTreeSet::from_iter(tree_paths.to_vec()), BTreeSet::new());
        while let Some(tree_path) = pending.pop_first() {
            let (tree, donor) = (&self.tree, self.tree.donor.as_ref().expect("it has a donor"));
            let either = |dir| {
                [&tree.snapshot, &donor.snapshot].iter().any(|it| is_source(it, &tree_path, dir))
            };
            let prefixes = tree_path.iter().enumerate().filter(|(_, byte)| **byte == b'/');
            let is_covered = prefixes.into_iter().any(|(end, _)| done.contains(&tree_path[..end]));
            let (ours, theirs) = (tree.find(0, &tree_path), tree.find(donor.first, &tree_path));
            if either(false) || is_covered || tree_path.is_empty() {
                continue;
            }
            if either(true) {
                let children = ours.into_iter().chain(theirs).flat_map(|dir| tree.list(dir, 0));
                pending.extend(children.map(|(_, name, _)| path::join(&tree_path, name)));
            } else if ours.or(theirs).is_some() {
                self.graft_one(&tree_path, theirs)?;
                done.insert(Vec::from(tree_path));
            }
        }
        Ok(())
    }

    fn graft_one(&mut self, tree_path: &[u8], theirs: Option<InodeId>) -> FsResult<()> {
        let (parents, name) = path::split(tree_path);
        let mut dir = 0;
        for name in path::names(parents) {
            let InodeAttributes { mode, uid, gid, .. } = self.tree.attributes(dir);
            dir = match self.tree.lookup(dir, name) {
                Some(id) if self.tree.attributes(id).is_dir() => id,
                // The view has a file where the donor had a directory.
                Some(_) => return Ok(()),
                None => {
                    let new = Creation { mode: mode | 0o700, uid, gid, ..Creation::default() };
                    self.create(dir, Some(name), new)?.id
                }
            };
        }
        // Both keep their times, for build tools that watch a directory, and the root its links.
        let kept = |id| LayerRecord::Node { id, attributes: self.tree.attributes(id) };
        let mut records = vec![LayerRecord::Name { dir, name, to: theirs, had_dir: false }];
        records.extend(theirs.map(kept));
        let attributes = self.tree.attributes(dir);
        records.push(LayerRecord::Node { id: dir, attributes });
        self.commit(stat::now(), &records, &[])
    }
}
