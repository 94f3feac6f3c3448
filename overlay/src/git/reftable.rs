//! Refs in reftable format, which only git itself can read. A view has them as files.

use std::path::Path;

use bstr::{BString, ByteSlice};
use gix::ObjectId;
use gix::refs::FullName;

use super::command::run;
use crate::Result;

pub struct ListedRef {
    pub name: BString,
    pub id: ObjectId,
    /// Empty unless it is symbolic.
    pub target: BString,
}

/// The refs that a pattern matches, such as `refs` or `HEAD`, sorted.
pub fn list(work_tree: &Path, pattern: &str) -> Result<Vec<ListedRef>> {
    let format = "--format=%(refname) %(objectname) %(symref)";
    let text = run(work_tree, &[&"for-each-ref", &"--include-root-refs", &format, &pattern], b"")
        .map_err(|error| error.hint("a repository in reftable format needs git 2.45"))?;
    let parse = |line: &[u8]| {
        let mut words = line.split_str(" ");
        let (name, id) = (words.next()?.into(), ObjectId::from_hex(words.next()?).ok()?);
        Some(ListedRef { name, id, target: words.next()?.into() })
    };
    Ok(text.lines().filter_map(parse).collect())
}

/// The full name of the branch, and the commit.
pub fn head(work_tree: &Path) -> Result<(Option<FullName>, Option<ObjectId>)> {
    let (branch, id) = match list(work_tree, "HEAD")?.pop() {
        Some(head) => (head.target, Some(head.id)),
        None => (run(work_tree, &[&"symbolic-ref", &"HEAD"], b"")?.trim_end().into(), None),
    };
    Ok(((!branch.is_empty()).then(|| FullName::try_from(branch)).transpose()?, id))
}
