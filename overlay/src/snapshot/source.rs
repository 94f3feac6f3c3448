//! A snapshot's source: versions, fingerprints, and differences.

use std::collections::{BTreeMap, BTreeSet};

use bstr::BString;

use super::index::{Entry, Index, ROOT, Snapshot};
use crate::{Hash, Kind, Operation, RepoPath, Result, Version, path};

/// Hashes one directory, given its source entries in order of name.
#[derive(Default)]
pub(super) struct Fingerprint(Vec<u8>);

impl Fingerprint {
    /// `kind` is `None` for a directory.
    pub fn add(&mut self, name: &[u8], kind: Option<Kind>, hash: Hash) {
        self.0.extend_from_slice(&kind.map_or(0o040000, Kind::git_mode).to_le_bytes());
        self.0.extend_from_slice(&hash.0);
        self.0.extend_from_slice(name);
        self.0.push(0);
    }

    /// `None` for a directory with no source.
    pub fn finish(self) -> Option<Hash> {
        (!self.0.is_empty()).then(|| Hash::of(&self.0))
    }
}

impl Entry {
    /// `None` for a directory.
    pub fn version(&self) -> Option<Version> {
        Some(Version { kind: Kind::of(self.stat.mode)?, hash: self.blob.hash })
    }
}

type Edit<'a> = (&'a [u8], Option<Version>);

impl Snapshot {
    pub fn fingerprint(&self) -> Hash {
        self.entry(ROOT).blob.hash
    }

    /// The source file at a tree path.
    pub fn source(&self, tree_path: &[u8]) -> Option<&Entry> {
        let entry = self.entry(self.find(tree_path)?);
        (entry.is_source() && !entry.stat.is_dir()).then_some(entry)
    }

    pub fn version(&self, at: &RepoPath) -> Option<Version> {
        self.source(&self.scope().tree_path(at).ok()?)?.version()
    }

    /// The fingerprint that the directory at a tree path would have after some operations. It costs
    /// what they touch.
    pub fn fingerprint_after(&self, dir: &[u8], operations: &[Operation]) -> Result<Hash> {
        let paths: Vec<BString> =
            operations.iter().map(|it| self.scope().tree_path(&it.at)).collect::<Result<_>>()?;
        let edits = paths.iter().zip(operations);
        let edits = edits.filter_map(|(path, it)| Some((path::below(dir, path)?, it.new)));
        Ok(self.hash_edited(self.find(dir), edits.collect()).unwrap_or_default())
    }

    fn hash_edited(&self, dir: Option<Index>, edits: Vec<Edit>) -> Option<Hash> {
        let pinned = dir.into_iter().flat_map(|dir| self.children(dir)).map(|it| self.entry(it));
        let mut children: BTreeMap<&[u8], (Option<Kind>, Hash)> = pinned
            .filter(|entry| entry.is_source())
            .map(|entry| (self.name(entry), (Kind::of(entry.stat.mode), entry.blob.hash)))
            .collect();
        let mut deeper = BTreeMap::<&[u8], Vec<Edit>>::new();
        for (path, new) in edits {
            match (path.iter().position(|&byte| byte == b'/'), new) {
                (Some(at), _) => {
                    deeper.entry(&path[..at]).or_default().push((&path[at + 1..], new))
                }
                (None, Some(new)) => _ = children.insert(path, (Some(new.kind), new.hash)),
                (None, None) => _ = children.remove(path),
            }
        }
        for (name, edits) in deeper {
            match self.hash_edited(dir.and_then(|dir| self.child(dir, name)), edits) {
                Some(hash) => _ = children.insert(name, (None, hash)),
                None if matches!(children.get(name), Some((None, _))) => {
                    children.remove(name);
                }
                None => {}
            }
        }
        let mut fingerprint = Fingerprint::default();
        for (name, (kind, hash)) in children {
            fingerprint.add(name, kind, hash);
        }
        fingerprint.finish()
    }

    /// The operations that turn this snapshot's source into that of `later`, sorted.
    pub fn diff(&self, later: &Self) -> Vec<Operation> {
        let mut operations = Vec::new();
        let source = |entry: Option<&Entry>| entry.filter(|it| it.is_source())?.version();
        for repository in &self.scope().repositories {
            let Ok(moved) = later.scope().repository(&repository.id) else { continue };
            let roots = (self.find(&repository.root), later.find(&moved.root));
            self.compare(later, roots, &repository.root, &mut |path, old, new| {
                let at = self.scope().locate(path).filter(|at| at.repository == repository.id);
                let Some(at) = at else { return false };
                if source(old) != source(new) {
                    operations.push(Operation::new(at, source(old), source(new)));
                }
                let hash =
                    |it: Option<&Entry>| it.filter(|it| it.is_source()).map(|it| it.blob.hash);
                hash(old) != hash(new)
            });
        }
        operations.sort_by(|a, b| a.at.cmp(&b.at));
        operations
    }

    /// Walks two directories together, one of each snapshot. `visit` gets each path with its entry
    /// on either side, and says whether to go below it.
    pub fn compare(
        &self,
        other: &Self,
        dirs: (Option<Index>, Option<Index>),
        prefix: &[u8],
        visit: &mut impl FnMut(&BString, Option<&Entry>, Option<&Entry>) -> bool,
    ) {
        let mut names = BTreeSet::new();
        for (snapshot, dir) in [(self, dirs.0), (other, dirs.1)] {
            let children = dir.into_iter().flat_map(|dir| snapshot.children(dir));
            names.extend(children.map(|index| snapshot.name(snapshot.entry(index))));
        }
        for name in names {
            let ours = dirs.0.and_then(|dir| self.child(dir, name));
            let theirs = dirs.1.and_then(|dir| other.child(dir, name));
            let path = path::join(prefix, name);
            if visit(&path, ours.map(|it| self.entry(it)), theirs.map(|it| other.entry(it))) {
                self.compare(other, (ours, theirs), &path, visit);
            }
        }
    }
}
