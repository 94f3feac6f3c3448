//! Operations as a patch that people read and `git apply` takes.

mod binary;
mod renames;
mod text;

use std::io::Write;

use iop_overlay::path::{self, printable};
use iop_overlay::{Contents, Kind, Operation, Result, Scope, Version};
use serde::{Deserialize, Serialize};

pub use renames::{FileChange, file_changes};
use text::TextPair;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    /// A renamed file counts once.
    pub files: u64,
    /// Lines.
    pub added: u64,
    pub removed: u64,
}

impl Totals {
    pub fn of(operations: &[Operation], contents: &dyn Contents) -> Result<Self> {
        file_changes(operations, contents)?.iter().map(|it| Self::of_file(it, contents)).sum()
    }

    pub fn of_file(change: &FileChange, contents: &dyn Contents) -> Result<Self> {
        let (old, new) = (change.old(), change.operation.new);
        let pair = match is_same_content(old, new) {
            true => None,
            false => TextPair::load(&text::locate(old, contents)?, &text::locate(new, contents)?)?,
        };
        let (added, removed) = pair.map_or((0, 0), |pair| pair.count());
        Ok(Self { files: 1, added: added as u64, removed: removed as u64 })
    }
}

impl std::iter::Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, it| Self {
            files: sum.files + it.files,
            added: sum.added + it.added,
            removed: sum.removed + it.removed,
        })
    }
}

fn is_same_content(old: Option<Version>, new: Option<Version>) -> bool {
    old.map(|it| it.hash) == new.map(|it| it.hash)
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

    /// The whole patch in memory.
    pub fn bytes(&self) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        self.write_to(&mut out).map(|()| out)
    }

    /// Paths are relative to the workspace. `out` gets many small writes.
    pub fn write_to(&self, out: &mut dyn Write) -> Result<()> {
        for change in file_changes(self.operations, self.contents)? {
            let (old, new) = (change.old(), change.operation.new);
            if change.verb() == "kind" {
                self.file(out, &change, old, None)?;
                self.file(out, &change, None, new)?;
            } else {
                self.file(out, &change, old, new)?;
            }
        }
        Ok(())
    }

    fn file(
        &self,
        out: &mut dyn Write,
        change: &FileChange,
        old: Option<Version>,
        new: Option<Version>,
    ) -> Result<()> {
        let old_path = self.scope.workspace_path(change.old_path())?;
        let new_path = self.scope.workspace_path(&change.operation.at)?;
        let (from, to) = (spell(b"a", &old_path), spell(b"b", &new_path));
        writeln!(out, "diff --git {from} {to}")?;
        match [old, new].map(|it| it.map(|it| Kind::git_mode(it.kind))) {
            [None, Some(mode)] => writeln!(out, "new file mode {mode:o}")?,
            [Some(mode), None] => writeln!(out, "deleted file mode {mode:o}")?,
            [Some(old), Some(new)] if old != new => {
                writeln!(out, "old mode {old:o}\nnew mode {new:o}")?
            }
            _ => {}
        }
        if let Some((_, similarity)) = change.renamed_from {
            let (from, to) = (spell(b"", &old_path), spell(b"", &new_path));
            writeln!(out, "similarity index {similarity}%\nrename from {from}\nrename to {to}")?;
        }
        let (before, after) =
            (text::locate(old, self.contents)?, text::locate(new, self.contents)?);
        if is_same_content(old, new) || before.is_empty() && after.is_empty() {
            return Ok(());
        }
        let (from, to) = (old.map_or("/dev/null", |_| &from), new.map_or("/dev/null", |_| &to));
        match TextPair::load(&before, &after)? {
            Some(pair) => {
                let tab = |label: &str| if label.contains(' ') { "\t" } else { "" };
                writeln!(out, "--- {from}{}\n+++ {to}{}", tab(from), tab(to))?;
                pair.write_hunks(out)
            }
            None if self.binary => {
                binary::write(out, old.and(Some(&before)), new.and(Some(&after)))
            }
            None => Ok(writeln!(out, "Binary files {from} and {to} differ")?),
        }
    }
}

/// A path as git writes it in a patch.
fn spell(side: &[u8], path: &[u8]) -> String {
    match path::join(side, path) {
        name if name.contains(&b'"') || name.contains(&b'\\') => path::quoted(&name),
        name => printable(&name),
    }
}
