//! A change set: a base fingerprint and file operations, in one file that holds every byte they
//! name, old and new.
//!
//! ```text
//! magic (12)  format (u32)  content…  footer (JSON)  footer length (u64)
//! ```

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use tempfile::NamedTempFile;

use crate::{Context, Error, Hash, RepoPath, Result};

const MAGIC: &[u8; 12] = b"iop-changes\n";
const FORMAT: u32 = 1;
const HEADER: usize = MAGIC.len() + 4;
/// Room for about two million operations.
const FOOTER_LIMIT: u64 = 1 << 30;

/// The kinds of file that git, and so a change set, can tell apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    File,
    Executable,
    Symlink,
}

impl Kind {
    /// From `st_mode`. `None` for a directory or a special file.
    pub fn of(mode: u32) -> Option<Self> {
        match mode & libc::S_IFMT {
            libc::S_IFLNK => Some(Self::Symlink),
            libc::S_IFREG if mode & 0o100 != 0 => Some(Self::Executable),
            libc::S_IFREG => Some(Self::File),
            _ => None,
        }
    }

    pub fn git_mode(self) -> u32 {
        match self {
            Self::File => 0o100644,
            Self::Executable => 0o100755,
            Self::Symlink => 0o120000,
        }
    }
}

/// What a path holds. The content is the working tree's bytes, or a symlink's target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Version {
    pub kind: Kind,
    pub hash: Hash,
}

impl Version {
    pub fn of(kind: Kind, content: &[u8]) -> Self {
        Self { kind, hash: Hash::of(content) }
    }
}

/// One path's change. Directories are implied: a file that becomes a directory is one deletion and
/// some additions.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    #[serde(flatten)]
    pub at: RepoPath,
    pub old: Option<Version>,
    pub new: Option<Version>,
    /// Permission bits for a file that has no predecessor to take them from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub permissions: Option<u16>,
}

impl Operation {
    pub fn new(at: RepoPath, old: Option<Version>, new: Option<Version>) -> Self {
        Self { at, old, new, permissions: None }
    }

    /// `add`, `delete`, `change`, `mode`, `symlink` or `kind`.
    pub fn verb(&self) -> &'static str {
        let is_link = |version: Version| version.kind == Kind::Symlink;
        match (self.old, self.new) {
            (None, _) => "add",
            (_, None) => "delete",
            (Some(old), Some(new)) if is_link(old) != is_link(new) => "kind",
            (Some(old), _) if is_link(old) => "symlink",
            (Some(old), Some(new)) if old.hash == new.hash => "mode",
            _ => "change",
        }
    }

    pub fn inverse(&self) -> Self {
        Self { old: self.new, new: self.old, ..self.clone() }
    }
}

/// Anything that can give content by its hash.
pub trait Contents {
    fn content(&self, hash: Hash) -> Result<Bytes>;
}

impl<F: Fn(Hash) -> Result<Bytes>> Contents for F {
    fn content(&self, hash: Hash) -> Result<Bytes> {
        self(hash)
    }
}

#[derive(Serialize, Deserialize)]
struct Footer {
    base: Hash,
    operations: Vec<Operation>,
    /// Hash and length of each content, in file order.
    contents: Vec<(Hash, u64)>,
}

#[derive(Debug, Clone)]
pub struct ChangeSet {
    /// Its name: the hash of `base` and `operations`.
    pub hash: Hash,
    /// The fingerprint of the source that it applies to.
    pub base: Hash,
    /// Sorted by place, one for each.
    pub operations: Vec<Operation>,
    contents: HashMap<Hash, Bytes>,
    bytes: Bytes,
}

impl ChangeSet {
    /// Writes a change set into `dir`, taking each content that the operations name from `from`.
    pub fn create(
        dir: &Path,
        base: Hash,
        mut operations: Vec<Operation>,
        from: &dyn Contents,
    ) -> Result<Self> {
        operations.sort_by(|a, b| a.at.cmp(&b.at));
        let path = Self::path(dir, Self::name(base, &operations));
        let mut file = BufWriter::new(NamedTempFile::new_in(dir).at("write in", dir)?);
        file.write_all(&[&MAGIC[..], &FORMAT.to_le_bytes()].concat()).at("write", &path)?;
        let mut seen = FxHashSet::default();
        let mut contents = Vec::new();
        for operation in &operations {
            for Version { hash, .. } in [operation.old, operation.new].into_iter().flatten() {
                if !seen.insert(hash) {
                    continue;
                }
                let content = from.content(hash)?;
                if Hash::of(&content) != hash {
                    return Err(Error::new(format!("{} changed while it was read", operation.at))
                        .hint("stop what writes to it, then run this again"));
                }
                file.write_all(&content).at("write", &path)?;
                contents.push((hash, content.len() as u64));
            }
        }
        let footer = serde_json::to_vec(&Footer { base, operations, contents })?;
        file.write_all(&footer).at("write", &path)?;
        file.write_all(&(footer.len() as u64).to_le_bytes()).at("write", &path)?;
        let file = file.into_inner().map_err(|error| error.into_error()).at("write", &path)?;
        crate::durable::persist(file, &path)?;
        Self::open(&path)
    }

