//! Which operations of the two sides can affect each other.

use std::borrow::Borrow;
use std::collections::HashSet;

use bstr::ByteSlice;
use iop_overlay::path::{join, split};
use iop_overlay::{Kind, Operation, Result};

use super::{MergeBase, RepositoryMerge};

pub struct Overlap<'a> {
    /// The operations to merge, of ours and of theirs. The others stand as they are.
    pub sides: [Vec<&'a Operation>; 2],
    /// For each side, the directories that it removed and that the other adds a file to.
    moved: [HashSet<&'a [u8]>; 2],
}

impl<'a> Overlap<'a> {
    /// `None` if the sides cannot interact. That answer costs a few binary searches for each
    /// operation of the smaller side.
    pub fn find(merge: &RepositoryMerge<'a>) -> Result<Option<Self>> {
        let sides = [merge.ours, merge.theirs];
        let small = usize::from(merge.theirs.len() < merge.ours.len());
        let large = sides[1 - small];
        let mut common: [Vec<&Operation>; 2] = Default::default();
        let mut moved: [HashSet<&[u8]>; 2] = Default::default();
        let mut seen = HashSet::new();
        // Files may end up at paths that neither side names.
        let mut displaces = false;
        for operation in sides[small] {
            let path = operation.at.path.as_bytes();
            if let Some(other) = at(large, path) {
                displaces |= mixes_kinds(operation, other);
                common[small].push(operation);
                common[1 - small].push(other);
            }
            displaces |= !under(large, path).is_empty();
            for dir in parents(path).take_while(|dir| seen.insert(*dir)) {
                displaces |= at(large, dir).is_some();
                if under(large, dir).is_empty() {
                    continue;
                }
                for side in [0, 1] {
                    if removes(merge.base, sides[side], dir)? {
                        displaces = true;
                        if adds_directly(sides[1 - side], dir) {
                            moved[side].insert(dir);
                        }
                    }
                }
            }
        }
        if displaces {
            return Ok(Some(Self { sides: sides.map(|side| side.iter().collect()), moved }));
        }
        let sides = [0, 1].map(|side| with_renames(sides[side], &common[side]));
        Ok((!common[0].is_empty()).then_some(Self { sides, moved }))
    }

    /// Whether it matters where a path that `side` deleted went. Git looks for similar files only
    /// for those, so another deleted file must not take their match.
    pub fn follows(&self, side: usize, path: &[u8]) -> bool {
        at(&self.sides[1 - side], path).is_some()
            || parents(path).any(|dir| self.moved[side].contains(dir))
    }
}

/// The common operations, and if one of them deletes, all that bear on where that file went.
fn with_renames<'a>(side: &'a [Operation], common: &[&'a Operation]) -> Vec<&'a Operation> {
    let name = |operation: &'a Operation| split(&operation.at.path).1;
    let sought: HashSet<_> =
        common.iter().filter(|it| it.new.is_none()).map(|it| name(it)).collect();
    if sought.is_empty() {
        return common.to_vec();
    }
    let added: HashSet<_> =
        side.iter().filter(|it| it.old.is_none()).filter_map(|it| Some(it.new?.hash)).collect();
    let makes_room = |path: &[u8]| {
        !under(side, path).is_empty() || parents(path).any(|dir| at(side, dir).is_some())
    };
    let matters = |it: &&'a Operation| match (it.old, it.new) {
        _ if at(common, &it.at.path).is_some() => true,
        // Another deleted file may claim an addition by equal content, or dispute it by name.
        (Some(old), None) => {
            added.contains(&old.hash) || sought.contains(name(it)) || makes_room(&it.at.path)
        }
        (old, _) => old.is_none(),
    };
    side.iter().filter(matters).collect()
}

fn mixes_kinds(a: &Operation, b: &Operation) -> bool {
    let versions = [a.old, a.new, b.new];
    let links = || versions.iter().flatten().map(|version| version.kind == Kind::Symlink);
    links().any(|link| link) && !links().all(|link| link)
}

/// Whether `side` leaves nothing of a directory that the base has.
fn removes(base: &dyn MergeBase, side: &[Operation], dir: &[u8]) -> Result<bool> {
    let inside = under(side, dir);
    let only_deletes = !inside.is_empty() && inside.iter().all(|it| it.new.is_none());
    Ok(only_deletes && covers(base, inside, dir)?)
}

/// Whether there is an operation for each of the base's files below `dir`.
pub fn covers(base: &dyn MergeBase, operations: &[Operation], dir: &[u8]) -> Result<bool> {
    for (name, version) in base.list(dir)? {
        let path = join(dir, &name);
        let covered = match version {
            Some(_) => at(operations, &path).is_some(),
            None => covers(base, operations, &path)?,
        };
        if !covered {
            return Ok(false);
        }
    }
    Ok(true)
}

fn adds_directly(side: &[Operation], dir: &[u8]) -> bool {
    under(side, dir).iter().any(|it| it.old.is_none() && split(&it.at.path).0 == dir)
}

/// The directories above a path, nearest first, without the root.
pub fn parents(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.rfind_iter("/").map(|slash| &path[..slash])
}

pub fn at<'a, T: Borrow<Operation>>(sorted: &'a [T], path: &[u8]) -> Option<&'a Operation> {
    let found = sorted.binary_search_by(|it| it.borrow().at.path.as_bytes().cmp(path));
    found.ok().map(|index| sorted[index].borrow())
}

/// The operations below a directory other than the root.
pub fn under<'a, T: Borrow<Operation>>(sorted: &'a [T], dir: &[u8]) -> &'a [T] {
    let prefix = [dir, b"/"].concat();
    let rest = &sorted[sorted.partition_point(|it| it.borrow().at.path.as_bytes() < &prefix[..])..];
    &rest[..rest.partition_point(|it| it.borrow().at.path.starts_with(&prefix))]
}
