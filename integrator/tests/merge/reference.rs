//! Runs one merge of three commits through both `RepositoryMerge` and `git merge-tree`, and compares them.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::process::Command;

use bstr::{BString, ByteSlice};
use gix::ObjectId;
use gix::objs::tree::EntryMode;
use iop_integrator::merge::{MergeBase, RepositoryMerge, RepositoryMergeResult};
use iop_overlay::path::{as_path, join, split};
use iop_overlay::{ContentRef, Contents, Error, Hash, Kind, Operation, RepoPath, Result, Version};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    SameTree,
    BothConflict,
    OnlyWeConflict,
    OnlyGitConflicts,
    OtherTree,
}

pub struct Comparison {
    pub verdict: Verdict,
    pub merged: RepositoryMergeResult,
    /// From ours to git's result.
    pub expected: Vec<Operation>,
}

/// The bytes that a checkout writes for a path's blob.
pub type Checkout = fn(&[u8], Vec<u8>) -> Vec<u8>;

type Entry = (EntryMode, ObjectId);

pub struct Reference {
    root: PathBuf,
    git: gix::Repository,
    checkout: Checkout,
    hashes: RefCell<HashMap<(BString, ObjectId), Hash>>,
    blobs: RefCell<HashMap<Hash, (BString, ObjectId)>>,
}

struct Tree<'a>(&'a Reference, ObjectId);

impl Reference {
    pub fn open(root: &Path, checkout: Checkout) -> Result<Self> {
        let (hashes, blobs) = Default::default();
        Ok(Self { root: root.into(), git: gix::open(root)?, checkout, hashes, blobs })
    }

    /// Git's exit status and what it printed. A status above 1 is an error.
    pub fn git(&self, arguments: &[&str]) -> Result<(bool, String)> {
        let output = Command::new("git").arg("-C").arg(&self.root).args(arguments).output()?;
        match output.status.code() {
            Some(code @ (0 | 1)) => Ok((code == 0, output.stdout.to_str_lossy().into())),
            _ => Err(Error::new(format!("git {arguments:?}: {}", output.stderr.trim().as_bstr()))),
        }
    }

    /// `None` if both sides changed one submodule, which a change set cannot hold.
    pub fn compare(&self, commits @ [base, ours, theirs]: [&str; 3]) -> Result<Option<Comparison>> {
        let [from, to_ours, to_theirs] = commits.map(|commit| self.tree(commit));
        let (from, to_ours) = (from?, to_ours?);
        let (our_operations, our_modules) = self.diff(from, to_ours)?;
        let (their_operations, their_modules) = self.diff(from, to_theirs?)?;
        if our_modules.iter().any(|path| their_modules.contains(path)) {
            return Ok(None);
        }
        let (attributes, base) = (format!("--attr-source={ours}"), format!("--merge-base={base}"));
        let (clean, output) =
            self.git(&[&attributes, "merge-tree", "--write-tree", &base, ours, theirs])?;
        let result = self.tree(output.lines().next().unwrap_or_default())?;
        let (expected, _) = self.diff(to_ours, result)?;
        let merge = RepositoryMerge {
            repository: ".",
            root: &self.root,
            base: &Tree(self, from),
            ours: &our_operations,
            theirs: &their_operations,
            contents: self,
            labels: (ours, theirs),
        };
        let merged = merge.run(&|| Ok(self.root.clone()))?;
        let verdict = match (merged.conflicts.is_empty(), clean) {
            (true, true) if merged.operations == expected => Verdict::SameTree,
            (true, true) => Verdict::OtherTree,
            (true, false) => Verdict::OnlyGitConflicts,
            (false, true) => Verdict::OnlyWeConflict,
            (false, false) => Verdict::BothConflict,
        };
        Ok(Some(Comparison { verdict, merged, expected }))
    }

    fn tree(&self, name: &str) -> Result<ObjectId> {
        Ok(self.git.find_object(ObjectId::from_hex(name.as_bytes())?)?.peel_to_tree()?.id)
    }

