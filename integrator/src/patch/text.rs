//! The line diff of one file.

use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
use iop_overlay::{ContentRef, Contents, Result, Version};
use similar::{ChangeTag, DiffTag, TextDiff};

/// Larger files count as binary, and so do files with more lines. A diff holds both sides in memory.
const TEXT_LIMIT: u64 = 16 << 20;
const LINE_LIMIT: usize = 1_000_000;
/// After this long a diff is still right, but may be longer than it need be.
const PATIENCE: Duration = Duration::from_secs(1);

/// A version's content. An absent file is empty.
pub fn locate(version: Option<Version>, contents: &dyn Contents) -> Result<ContentRef> {
    version.map_or(Ok(ContentRef::default()), |it| contents.locate(it.hash))
}

/// The whole content, unless it counts as binary.
pub fn load(content: &ContentRef) -> Result<Option<Bytes>> {
    if content.len() > TEXT_LIMIT || content.is_binary()? {
        return Ok(None);
    }
    Ok(Some(content.bytes()?).filter(|text| lines(text).count() <= LINE_LIMIT))
}

/// Only LF ends a line, as in git.
pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    bstr::ByteSlice::lines_with_terminator(text)
}

/// One file's text before and after.
pub struct TextPair(Bytes, Bytes);

impl TextPair {
    /// `None` if either side counts as binary.
    pub fn load(old: &ContentRef, new: &ContentRef) -> Result<Option<Self>> {
        let Some(old) = load(old)? else { return Ok(None) };
        Ok(load(new)?.map(|new| Self(old, new)))
    }

    fn diff<T>(&self, with: impl FnOnce(&TextDiff<[u8]>) -> T) -> T {
        let [old, new] = [&self.0, &self.1].map(|it| lines(it).collect::<Vec<_>>());
        with(&TextDiff::configure().timeout(PATIENCE).diff_slices(&old, &new))
    }

    /// How many lines are added, and how many removed.
    pub fn count(&self) -> (usize, usize) {
        if self.0.is_empty() || self.1.is_empty() {
            return (lines(&self.1).count(), lines(&self.0).count());
        }
        self.diff(|diff| {
            let steps = diff.ops().iter().filter(|it| it.tag() != DiffTag::Equal);
            steps.fold((0, 0), |(added, removed), step| {
                (added + step.new_range().len(), removed + step.old_range().len())
            })
        })
    }

    pub fn write_hunks(&self, out: &mut dyn Write) -> Result<()> {
        self.diff(|diff| {
            for hunk in diff.unified_diff().iter_hunks() {
                writeln!(out, "{}", hunk.header())?;
                for change in hunk.iter_changes() {
                    out.write_all(match change.tag() {
                        ChangeTag::Equal => b" ",
                        ChangeTag::Delete => b"-",
                        ChangeTag::Insert => b"+",
                    })?;
                    out.write_all(change.value())?;
                    if !change.value().ends_with(b"\n") {
                        out.write_all(b"\n\\ No newline at end of file\n")?;
                    }
                }
            }
            Ok(())
        })
    }
}
