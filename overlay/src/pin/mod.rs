//! The pin: a snapshot of the workspace as it is, at the cost of a stat walk plus what changed.

mod budget;
mod contents;
pub(crate) mod metadata;
mod scan;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

pub(crate) use scan::{gitignore, is_git_object, list, open_dir};

use crate::git::Rules;
use crate::path::{as_bytes, printable};
use crate::snapshot::{About, Index, LeftOut, Node};
use crate::stat::{self, Time};
use crate::store::{Store, Writer};
use crate::{Error, Result, Scope, Snapshot, State, path};

/// How often a git directory that keeps losing files is scanned.
const SCANS: u32 = 4;

#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Options {
    pub scope: Scope,
    /// Bytes of ignored files.
    pub store_limit: u64,
    /// Gitignore-style patterns, relative to the workspace.
    pub hide: Vec<String>,
    /// Ignored paths, relative to the workspace, to show live.
    pub share: Vec<String>,
}

impl Options {
    pub fn new(scope: Scope) -> Self {
        Self { scope, store_limit: 20 << 30, hide: Vec::new(), share: Vec::new() }
    }
}

/// Bytes to store, for another thread to show.
#[derive(Debug, Default)]
pub struct Progress {
    pub total: AtomicU64,
    pub done: AtomicU64,
}

/// One pin under way.
pub(crate) struct Pin<'a> {
    pub options: &'a Options,
    pub previous: Option<&'a Snapshot>,
    pub writer: Writer<'a>,
    pub started: Time,
    progress: &'a Progress,
    hidden: Rules,
    shares: Vec<String>,
    left_out: Mutex<Vec<LeftOut>>,
    /// How many paths were gone between listing and reading them.
    vanished: AtomicU64,
}

/// Pins the workspace. The caller holds the workspace lock.
pub fn pin(state: &State, options: &Options, progress: &Progress) -> Result<Snapshot> {
    let scope = &options.scope;
    refuse_state_inside(state, scope)?;
    let previous = Snapshot::latest(state).and_then(|id| Snapshot::open(state, id).ok());
    let store = Store::new(state.store());
    let stored = || previous.as_ref().map(Snapshot::blobs).unwrap_or_default();
    let share = |path: &String| {
        let names = path::names(path.as_bytes()).filter(|name| *name != b".");
        names.fold(scope.workspace.clone(), |dir, name| path::join(&dir, name)).to_string()
    };
    let pin = Pin {
        options,
        previous: previous.as_ref(),
        writer: Writer::new(&store, &stored),
        started: stat::now(),
        progress,
        hidden: hidden(scope, &options.hide),
        shares: options.share.iter().map(share).collect(),
        left_out: Mutex::default(),
        vanished: AtomicU64::new(0),
    };

    let (mut root, mut found) = pin.scan()?;
    pin.fit_budget(&mut root)?;
    pin.store_contents(&mut root, &scope.base, b"")?;
    pin.writer.flush()?;
    // Inner repositories first: an outer one records their private HEADs.
    found.sort_by(|a, b| b.root.cmp(&a.root));
    let mut repositories = Vec::new();
    for scan::Found { root: at, repository, ignored } in found {
        if let Some(work_tree) = root.find_mut(&at) {
            let pinned = repository.add_metadata(&pin, &at, work_tree, &repositories, ignored)?;
            repositories.push(pinned);
        }
    }
    repositories.reverse();

    let Pin { writer, mut shares, left_out, .. } = pin;
    writer.finish()?;
    shares.retain(|share| root.find(share.as_bytes()).is_some());
    let mut left_out = left_out.into_inner();
    left_out.sort();
    left_out.dedup();
    let (scope, hide) = (scope.clone(), options.hide.clone());
    Snapshot::create(state, &root, About { scope, repositories, left_out, shares, hide, files: 0 })
}

/// The rules that match what `hide` leaves out.
pub(crate) fn hidden(scope: &Scope, patterns: &[String]) -> Rules {
    Rules::default().with(&scope.workspace, patterns.join("\n").as_bytes())
}

/// A pin would copy its own store, and walk into its own views.
pub fn refuse_state_inside(state: &State, scope: &Scope) -> Result<()> {
    let mut roots = scope.outermost().into_iter().map(|root| scope.real(root));
    let Some(root) =
        roots.find(|root| state.dir.starts_with(root) || state.views().starts_with(root))
    else {
        return Ok(());
    };
    let (dir, root) = (printable(as_bytes(&state.dir)), printable(as_bytes(&root)));
    Err(Error::usage(format!("the state directory {dir} is inside {root}"))
        .hint("set IOP_STATE_DIR to a directory outside it"))
}

impl Pin<'_> {
    fn leave_out(&self, path: &[u8], reason: impl ToString) {
        self.left_out.lock().push(LeftOut { path: path.into(), reason: reason.to_string() });
    }

    /// The entry that the previous snapshot had at a tree path.
    fn previous_at(&self, tree_path: &[u8]) -> Option<Index> {
        self.previous?.find(tree_path)
    }

    /// Scans and stores a directory of git's, which the snapshot will have at `tree_path`. `keep`
    /// is asked of each tree path below it.
    pub fn copy_git_dir(&self, real: &Path, tree_path: &[u8], keep: scan::Keep) -> Result<Node> {
        let mut scans = 0;
        loop {
            let vanished = self.vanished.load(Relaxed);
            let mut node = self.scan_plain(real, tree_path, keep)?;
            self.store_contents(&mut node, real, tree_path)?;
            scans += 1;
            // What `git gc` takes away under the scan is in a pack that the scan may have missed.
            if self.vanished.load(Relaxed) == vanished || scans == SCANS {
                return Ok(node);
            }
        }
    }
}
