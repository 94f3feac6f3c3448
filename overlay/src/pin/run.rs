//! The steps of a pin, in order.

use parking_lot::Mutex;

use super::context::{Options, Pinning, Progress, hidden};
use super::scan::FoundRepository;
use super::withheld;
use crate::path::{as_bytes, printable};
use crate::snapshot::About;
use crate::store::{Store, Writer};
use crate::{Error, Result, Scope, Snapshot, State, stat};

/// Pins the workspace. The caller holds the workspace lock.
pub fn pin(state: &State, options: &Options, progress: &Progress) -> Result<Snapshot> {
    let snapshot = take(state, options, progress, None)?;
    snapshot.make_latest(state).map(|()| snapshot)
}

/// A snapshot that has the source of another commit of the workspace's repository, and the
/// workspace's ignored files. The caller holds the workspace lock.
pub fn pin_revision(
    state: &State,
    options: &Options,
    progress: &Progress,
    revision: &str,
) -> Result<Snapshot> {
    take(state, options, progress, Some(revision))
}

fn take(
    state: &State,
    options: &Options,
    progress: &Progress,
    revision: Option<&str>,
) -> Result<Snapshot> {
    let _span = tracing::debug_span!("pin", revision).entered();
    let scope = &options.scope;
    refuse_state_inside(state, scope)?;
    let previous = Snapshot::latest(state).and_then(|id| Snapshot::open(state, id).ok());
    let store = Store::new(state.store());
    let stored = || previous.as_ref().map(Snapshot::blobs).unwrap_or_default();
    let pin = Pinning {
        options,
        previous: previous.as_ref(),
        writer: Writer::new(&store, &stored),
        started: stat::now(),
        progress,
        hidden: hidden(scope, &options.hide),
        shares: options.share.iter().map(|it| scope.resolve(it.as_bytes()).to_string()).collect(),
        withheld: withheld::read(state, scope)?,
        left_out: Mutex::default(),
        vanished: Default::default(),
    };

    let (mut root, mut found) = pin.scan()?;
    tracing::debug!(repositories = found.len(), "scanned");
    pin.scan_outside(&mut root);
    pin.fit_budget(&mut root)?;
    let outside = pin.store_outside(&mut root)?;
    pin.store_contents(&mut root, &scope.base, b"")?;
    found.sort_by(|a, b| a.root.cmp(&b.root));
    if let Some(revision) = revision {
        pin.check_out(revision, &mut root, &mut found)?;
    }
    pin.writer.flush()?;
    tracing::debug!("stored");
    // Inner repositories first: an outer one records their private HEADs.
    let mut repositories = Vec::new();
    for found @ FoundRepository { root: at, .. } in found.iter().rev() {
        if let Some(work_tree) = root.find_mut(at) {
            repositories.push(found.add_metadata(&pin, work_tree, &repositories)?);
        }
    }
    repositories.reverse();
    outside.into_iter().for_each(|it| root.insert(it));

    let Pinning { writer, mut shares, left_out, .. } = pin;
    writer.finish()?;
    shares.retain(|share| root.find(share.as_bytes()).is_some());
    let mut left_out = left_out.into_inner();
    left_out.sort();
    left_out.dedup();
    let (scope, hide) = (scope.clone(), options.hide.clone());
    let outside = options.outside.keys().filter_map(|it| Some(it.to_str()?.into())).collect();
    let about = About { scope, repositories, left_out, shares, hide, outside, files: 0 };
    Snapshot::create(state, &root, about)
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
