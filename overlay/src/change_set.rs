//! A change set: a base fingerprint and file operations, in one file that holds every byte they
//! name, old and new.
//!
//! ```text
//! magic (12)  format (u32)  content…  footer (JSON)  footer length (u64)
//! ```

use std::collections::HashMap;
use std::io::{BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use iop_base::{Context, Error, Result};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::content::{ContentRef, Contents};
use crate::durable;
use crate::hash::Hash;
use crate::operation::{Operation, Version};

const MAGIC: &[u8; 12] = b"iop-changes\n";
/// Format 2 adds `directories` to an operation. A change set that has none is written as format 1.
const FORMAT: u32 = 2;
const HEADER: u64 = MAGIC.len() as u64 + 4;
const TRAILER: u64 = 8;
/// Room for about two million operations.
const FOOTER_LIMIT: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
struct ChangeSetFooter {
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
    contents: Arc<HashMap<Hash, ContentRef>>,
    file: ContentRef,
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
        let format = if operations.iter().all(|it| it.directories.is_empty()) { 1 } else { FORMAT };
        file.write_all(&[&MAGIC[..], &format.to_le_bytes()].concat()).at("write", &path)?;
        tracing::debug!(path = %path.display(), operations = operations.len(), "write a change set");
        let mut seen = FxHashSet::default();
        let mut contents = Vec::new();
        for operation in &operations {
            for Version { hash, .. } in [operation.old, operation.new].into_iter().flatten() {
                if !seen.insert(hash) {
                    continue;
                }
                let content = from.locate(hash)?;
                if content.copy_to(&mut file).at("write", &path)? != hash {
                    return Err(Error::new(format!("{} changed while it was read", operation.at))
                        .hint("stop what writes to it, then run this again"));
                }
                contents.push((hash, content.len()));
            }
        }
        let footer = serde_json::to_vec(&ChangeSetFooter { base, operations, contents })?;
        file.write_all(&footer).at("write", &path)?;
        file.write_all(&(footer.len() as u64).to_le_bytes()).at("write", &path)?;
        let file = file.into_inner().map_err(|error| error.into_error()).at("write", &path)?;
        durable::persist(file, &path)?;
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
            for mode in &operation.directories {
                // No repository's id starts with this byte, since it is not UTF-8.
                hasher.update(&[0xff]).update(&mode.to_le_bytes());
            }
        }
        hasher.finalize().into()
    }

    pub fn path(dir: &Path, hash: Hash) -> PathBuf {
        dir.join(hash.to_string())
    }

    pub fn open(path: &Path) -> Result<Self> {
        let length = path.metadata().at("read", path)?.len();
        Self::parse(ContentRef::in_file(path, 0, length)).at("read", path)
    }

    /// Reads the operations, and checks the structure and every path. [`Self::verify`] checks
    /// content.
    pub fn parse(file: impl Into<ContentRef>) -> Result<Self> {
        let file = file.into();
        let damaged = |why: &str| Error::new(format!("the change set is damaged: {why}"));
        let header = file.slice(0, HEADER).bytes()?;
        let format = header.strip_prefix(MAGIC).ok_or_else(|| Error::new("not a change set"))?;
        let format = u32::from_le_bytes(format.try_into().map_err(|_| damaged("cut short"))?);
        if !(1..=FORMAT).contains(&format) {
            return Err(Error::newer_format("the change set", format, FORMAT));
        }
        let rest = file.len().checked_sub(HEADER + TRAILER).ok_or_else(|| damaged("cut short"))?;
        let length = file.slice(HEADER + rest, TRAILER).bytes()?;
        let length = u64::from_le_bytes(length[..].try_into()?);
        if length > FOOTER_LIMIT.min(rest) {
            return Err(damaged("cut short"));
        }
        let mut body = file.slice(HEADER, rest - length);
        let footer = BufReader::new(file.slice(HEADER + body.len(), length).reader());
        let footer: ChangeSetFooter =
            serde_json::from_reader(footer).map_err(|error| damaged(&error.to_string()))?;

        let mut contents = HashMap::with_capacity(footer.contents.len());
        for (hash, length) in footer.contents {
            if length > body.len() {
                return Err(damaged("content is missing"));
            }
            contents.insert(hash, body.slice(0, length));
            body = body.slice(length, u64::MAX);
        }
        let ChangeSetFooter { base, operations, .. } = footer;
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
                || operation
                    .permissions
                    .iter()
                    .chain(&operation.directories)
                    .any(|&bits| bits > 0o777)
                || !versions.all(|version| contents.contains_key(&version.hash))
            {
                return Err(damaged(&format!("the operation on {} is invalid", operation.at)));
            }
        }
        let (hash, contents) = (Self::name(base, &operations), Arc::new(contents));
        Ok(Self { hash, base, operations, contents, file })
    }

    /// Checks every content against its hash.
    pub fn verify(&self) -> Result<()> {
        for (hash, content) in self.contents.iter() {
            if content.hash()? != *hash {
                return Err(Error::new(
                    "the change set is damaged: content does not match its hash",
                ));
            }
        }
        Ok(())
    }

    /// The whole file.
    pub fn file(&self) -> &ContentRef {
        &self.file
    }

    /// Writes a copy into `dir`, and checks its content on the way.
    pub fn copy_into(&self, dir: &Path) -> Result<Self> {
        Self::create(dir, self.base, self.operations.clone(), self)
    }

    /// Where a content is, if the change set holds it.
    pub fn find(&self, hash: Hash) -> Option<ContentRef> {
        self.contents.get(&hash).cloned()
    }
}

impl Contents for ChangeSet {
    fn locate(&self, hash: Hash) -> Result<ContentRef> {
        self.find(hash).ok_or_else(|| Error::new(format!("the change set lacks content {hash}")))
    }
}
