//! Which deletions and additions are one file under two names. Only what is shown depends on this.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use iop_overlay::{Contents, Hash, Kind, Operation, RepoPath, Result, Version, path};

use super::text;

/// In percent, as in git.
const LEAST_SIMILARITY: u64 = 50;
/// Past these, only files with equal content are paired.
const PAIR_LIMIT: usize = 1_000_000;
const READ_LIMIT: u64 = 32 << 20;
/// A line in more deleted files than this, such as a licence's, tells nothing.
const COMMON: usize = 32;

/// One file before and after, under one name or two.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct FileChange<'a> {
    pub operation: &'a Operation,
    /// For a rename: the deletion of the old name, and how alike the contents are, in percent.
    pub renamed_from: Option<(&'a Operation, u8)>,
}

impl FileChange<'_> {
    /// `rename`, or else the operation's.
    pub fn verb(&self) -> &'static str {
        self.renamed_from.map_or(self.operation.verb(), |_| "rename")
    }

    pub fn old_path(&self) -> &RepoPath {
        &self.renamed_from.map_or(self.operation, |it| it.0).at
    }

    pub fn old(&self) -> Option<Version> {
        self.renamed_from.map_or(self.operation, |it| it.0).old
    }
}

/// An operation that only adds or only deletes, by its index.
type LoneVersion = (usize, Version);

/// The operations in their order, with each rename as one change at its new name.
pub fn file_changes<'a>(
    operations: &'a [Operation],
    contents: &dyn Contents,
) -> Result<Vec<FileChange<'a>>> {
    let mut changes: Vec<_> =
        operations.iter().map(|operation| FileChange { operation, renamed_from: None }).collect();
    let lone = |pick: fn(&Operation) -> Option<Version>| -> Vec<LoneVersion> {
        let all = operations.iter().enumerate().filter_map(|(index, it)| Some((index, pick(it)?)));
        all.filter(|it| it.1.hash != Hash::of(b"")).collect()
    };
    let mut deleted = lone(|it| it.old.filter(|_| it.new.is_none()));
    let mut added = lone(|it| it.new.filter(|_| it.old.is_none()));
    if deleted.is_empty() || added.is_empty() {
        return Ok(changes);
    }
    let (mut paired, mut pairs) = (HashSet::new(), Vec::new());
    // Of several equal files, those that keep their name belong together.
    for by_name in [true, false] {
        let key = |&(index, version): &LoneVersion| {
            let at = &operations[index].at;
            let name = by_name.then(|| path::split(&at.path).1);
            (&at.repository, name, version.hash, version.kind == Kind::Symlink)
        };
        let mut sources = HashMap::<_, VecDeque<_>>::new();
        deleted.iter().for_each(|it| sources.entry(key(it)).or_default().push_back(it.0));
        for target in &added {
            if let Some(source) = sources.get_mut(&key(target)).and_then(VecDeque::pop_front) {
                paired.extend([source, target.0]);
                pairs.push((100, source, target.0));
            }
        }
        [&mut deleted, &mut added]
            .into_iter()
            .for_each(|it| it.retain(|it| !paired.contains(&it.0)));
    }
    for (similarity, source, target) in similar(&deleted, &added, contents)? {
        let same_repository = operations[source].at.repository == operations[target].at.repository;
        if same_repository && !paired.contains(&source) && !paired.contains(&target) {
            paired.extend([source, target]);
            pairs.push((similarity, source, target));
        }
    }
    for (similarity, source, target) in pairs {
        changes[target].renamed_from = Some((&operations[source], similarity));
    }
    let is_source = |index: usize| paired.contains(&index) && operations[index].new.is_none();
    Ok(changes.into_iter().enumerate().filter(|it| !is_source(it.0)).map(|it| it.1).collect())
}

/// Pairs of text files that share enough lines, the most alike first.
fn similar(
    deleted: &[LoneVersion],
    added: &[LoneVersion],
    contents: &dyn Contents,
) -> Result<Vec<(u8, usize, usize)>> {
    let mut pairs = Vec::new();
    if !(1..=PAIR_LIMIT).contains(&(deleted.len() * added.len())) {
        return Ok(pairs);
    }
    let mut unread = READ_LIMIT;
    // A file's size, and how many of its bytes each distinct line accounts for.
    let mut weigh = |version: Version| -> Result<_> {
        let (content, mut weights) = (contents.locate(version.hash)?, HashMap::<u64, u64>::new());
        if version.kind != Kind::Symlink && content.len() <= unread / 8 {
            let text = text::load(&content)?.unwrap_or_default();
            unread -= text.len() as u64;
            for line in text::lines(&text) {
                let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(line);
                *weights.entry(hash).or_default() += line.len() as u64;
            }
        }
        Ok((content.len(), weights))
    };
    let (mut holders, mut sizes) = (Vec::new(), Vec::new());
    for (position, &(_, version)) in deleted.iter().enumerate() {
        let (size, weights) = weigh(version)?;
        sizes.push(size);
        holders.extend(weights.into_iter().map(|(line, weight)| (line, position, weight)));
    }
    holders.sort_unstable();
    for &(target, version) in added {
        let ((size, weights), mut shared) = (weigh(version)?, HashMap::<usize, u64>::new());
        for (line, weight) in weights {
            let rest = &holders[holders.partition_point(|it| it.0 < line)..];
            let same = &rest[..rest.partition_point(|it| it.0 == line)];
            for &(_, position, other) in same.iter().filter(|_| same.len() <= COMMON) {
                *shared.entry(position).or_default() += weight.min(other);
            }
        }
        for (position, bytes) in shared {
            let similarity = (100 * bytes / size.max(sizes[position])).min(99);
            if similarity >= LEAST_SIMILARITY {
                pairs.push((similarity as u8, deleted[position].0, target));
            }
        }
    }
    pairs.sort_by_key(|&(similarity, source, target)| (Reverse(similarity), source, target));
    Ok(pairs)
}
