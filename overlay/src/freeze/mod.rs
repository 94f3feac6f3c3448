//! Freezing: from what a view holds to a change set. It reads the view as a directory, so it is
//! the same for every backing, and looks only at paths that were touched.

mod carry;
mod commits;
mod source;

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use bstr::BString;
use bytes::Bytes;
use rustix::fs::CWD;
use rustix::io::Errno;

use crate::path::{self, as_bytes};
use crate::snapshot::LeftOut;
use crate::stat::Stat;
use crate::store::Blob;
use crate::{ChangeSet, Context, Error, Hash, Kind, Operation, Result, Snapshot, Version, View};
pub use commits::{moved_submodules, reverted, save_commits};
use source::{Directories, Verdict};

/// A view's source changes at one moment.
#[derive(Debug, Default)]
pub struct Frozen {
    pub base: Hash,
    /// Sorted.
    pub operations: Vec<Operation>,
    /// What was written and will not land. An ignored directory stands for all that is in it.
    pub left_out: Vec<LeftOut>,
    /// Every touched tree path that is no source, those in ignored directories too.
    pub ignored: Vec<BString>,
    /// The source tree paths that were touched, and are as they were pinned again.
    pub restored: Vec<BString>,
    /// The touched tree paths in git's metadata.
    pub git: Vec<BString>,
    pinned: HashMap<Hash, Blob>,
    written: HashMap<Hash, PathBuf>,
}

fn read(path: &Path) -> Result<Bytes> {
    let content = match fs::read_link(path) {
        Ok(target) => Ok(as_bytes(&target).to_vec()),
        Err(_) => fs::read(path),
    };
    content.map(Bytes::from).map_err(|error| {
        let denied = error.kind() == ErrorKind::PermissionDenied;
        let error = Error::new(format!("cannot read {}: {error}", path.display()));
        if denied { error.hint("make it readable, or remove it, and submit again") } else { error }
    })
}

impl View {
    /// `snapshot` is the view's own, and the view is ready.
    pub fn freeze(&self, snapshot: &Snapshot) -> Result<Frozen> {
        let mut frozen = Frozen { base: snapshot.fingerprint(), ..Frozen::default() };
        let is_git = |path: &BString| path::names(path).any(|it| it.eq_ignore_ascii_case(b".git"));
        let touched: Vec<_>;
        (frozen.git, touched) = self.touched(snapshot)?.into_iter().partition(is_git);
        let mut directories = Directories::new(self, snapshot, &frozen.git);
        let mut left_out = BTreeMap::new();
        for tree_path in touched {
            let old = snapshot.source(&tree_path);
            if old.is_none()
                && let Some(root) = directories.ignored_parent(&tree_path)?
            {
                left_out.insert(root, "ignored");
                frozen.ignored.push(tree_path);
                continue;
            }
            let real = path::under(&self.root(), &tree_path);
            let stat = match directories.is_real(path::split(&tree_path).0)? {
                true => look(&real)?,
                false => None,
            };
            if old.is_none() {
                match directories.judge(&tree_path, stat.as_ref())? {
                    Verdict::Source => {}
                    Verdict::Nothing => continue,
                    Verdict::LeftOut(reason) => {
                        left_out.insert(tree_path.clone(), reason);
                        frozen.ignored.push(tree_path);
                        continue;
                    }
                }
            }
            let Some(at) = snapshot.scope().locate(&tree_path) else { continue };
            let kind = stat.and_then(|stat| Kind::of(stat.mode));
            let new = kind.map(|kind| read(&real).map(|it| Version::of(kind, &it))).transpose()?;
            let mut operation = Operation::new(at, old.and_then(|entry| entry.version()), new);
            if operation.old == operation.new {
                frozen.restored.extend(operation.old.map(|_| tree_path));
                continue;
            }
            if let Some(stat) = stat.filter(|stat| stat.is_file() && old.is_none()) {
                operation.permissions = Some((stat.mode & 0o777) as u16);
            }
            frozen.pinned.extend(old.map(|entry| (entry.blob.hash, entry.blob)));
            frozen.written.extend(new.map(|new| (new.hash, real)));
            frozen.operations.push(operation);
        }
        frozen.operations.sort_by(|a, b| a.at.cmp(&b.at));
        let left_out = left_out.into_iter();
        frozen.left_out =
            left_out.map(|(path, why)| LeftOut { path, reason: why.into() }).collect();
        Ok(frozen)
    }
}

/// Only a plain "not there" is absence. Any other error must not freeze as a deletion.
fn look(real: &Path) -> Result<Option<Stat>> {
    match Stat::at(CWD, as_bytes(real)) {
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
        stat => stat.map(Some).at("read", real),
    }
}

impl Frozen {
    /// The hash of the change set that this is.
    pub fn hash(&self) -> Hash {
        ChangeSet::name(self.base, &self.operations)
    }

    /// Any content that the operations name. New content is read from the view again.
    pub fn content(&self, snapshot: &Snapshot, hash: Hash) -> Result<Bytes> {
        match (self.pinned.get(&hash), self.written.get(&hash)) {
            (Some(blob), _) => snapshot.store.read(blob).at("read", snapshot.store.dir()),
            (_, Some(path)) => read(path),
            _ => Err(Error::new(format!("the view has no content {hash}"))),
        }
    }

    /// Writes the change set into `dir`.
    pub fn save(&self, snapshot: &Snapshot, dir: &Path) -> Result<ChangeSet> {
        ChangeSet::create(dir, self.base, self.operations.clone(), &|it| self.content(snapshot, it))
    }
}