    /// The hash that a change set of these sorted operations has.
    pub fn name(base: Hash, operations: &[Operation]) -> Hash {
        let mut hasher = blake3::Hasher::new_derive_key("iop-agent change set 1");
        hasher.update(&base.0);
        for operation in operations {
            hasher.update(operation.at.repository.as_bytes()).update(b"\0");
            hasher.update(&operation.at.path).update(b"\0");
            for version in [operation.old, operation.new] {
                hasher.update(&version.map_or(0, |it| it.kind.git_mode()).to_le_bytes());
                hasher.update(&version.map(|it| it.hash).unwrap_or_default().0);
            }
            hasher.update(&operation.permissions.unwrap_or(u16::MAX).to_le_bytes());
        }
        hasher.finalize().into()
    }

    pub fn path(dir: &Path, hash: Hash) -> PathBuf {
        dir.join(hash.to_string())
    }

    pub fn open(path: &Path) -> Result<Self> {
        let bytes =
            File::open(path).and_then(|file| crate::durable::map(&file)).at("read", path)?;
        Self::parse(bytes).at("read", path)
    }

    /// Reads a change set, and checks its structure and every path. [`Self::verify`] checks content.
    pub fn parse(bytes: Bytes) -> Result<Self> {
        let damaged = |why: &str| Error::new(format!("the change set is damaged: {why}"));
        let rest = bytes.strip_prefix(MAGIC).ok_or_else(|| Error::new("not a change set"))?;
        let (format, rest) = rest.split_first_chunk().ok_or_else(|| damaged("cut short"))?;
        let format = u32::from_le_bytes(*format);
        if format != FORMAT {
            return Err(Error::newer_format("the change set", format, FORMAT));
        }
        let (rest, length) = rest.split_last_chunk().ok_or_else(|| damaged("cut short"))?;
        let length = u64::from_le_bytes(*length);
        if length > FOOTER_LIMIT.min(rest.len() as u64) {
            return Err(damaged("cut short"));
        }
        let (body, footer) = rest.split_at(rest.len() - length as usize);
        let footer: Footer =
            serde_json::from_slice(footer).map_err(|error| damaged(&error.to_string()))?;

        let mut body = bytes.slice(HEADER..HEADER + body.len());
        let mut contents = HashMap::with_capacity(footer.contents.len());
        for (hash, length) in footer.contents {
            if length > body.len() as u64 {
                return Err(damaged("content is missing"));
            }
            contents.insert(hash, body.split_to(length as usize));
        }
        let Footer { base, operations, .. } = footer;
        if !body.is_empty() || !operations.is_sorted_by(|a, b| a.at < b.at) {
            return Err(damaged("its parts are out of order"));
        }
        for operation in &operations {
            if !operation.at.is_safe() {
                let path = &operation.at;
                return Err(Error::new(format!("{path} leaves its repository or enters .git")));
            }
            let mut versions = [operation.old, operation.new].into_iter().flatten();
            if operation.old == operation.new
                || operation.permissions.is_some_and(|bits| bits > 0o777)
                || !versions.all(|version| contents.contains_key(&version.hash))
            {
                return Err(damaged(&format!("the operation on {} is invalid", operation.at)));
            }
        }
        Ok(Self { hash: Self::name(base, &operations), base, operations, contents, bytes })
    }

    /// Checks every content against its hash.
    pub fn verify(&self) -> Result<()> {
        match self.contents.iter().all(|(hash, content)| Hash::of(content) == *hash) {
            true => Ok(()),
            false => Err(Error::new("the change set is damaged: content does not match its hash")),
        }
    }

    /// The whole file.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn get(&self, hash: Hash) -> Option<Bytes> {
        self.contents.get(&hash).cloned()
    }
}

impl Contents for ChangeSet {
    fn content(&self, hash: Hash) -> Result<Bytes> {
        self.get(hash).ok_or_else(|| Error::new(format!("the change set lacks content {hash}")))
    }
}