    fn entries(&self, tree: Option<ObjectId>) -> Result<BTreeMap<BString, Entry>> {
        let Some(tree) = tree else { return Ok(BTreeMap::new()) };
        let tree = self.git.find_tree(tree)?;
        let entries = tree.decode()?.entries.into_iter();
        Ok(entries.map(|it| (it.filename.into(), (it.mode, it.oid.into()))).collect())
    }

    fn read(&self, path: &[u8], id: ObjectId) -> Result<Vec<u8>> {
        Ok((self.checkout)(path, self.git.find_blob(id)?.take_data()))
    }

    fn version(&self, path: &[u8], entry: Option<Entry>) -> Result<Option<Version>> {
        let file = entry.and_then(|(mode, id)| Some((Kind::of(mode.value().into())?, id)));
        let Some((kind, id)) = file else { return Ok(None) };
        let key = (BString::from(path), id);
        let known = self.hashes.borrow().get(&key).copied();
        let hash = known.map_or_else(|| self.read(path, id).map(|it| Hash::of(&it)), Ok)?;
        self.blobs.borrow_mut().insert(hash, key.clone());
        self.hashes.borrow_mut().insert(key, hash);
        Ok(Some(Version { kind, hash }))
    }

    /// The operations between two trees, and the submodules that changed.
    fn diff(&self, from: ObjectId, to: ObjectId) -> Result<(Vec<Operation>, Vec<BString>)> {
        let (mut operations, mut modules) = (Vec::new(), Vec::new());
        let mut pending = vec![(BString::default(), [Some(from), Some(to)])];
        while let Some((dir, [from, to])) = pending.pop() {
            let (from, to) = (self.entries(from)?, self.entries(to)?);
            for name in from.keys().chain(to.keys().filter(|name| !from.contains_key(*name))) {
                let pair = [from.get(name).copied(), to.get(name).copied()];
                if pair[0] == pair[1] {
                    continue;
                }
                let path = join(&dir, name);
                let (old, new) = (self.version(&path, pair[0])?, self.version(&path, pair[1])?);
                if old != new {
                    operations.push(Operation::new(RepoPath::new(".", &path), old, new));
                }
                if pair.iter().flatten().any(|(mode, _)| mode.is_commit()) {
                    modules.push(path.clone());
                }
                pending.push((path, pair.map(|it| Some(it.filter(|it| it.0.is_tree())?.1))));
            }
        }
        operations.sort_by(|a, b| a.at.cmp(&b.at));
        Ok((operations, modules))
    }
}

impl Contents for Reference {
    fn locate(&self, hash: Hash) -> Result<ContentRef> {
        let (path, id) = self.blobs.borrow().get(&hash).cloned().ok_or(Error::new("no content"))?;
        Ok(self.read(&path, id)?.into())
    }
}

impl Tree<'_> {
    fn entries(&self, dir: &[u8]) -> Result<BTreeMap<BString, Entry>> {
        if dir.is_empty() {
            return self.0.entries(Some(self.1));
        }
        let entry = self.0.git.find_tree(self.1)?.lookup_entry_by_path(as_path(dir))?;
        self.0.entries(entry.filter(|it| it.mode().is_tree()).map(|it| it.object_id()))
    }
}

impl MergeBase for Tree<'_> {
    fn list(&self, dir: &[u8]) -> Result<Vec<(BString, Option<Version>)>> {
        let entry = |(name, entry): (BString, Entry)| {
            let version = self.0.version(&join(dir, &name), Some(entry))?;
            Ok((name, version))
        };
        self.entries(dir)?.into_iter().map(entry).collect()
    }

    fn version(&self, path: &[u8]) -> Result<Option<Version>> {
        let (dir, name) = split(path);
        self.0.version(path, self.entries(dir)?.get(name.as_bstr()).copied())
    }
}
