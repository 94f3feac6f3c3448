//! The ignored files of one view, sealed, and how a view of any snapshot starts with them.

use std::collections::BTreeSet;
use std::sync::Arc;

use bstr::BString;
use iop_overlay::freeze::Frozen;
use iop_overlay::layer::{Checkpoint, CheckpointId};
use iop_overlay::view::Foundation;
use iop_overlay::{Operation, RepoPath, Result, Scope, Snapshot, View, path};
use serde::{Deserialize, Serialize};

use super::difference::SnapshotDifference;
use super::mtimes::MtimePlan;
use super::seen::{SeenSource, TreePath, is_under};
use crate::operations;
use crate::paths::Paths;
use crate::spec::Spec;
use crate::storage::Storage;
use crate::task::now;

/// What the ledger keeps of a sealed view whose ignored files are of use to others.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CachedFiles {
    pub checkpoint: CheckpointId,
    /// When it was sealed, in seconds since 1970.
    pub made: u64,
    /// The outermost ignored paths that were written.
    roots: Vec<TreePath>,
    source: SeenSource,
    /// The view's name, if its commands started at its own path, which these files may then hold.
    pub place: Option<String>,
    /// `setup` has passed on this source, and all that it made is in these files.
    is_set_up: bool,
}

/// Cached files that the ledger does not know yet. While this lives, gc leaves them.
pub struct SealedFiles {
    pub files: CachedFiles,
    _held: Checkpoint,
}

impl SealedFiles {
    /// `None` if the view holds nothing that would save a later one any work.
    pub fn of(
        view: &View,
        snapshot: &Snapshot,
        frozen: &Frozen,
        place: Option<String>,
        is_set_up: bool,
    ) -> Result<Option<Self>> {
        let mut roots = frozen.caches(snapshot);
        // A submodule or a worktree is half in another `.git`, which no graft takes.
        let is_checkout =
            |root: &mut BString| path::under(&view.root(), root).join(".git").is_file();
        let is_set_up = roots.extract_if(.., is_checkout).count() == 0 && is_set_up;
        if roots.is_empty() && !is_set_up {
            return Ok(None);
        }
        let source = SeenSource::of(view, snapshot, frozen)?;
        let roots = roots.into_iter().map(TreePath).collect();
        let held = view.seal()?;
        let files =
            CachedFiles { checkpoint: held.id, made: now(), roots, source, place, is_set_up };
        Ok(Some(Self { files, _held: held }))
    }
}

/// How a view of one snapshot starts: on cached files, or by default on none.
#[derive(Default)]
pub struct WarmStart {
    checkpoint: Option<Checkpoint>,
    /// Sorted.
    roots: Vec<BString>,
    mtimes: MtimePlan,
    pub place: Option<String>,
    /// `setup` has passed on the cached files, and no other ignored file has changed since.
    is_set_up: bool,
}

impl WarmStart {
    /// `None` if the files are gone, or would hide a change that the user has made since.
    pub fn on(storage: &Storage, files: &CachedFiles, snapshot: &Snapshot) -> Option<Self> {
        let open = || -> Result<(Checkpoint, Arc<Snapshot>)> {
            let checkpoint = Checkpoint::open(&storage.state, files.checkpoint)?;
            storage.snapshot(checkpoint.snapshot()).map(|snapshot| (checkpoint, snapshot))
        };
        let (checkpoint, earlier) = open().inspect_err(|error| tracing::debug!(%error)).ok()?;
        let difference = SnapshotDifference::between(&earlier, snapshot);
        let mut start = Self {
            checkpoint: Some(checkpoint),
            roots: files.roots.iter().map(|it| it.0.clone()).collect(),
            mtimes: MtimePlan::default(),
            place: files.place.clone(),
            is_set_up: files.is_set_up && difference.ignored.is_empty(),
        };
        if let Some((changed, _)) = difference.ignored.iter().find(|it| start.covers(&it.0)) {
            tracing::debug!(%changed, "the cached files would hide a change");
            return None;
        }
        start.mtimes =
            files.source.plan([&earlier, snapshot], &difference, &start.roots, []).ok()?;
        Some(start)
    }

    pub fn foundation(&self) -> Foundation<'_> {
        let checkpoint = self.checkpoint.as_ref().filter(|_| !self.roots.is_empty());
        Foundation { base: None, grafts: checkpoint.map(|it| (it, &self.roots[..])) }
    }

    /// Whether a tree path comes from the cached files.
    pub fn covers(&self, tree_path: &[u8]) -> bool {
        is_under(&self.roots, tree_path)
    }

    /// Readies a view that was just made on [`Self::foundation`], for `operations` to be applied.
    pub fn settle(&self, view: &View, snapshot: &Snapshot, operations: &[Operation]) -> Result<()> {
        let written = operations.iter().map(|it| snapshot.scope().tree_path(&it.at));
        let written: Vec<_> = written.collect::<Result<_>>()?;
        self.mtimes.outdate(view, snapshot, &written, |tree_path| self.covers(tree_path))?;
        self.mtimes.restore(view)
    }

    /// Whether the task's own `setup` has nothing to do, once `operations` are applied.
    pub fn skips_setup(
        &self,
        spec: &Spec,
        snapshot: &Snapshot,
        operations: &[Operation],
    ) -> Result<bool> {
        let scope = snapshot.scope();
        if !self.is_set_up
            || !spec.can_skip_setup()
            // What is installed there is in no checkpoint.
            || iop_guard::has_outside_environment(&scope.real(&scope.workspace))
        {
            return Ok(false);
        }
        let changed = self.mtimes.changed.iter().filter_map(|tree_path| scope.locate(tree_path));
        let changed: Vec<_> = changed.chain(operations.iter().map(|it| it.at.clone())).collect();
        Ok(setup_inputs_among(spec, scope, &changed)?.is_empty())
    }
}

/// Those of some paths that the task's `setup_inputs` name.
pub fn setup_inputs_among<'a>(
    spec: &Spec,
    scope: &Scope,
    paths: impl IntoIterator<Item = &'a RepoPath>,
) -> Result<Vec<RepoPath>> {
    if spec.setup.is_none() || spec.setup_inputs.is_empty() {
        return Ok(Vec::new());
    }
    let globs = Paths::new(&spec.setup_inputs)?;
    let is_input = |at: &&RepoPath| scope.workspace_path(at).is_ok_and(|it| globs.allows(&it));
    Ok(paths.into_iter().filter(is_input).cloned().collect())
}

/// Where a view's source is not what `expected` made it. What comes from cached files is left
/// aside: it was ignored when it was made.
pub fn unexpected_source(
    frozen: &Frozen,
    expected: &[Operation],
    start: &WarmStart,
    snapshot: &Snapshot,
) -> Vec<RepoPath> {
    let new = |operations: &[Operation], at: &RepoPath| {
        operations::find(operations, at).map_or_else(|| snapshot.version(at), |it| it.new)
    };
    let is_cached = |at: &RepoPath| {
        new(expected, at).is_none()
            && snapshot.scope().tree_path(at).is_ok_and(|it| start.covers(&it))
    };
    let paths = BTreeSet::from_iter(frozen.operations.iter().chain(expected).map(|it| &it.at));
    let differing = paths.into_iter().filter(|at| new(&frozen.operations, at) != new(expected, at));
    differing.filter(|at| !is_cached(at)).cloned().collect()
}
