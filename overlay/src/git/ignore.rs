//! Gitignore rules, as they stand in one directory.

use std::io::Read;
use std::os::fd::AsFd;
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use gix::glob::pattern::Case;
use rustix::fs::{Mode, OFlags};

use crate::path;

pub const GITIGNORE: &[u8] = b".gitignore";

#[derive(Clone, Default)]
pub struct IgnoreRules {
    innermost: Option<Arc<IgnoreFile>>,
    case: Case,
}

struct IgnoreFile {
    /// The tree path that the patterns are relative to.
    dir: BString,
    patterns: gix::ignore::Search,
    outer: Option<Arc<IgnoreFile>>,
}

impl IgnoreRules {
    pub fn new(case: Case) -> Self {
        Self { innermost: None, case }
    }

    /// These rules, overridden by the text of an ignore file in `dir`.
    #[must_use]
    pub fn with(&self, dir: &[u8], text: &[u8]) -> Self {
        let mut patterns = gix::ignore::Search::default();
        match patterns.add_patterns_buffer(text, "", None, Default::default()) {
            Ok(()) if !text.is_empty() => {
                let file = IgnoreFile { dir: dir.into(), patterns, outer: self.innermost.clone() };
                Self { innermost: Some(Arc::new(file)), case: self.case }
            }
            _ => self.clone(),
        }
    }

    /// Whether a rule matches this very path. What lies in an ignored directory is ignored too.
    pub fn ignores(&self, tree_path: &[u8], is_dir: bool) -> bool {
        let mut files = std::iter::successors(self.innermost.as_deref(), |it| it.outer.as_deref());
        let verdict = files.find_map(|file| {
            let path = path::below(&file.dir, tree_path)?.as_bstr();
            let found = file.patterns.pattern_matching_relative_path(path, Some(is_dir), self.case);
            found.map(|found| !found.pattern.is_negative())
        });
        verdict.unwrap_or(false)
    }
}

/// The text of a directory's `.gitignore`. Like git, this follows no symlink.
pub fn gitignore(dir: impl AsFd) -> Vec<u8> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut text = Vec::new();
    if let Ok(file) = rustix::fs::openat(dir, GITIGNORE, flags, Mode::empty()) {
        let _ = std::fs::File::from(file).read_to_end(&mut text);
    }
    text
}

/// The line of an ignore file that matches one path below it.
pub fn pattern_of(path: &[u8]) -> Vec<u8> {
    let escaped = path.iter().flat_map(|&byte| match byte {
        b'\n' | b'\r' => vec![b'?'],
        b'*' | b'?' | b'[' | b'\\' | b' ' => vec![b'\\', byte],
        _ => vec![byte],
    });
    b"/".iter().copied().chain(escaped).collect()
}
