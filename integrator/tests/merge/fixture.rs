//! Merges of trees that are written out in the test.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::process::Command;

use bstr::{BString, ByteSlice};
use bytes::Bytes;
use iop_integrator::merge::{MergeBase, RepositoryMerge, RepositoryMergeResult};
use iop_overlay::path::below;
use iop_overlay::{Hash, Kind, Operation, RepoPath, Result, Version};
use tempfile::TempDir;

/// As content, deletes the path.
pub const GONE: &str = "<gone>";

/// Paths and their content. `-> target` is a symlink, and a file that starts with `#!` is executable.
pub type Files<'a> = &'a [(&'a str, &'a str)];

/// Thirty numbered lines, some of them replaced.
pub fn text(edits: &[(usize, &str)]) -> String {
    let line = |number| match edits.iter().find(|(at, _)| *at == number) {
        Some((_, text)) => format!("{text}\n"),
        None => format!("line {number}\n"),
    };
    (1..=30).map(line).collect()
}

pub struct Repository {
    pub root: PathBuf,
    _dir: TempDir,
}

pub struct Outcome {
    pub merged: RepositoryMergeResult,
    pub files: BTreeMap<String, String>,
    /// How many contents and listings were read.
    pub reads: usize,
}

struct Listing<'a>(BTreeMap<BString, Version>, &'a Cell<usize>);

impl Repository {
    /// One with no commit, at a path that a shell or a placeholder would trip over.
    pub fn new(options: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let repository = Self { root: dir.path().join("it's 100%A $x"), _dir: dir };
        std::fs::create_dir(&repository.root).unwrap();
        repository.git(&[&["init", "-q"], options].concat());
        repository
    }

    pub fn with(settings: &[(&str, &str)]) -> Self {
        let repository = Self::new(&[]);
        settings.iter().for_each(|(key, value)| repository.git(&["config", key, value]));
        repository
    }

    fn git(&self, arguments: &[&str]) {
        let status = Command::new("git").current_dir(&self.root).args(arguments).status();
        assert!(status.unwrap().success());
    }

    /// `ours` and `theirs` give only what they change.
    pub fn merge(&self, base: Files, ours: Files, theirs: Files) -> Outcome {
        self.try_merge(base, ours, theirs).unwrap()
    }

    pub fn try_merge(&self, base: Files, ours: Files, theirs: Files) -> Result<Outcome> {
        let all = [base, ours, theirs].concat();
        let store: HashMap<_, _> = all.iter().map(|(_, it)| (version(it).hash, *it)).collect();
        let reads = Cell::new(0);
        let contents = |hash: Hash| {
            reads.set(reads.get() + 1);
            Ok(Bytes::from(store[&hash].to_string()))
        };
        let listing = base.iter().map(|(path, content)| ((*path).into(), version(content)));
        let listing = Listing(listing.collect(), &reads);
        let merge = RepositoryMerge {
            repository: ".",
            root: &self.root,
            base: &listing,
            ours: &listing.operations(ours),
            theirs: &listing.operations(theirs),
            contents: &contents,
            labels: ("workspace", "task"),
        };
        let merged = merge.run(&|| Ok(self.root.clone()))?;
        let mut files: BTreeMap<String, String> =
            base.iter().chain(ours).map(|&(path, content)| (path.into(), content.into())).collect();
        files.retain(|_, content| content != GONE);
        for Operation { at, old, new, .. } in &merged.operations {
            let path = at.path.to_string();
            assert_eq!(files.remove(&path).map(|it| version(&it).hash), old.map(|it| it.hash));
            if let Some(Version { hash, .. }) = new {
                let made = merged.contents.get(hash).map(|it| it.to_str_lossy().into());
                files.insert(path, made.unwrap_or_else(|| store[hash].into()));
            }
        }
        Ok(Outcome { merged, files, reads: reads.get() })
    }
}

pub fn merge(base: Files, ours: Files, theirs: Files) -> Outcome {
    Repository::new(&[]).merge(base, ours, theirs)
}

fn version(content: &str) -> Version {
    let kind = match content.get(..2) {
        Some("->") => Kind::Symlink,
        Some("#!") => Kind::Executable,
        _ => Kind::File,
    };
    Version::of(kind, content.as_bytes())
}

impl Outcome {
    /// The content of `path` after a merge without conflicts.
    #[track_caller]
    pub fn clean(&self, path: &str) -> &str {
        assert_eq!(self.merged.conflicts, []);
        &self.files[path]
    }

    /// The one conflict, as `reason: paths`.
    #[track_caller]
    pub fn conflict(&self) -> String {
        let [conflict] = &self.merged.conflicts[..] else { panic!("{:?}", self.merged.conflicts) };
        let paths: Vec<_> = conflict.paths.iter().map(RepoPath::to_string).collect();
        format!("{}: {}", conflict.reason, paths.join(" "))
    }
}

impl Listing<'_> {
    /// Each addition asks for the permissions 0o600.
    fn operations(&self, files: Files) -> Vec<Operation> {
        let operation = |(path, content): (&str, &str)| {
            let old = self.0.get(path.as_bytes()).copied();
            let new = (content != GONE).then(|| version(content));
            let permissions = old.is_none().then_some(0o600);
            Operation { permissions, ..Operation::new(RepoPath::new(".", path), old, new) }
        };
        BTreeMap::from_iter(files.iter().copied()).into_iter().map(operation).collect()
    }
}

impl MergeBase for Listing<'_> {
    fn list(&self, dir: &[u8]) -> Result<Vec<(BString, Option<Version>)>> {
        self.1.set(self.1.get() + 1);
        let (mut entries, mut dirs) = (Vec::new(), BTreeSet::new());
        for (path, version) in &self.0 {
            let Some(rest) = below(dir, path).filter(|rest| !rest.is_empty()) else { continue };
            match rest.split_once_str("/") {
                Some((name, _)) => _ = dirs.insert(name),
                None => entries.push((rest.into(), Some(*version))),
            }
        }
        // A directory that holds nothing but ignored files.
        dirs.extend((!entries.is_empty()).then_some(&b"ignored"[..]));
        Ok(entries.into_iter().chain(dirs.into_iter().map(|name| (name.into(), None))).collect())
    }

    fn version(&self, path: &[u8]) -> Result<Option<Version>> {
        Ok(self.0.get(path).copied())
    }
}
