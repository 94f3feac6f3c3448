//! Operations as a patch that people read and `git apply` takes.

use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
use iop_overlay::path::{self, printable};
use iop_overlay::{Contents, Kind, Operation, Result, Scope, Version};
use serde::{Deserialize, Serialize};
use similar::{ChangeTag, TextDiff};

/// Larger files count as binary.
const TEXT_LIMIT: usize = 16 << 20;
/// After this long a diff is still right, but may be longer than it need be.
const PATIENCE: Duration = Duration::from_secs(1);
const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub files: u64,
    /// Lines.
    pub added: u64,
    pub removed: u64,
}

/// One file's content before and after.
struct Pair(Bytes, Bytes);

impl Pair {
    fn read(old: Option<Version>, new: Option<Version>, contents: &dyn Contents) -> Result<Self> {
        let read =
            |it: Option<Version>| it.map_or(Ok(Bytes::new()), |it| contents.content(it.hash));
        Ok(Self(read(old)?, read(new)?))
    }

    fn is_binary(&self) -> bool {
        [&self.0, &self.1]
            .iter()
            .any(|it| it.len() > TEXT_LIMIT || it[..it.len().min(8000)].contains(&0))
    }

    /// Calls `with` on their diff. Only LF ends a line, as in git.
    fn diff<T>(&self, with: impl FnOnce(&TextDiff<[u8]>) -> T) -> T {
        let [old, new] = [&self.0, &self.1]
            .map(|it| it.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
        with(&TextDiff::configure().timeout(PATIENCE).diff_slices(&old, &new))
    }
}

impl Totals {
    pub fn of(operations: &[Operation], contents: &dyn Contents) -> Result<Self> {
        let mut totals = Self { files: operations.len() as u64, ..Self::default() };
        for operation in operations {
            let pair = Pair::read(operation.old, operation.new, contents)?;
            if pair.is_binary() {
                continue;
            }
            pair.diff(|diff| {
                for step in diff.ops().iter().filter(|it| it.tag() != similar::DiffTag::Equal) {
                    totals.added += step.new_range().len() as u64;
                    totals.removed += step.old_range().len() as u64;
                }
            });
        }
        Ok(totals)
    }
}

pub struct Patch<'a> {
    scope: &'a Scope,
    operations: &'a [Operation],
    contents: &'a dyn Contents,
    /// Whether binary files come with their content.
    pub binary: bool,
}

impl<'a> Patch<'a> {
    pub fn new(scope: &'a Scope, operations: &'a [Operation], contents: &'a dyn Contents) -> Self {
        Self { scope, operations, contents, binary: false }
    }

    /// Paths are relative to the workspace.
    pub fn bytes(&self) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        for operation in self.operations {
            let path = self.scope.workspace_path(&operation.at)?;
            if operation.verb() == "kind" {
                self.file(&mut out, &path, operation.old, None)?;
                self.file(&mut out, &path, None, operation.new)?;
            } else {
                self.file(&mut out, &path, operation.old, operation.new)?;
            }
        }
        Ok(out)
    }

    fn file(
        &self,
        out: &mut Vec<u8>,
        path: &[u8],
        old: Option<Version>,
        new: Option<Version>,
    ) -> Result<()> {
        let name = |side: &[u8]| match path::join(side, path) {
            name if name.contains(&b'"') || name.contains(&b'\\') => path::quoted(&name),
            name => printable(&name),
        };
        writeln!(out, "diff --git {} {}", name(b"a"), name(b"b"))?;
        match [old, new].map(|it| it.map(|it| Kind::git_mode(it.kind))) {
            [None, Some(mode)] => writeln!(out, "new file mode {mode:o}")?,
            [Some(mode), None] => writeln!(out, "deleted file mode {mode:o}")?,
            [Some(old), Some(new)] if old != new => {
                writeln!(out, "old mode {old:o}\nnew mode {new:o}")?
            }
            _ => {}
        }
        let pair = Pair::read(old, new, self.contents)?;
        let label =
            |side: &[u8], it: Option<Version>| it.map_or("/dev/null".into(), |_| name(side));
        let (from, to) = (label(b"a", old), label(b"b", new));
        if pair.0 == pair.1 {
            return Ok(());
        } else if pair.is_binary() && self.binary {
            writeln!(out, "index {}..{}", blob_id(old, &pair.0)?, blob_id(new, &pair.1)?)?;
            writeln!(out, "GIT binary patch")?;
            return [&pair.1, &pair.0].into_iter().try_for_each(|content| literal(out, content));
        } else if pair.is_binary() {
            return Ok(writeln!(out, "Binary files {from} and {to} differ")?);
        }
        let tab = |label: &str| if label.contains(' ') { "\t" } else { "" };
        writeln!(out, "--- {from}{}\n+++ {to}{}", tab(&from), tab(&to))?;
        pair.diff(|diff| hunks(out, diff))
    }
}

fn hunks(out: &mut Vec<u8>, diff: &TextDiff<[u8]>) -> Result<()> {
    for hunk in diff.unified_diff().iter_hunks() {
        writeln!(out, "{}", hunk.header())?;
        for change in hunk.iter_changes() {
            out.push(match change.tag() {
                ChangeTag::Equal => b' ',
                ChangeTag::Delete => b'-',
                ChangeTag::Insert => b'+',
            });
            out.extend_from_slice(change.value());
            if !change.value().ends_with(b"\n") {
                out.extend_from_slice(b"\n\\ No newline at end of file\n");
            }
        }
    }
    Ok(())
}

fn blob_id(version: Option<Version>, content: &[u8]) -> Result<gix::ObjectId> {
    let hash = gix::hash::Kind::Sha1;
    Ok(match version {
        Some(_) => gix::objs::compute_hash(hash, gix::objs::Kind::Blob, content)?,
        None => hash.null(),
    })
}

/// git's binary hunk: deflated, then base 85, with a letter for each line's length.
fn literal(out: &mut Vec<u8>, content: &[u8]) -> Result<()> {
    writeln!(out, "literal {}", content.len())?;
    for line in miniz_oxide::deflate::compress_to_vec_zlib(content, 1).chunks(52) {
        let length = line.len() as u8;
        out.push(if length <= 26 { b'A' + length - 1 } else { b'a' + length - 27 });
        for group in line.chunks(4) {
            let mut word = [0; 4];
            word[..group.len()].copy_from_slice(group);
            let word = u32::from_be_bytes(word);
            out.extend((0..5).rev().map(|place| BASE85[(word / 85u32.pow(place) % 85) as usize]));
        }
        out.push(b'\n');
    }
    Ok(writeln!(out)?)
}
