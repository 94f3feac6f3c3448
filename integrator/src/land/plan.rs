//! Comparing operations with the disk, and deciding where each one's temporary names go.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;

use iop_overlay::path::{self, ancestors, printable};
use iop_overlay::{Error, Operation, RepoPath, Result};
use rustix::fs::{self, AtFlags};
use serde::{Deserialize, Serialize};

use super::obstacle::Obstacle;
use super::tree::{self, FileAccess, OnDisk, WorkTree, WorkTrees};

/// An operation, and what was on disk around it before the landing.
#[derive(Debug, Serialize, Deserialize)]
pub struct PlannedOperation {
    pub operation: Operation,
    /// Its repository's place in the landing order.
    pub root: usize,
    /// How many bytes of the path name its home: the nearest directory above it that is there both
    /// before and during the landing.
    pub home: usize,
    /// Of the old file.
    pub access: Option<FileAccess>,
    /// The disk already holds the new version.
    pub skipped: bool,
    /// A directory stands where the new file goes.
    pub replaces_directory: bool,
}

impl PlannedOperation {
    pub fn path(&self) -> &[u8] {
        &self.operation.at.path
    }

    pub fn home(&self) -> &[u8] {
        &self.path()[..self.home]
    }

    /// The directories between the file and its home, nearest first.
    pub fn below_home(&self) -> impl Iterator<Item = &[u8]> {
        ancestors(self.path()).take_while(|dir| dir.len() > self.home)
    }
}

pub struct WritePlan {
    /// In landing order: by repository, and there deletions first.
    pub entries: Vec<PlannedOperation>,
    pub obstacles: Vec<Obstacle>,
}

impl WritePlan {
    pub fn new(trees: &WorkTrees, operations: &[Operation]) -> Result<Self> {
        let others = ChangedPlaces::new(operations);
        let mut plan = Self { entries: Vec::with_capacity(operations.len()), obstacles: vec![] };
        for operation in operations {
            others.check(operation)?;
            let at = &operation.at;
            let mut entry = PlannedOperation {
                operation: operation.clone(),
                root: trees.position(&at.repository)?,
                home: 0,
                access: None,
                skipped: false,
                replaces_directory: false,
            };
            let obstacle = examine(&trees[entry.root], &others, &mut entry)
                .unwrap_or_else(|error| Some(unreadable(at, &error)));
            plan.obstacles.extend(obstacle);
            plan.entries.push(entry);
        }
        plan.entries.sort_by_key(|entry| (entry.root, entry.operation.new.is_some()));
        Ok(plan)
    }
}

pub fn unreadable(at: &RepoPath, error: &io::Error) -> Obstacle {
    Obstacle::unwritable(at, format!("cannot be read: {error}"))
}

/// The obstacle, when `found` stands where the operation's old version should.
pub fn unexpected(operation: &Operation, found: OnDisk) -> Obstacle {
    let obstacle = if found == OnDisk::Busy { Obstacle::unwritable } else { Obstacle::drift };
    obstacle(&operation.at, found.against(operation.old))
}

/// Whether each place in the change set ends up with a file.
struct ChangedPlaces<'a>(HashMap<(&'a str, &'a [u8]), bool>);

impl<'a> ChangedPlaces<'a> {
    fn new(operations: &'a [Operation]) -> Self {
        let place = |at: &'a RepoPath| (at.repository.as_str(), at.path.as_slice());
        Self(operations.iter().map(|it| (place(&it.at), it.new.is_some())).collect())
    }

    fn deletes(&self, beside: &RepoPath, path: &[u8]) -> bool {
        self.0.get(&(beside.repository.as_str(), path)) == Some(&false)
    }

    /// The directory above `at` in whose place the change set puts a file.
    fn file_above<'p>(&self, at: &'p RepoPath) -> Option<&'p [u8]> {
        ancestors(&at.path).find(|dir| self.0.get(&(at.repository.as_str(), *dir)) == Some(&true))
    }

    fn check(&self, Operation { at, new, .. }: &Operation) -> Result<()> {
        if !at.is_safe() {
            return Err(Error::new(format!("{at} leaves its repository or enters .git")));
        }
        if new.is_some() && self.file_above(at).is_some() {
            return Err(Error::new(format!("the change set puts {at} below one of its files")));
        }
        Ok(())
    }
}

/// Fills in the entry from the disk.
fn examine(
    tree: &WorkTree,
    others: &ChangedPlaces,
    entry: &mut PlannedOperation,
) -> io::Result<Option<Obstacle>> {
    let operation = &entry.operation;
    let at = &operation.at;
    let (parent, name) = path::split(&at.path);
    let (nearest, dir) = tree.nearest(parent)?;
    let found = if nearest == parent { tree::look_closed(&dir, name)? } else { OnDisk::Absent };
    entry.home = others.file_above(at).map_or(nearest, |file| path::split(file).0).len();
    if found.is(operation.new) || found == OnDisk::Busy && tree.look(&at.path)?.is(operation.new) {
        entry.skipped = true;
        return Ok(None);
    }
    if !found.is(operation.old) {
        return Ok(Some(unexpected(operation, found)));
    }
    match found {
        OnDisk::File(_, access) => entry.access = Some(access),
        OnDisk::Directory => {
            entry.replaces_directory = true;
            if let Some(obstacle) = occupied(tree, others, at)? {
                return Ok(Some(obstacle));
            }
        }
        _ => {}
    }
    if let Some(first) = path::names(&parent[nearest.len()..]).next() {
        let path = path::join(nearest, first);
        if !others.deletes(at, &path) && tree::look(&dir, first)? != OnDisk::Absent {
            return Ok(Some(Obstacle::drift(at, format!("{} is no directory", printable(&path)))));
        }
    }
    Ok(read_only(at, nearest, &dir))
}

/// What keeps the directory at `at` from making way for a file.
fn occupied(
    tree: &WorkTree,
    others: &ChangedPlaces,
    at: &RepoPath,
) -> io::Result<Option<Obstacle>> {
    let (dirs, files) = tree.walk(&at.path)?;
    if let Some(file) = files.iter().filter(|file| !others.deletes(at, file)).min() {
        let reason = format!("is a directory that holds {}", printable(file));
        return Ok(Some(Obstacle::drift(at, reason)));
    }
    for dir in &dirs {
        let (path, parent) = tree.nearest(path::split(dir).0)?;
        if let Some(obstacle) = read_only(at, path, &parent) {
            return Ok(Some(obstacle));
        }
    }
    Ok(None)
}

fn read_only(at: &RepoPath, path: &[u8], dir: &OwnedFd) -> Option<Obstacle> {
    let needs = fs::Access::WRITE_OK | fs::Access::EXEC_OK;
    let errno = fs::accessat(dir, ".", needs, AtFlags::EACCESS).err()?;
    let path = printable(if path.is_empty() { b"." } else { path });
    Some(Obstacle::unwritable(at, format!("cannot write in the directory {path}: {errno}")))
}
