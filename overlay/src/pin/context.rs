//! What a pin is asked for, and what its steps share.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;

use bstr::BString;
use parking_lot::Mutex;

use crate::git::ignore::IgnoreRules;
use crate::snapshot::{Index, LeftOut};
use crate::stat::Time;
use crate::store::Writer;
use crate::{Scope, Snapshot};

#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Options {
    pub scope: Scope,
    /// Bytes of ignored files.
    pub store_limit: u64,
    /// Gitignore-style patterns, relative to the workspace.
    pub hide: Vec<String>,
    /// Ignored paths, relative to the workspace, to show live.
    pub share: Vec<String>,
    /// The real paths of directories elsewhere, to pin like ignored ones, each with the names in it
    /// that are meant, or none for all. Found anew for each pin.
    #[serde(skip)]
    pub outside: BTreeMap<PathBuf, Vec<String>>,
}

impl Options {
    pub fn new(scope: Scope) -> Self {
        let (hide, share, outside) = Default::default();
        Self { scope, store_limit: 20 << 30, hide, share, outside }
    }
}

/// Bytes to store, for another thread to show.
#[derive(Debug, Default)]
pub struct Progress {
    pub total: AtomicU64,
    pub done: AtomicU64,
}

/// One pin under way.
pub(crate) struct Pinning<'a> {
    pub options: &'a Options,
    pub previous: Option<&'a Snapshot>,
    pub writer: Writer<'a>,
    pub started: Time,
    pub progress: &'a Progress,
    pub hidden: IgnoreRules,
    pub shares: Vec<String>,
    /// Tree paths that are no source while untracked, though no rule ignores them any more.
    pub withheld: BTreeSet<BString>,
    pub left_out: Mutex<Vec<LeftOut>>,
    /// How many paths were gone between listing and reading them.
    pub vanished: AtomicU64,
}

/// The rules that match what `hide` leaves out.
pub(crate) fn hidden(scope: &Scope, patterns: &[String]) -> IgnoreRules {
    IgnoreRules::default().with(&scope.workspace, patterns.join("\n").as_bytes())
}

impl Pinning<'_> {
    pub fn leave_out(&self, path: &[u8], reason: impl ToString) {
        self.left_out.lock().push(LeftOut { path: path.into(), reason: reason.to_string() });
    }

    /// The entry that the previous snapshot had at a tree path.
    pub fn previous_at(&self, tree_path: &[u8]) -> Option<Index> {
        self.previous?.find(tree_path)
    }
}
