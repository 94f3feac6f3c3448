//! Gitignore rules, as they stand in one directory.

use std::sync::Arc;

use bstr::{BString, ByteSlice};
use gix::glob::pattern::Case;

use crate::path;

#[derive(Clone, Default)]
pub struct Rules(Option<Arc<Level>>);

struct Level {
    /// The tree path that the patterns are relative to.
    dir: BString,
    patterns: gix::ignore::Search,
    outer: Rules,
}

impl Rules {
    /// These rules, overridden by the text of an ignore file in `dir`.
    #[must_use]
    pub fn with(&self, dir: &[u8], text: &[u8]) -> Self {
        let mut patterns = gix::ignore::Search::default();
        match patterns.add_patterns_buffer(text, "", None, Default::default()) {
            Ok(()) if !text.is_empty() => {
                Self(Some(Arc::new(Level { dir: dir.into(), patterns, outer: self.clone() })))
            }
            _ => self.clone(),
        }
    }

    /// Whether a rule matches this very path. What lies in an ignored directory is ignored too.
    pub fn ignores(&self, tree_path: &[u8], is_dir: bool) -> bool {
        let mut levels = std::iter::successors(self.0.as_deref(), |it| it.outer.0.as_deref());
        let verdict = levels.find_map(|level| {
            let path = path::below(&level.dir, tree_path)?.as_bstr();
            let found =
                level.patterns.pattern_matching_relative_path(path, Some(is_dir), Case::Sensitive);
            found.map(|found| !found.pattern.is_negative())
        });
        verdict.unwrap_or(false)
    }
}
