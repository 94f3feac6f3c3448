//! The life of a task's view. Only this module hands out the right to make, mount, replace or
//! remove one.
//!
//! Whoever does any of that holds the view's lock. A user of the view passes through the lock, and
//! then counts among its users until it is done. An owner keeps the lock, so that no user arrives,
//! and waits for the users to leave.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use iop_overlay::layer::Checkpoint;
use iop_overlay::view::{Backing, Foundation, Recipe};
use iop_overlay::{Error, Fault, Result, Snapshot, View, view};

use crate::ledger::Survive;
use crate::lock::Lock;
use crate::resources::Resources;
use crate::spec::{Isolation, Spec};
use crate::storage::Storage;
use crate::task::{Pin, Task, TaskEvent, TaskKey};

/// How long an owner waits for users, when the user has asked for what it is to do.
pub const PATIENT: Duration = Duration::from_secs(2);
/// How long it waits when it only tidies up.
pub const BRIEFLY: Duration = Duration::from_millis(100);

/// A mounted view, which is neither replaced nor removed while this lives.
pub struct ViewInUse {
    view: View,
    _user: Option<Lock>,
}

/// A view that nothing of iop-agent's uses, nor can start to.
pub struct OwnedView {
    pub view: View,
    _lock: Lock,
}

impl Deref for ViewInUse {
    type Target = View;

    fn deref(&self) -> &View {
        &self.view
    }
}

/// Before a number, the name of a [`PassingView`].
const PASSING: &str = ".passing-";

/// A view of a checkpoint that belongs to no task, and goes when this is dropped.
pub struct PassingView(View);

impl PassingView {
    pub fn of(storage: &Storage, checkpoint: &Checkpoint) -> Result<Self> {
        let name = format!("{PASSING}{}-{:x}", std::process::id(), iop_overlay::unique());
        View::fork(&storage.state, &name, checkpoint).map(Self)
    }

    /// Whether a view is one that a killed command left.
    pub fn is_left(view: &View) -> bool {
        let maker = view.name.strip_prefix(PASSING).and_then(|it| it.split('-').next());
        maker.is_some_and(|pid| !std::path::Path::new("/proc").join(pid).exists())
    }
}

impl Deref for PassingView {
    type Target = View;

    fn deref(&self) -> &View {
        &self.0
    }
}

impl Drop for PassingView {
    fn drop(&mut self) {
        let _ = self.0.remove();
    }
}

impl From<Backing> for Isolation {
    fn from(backing: Backing) -> Self {
        match backing {
            Backing::Overlay => Self::Overlay,
            Backing::Clone => Self::Clone,
            Backing::Worktree => Self::Worktree,
        }
    }
}

/// The record of a task's view, for a report. This neither mounts nor locks.
pub fn find(storage: &Storage, key: &TaskKey) -> Result<Option<View>> {
    View::open(&storage.state, key.as_str())
}

/// What a view is on.
pub fn pin_of(view: &View) -> Pin {
    Pin { snapshot: view.record.snapshot, landing: view.record.mark }
}

fn lock(storage: &Storage, key: &TaskKey) -> Result<Lock> {
    Lock::wait(&storage.task_file(key, "view.lock")?)
}

/// A task's view, ready to use. A task that has none gets one, if it is unfinished or has a checkpoint.
pub fn enter(res: &Resources, key: &TaskKey) -> Result<ViewInUse> {
    let storage = &res.storage;
    if !storage.writable {
        let task = res.ledger.task(key)?;
        let view = find(storage, key)?.ok_or_else(|| no_view(&task))?;
        return Ok(ViewInUse { view, _user: None });
    }
    let _lock = lock(storage, key)?;
    let view = whole(res, key)?;
    view.ready()?;
    Ok(ViewInUse { view, _user: Some(Lock::share(&storage.task_file(key, "view.users")?)?) })
}

/// `None` if the task has no view. Refuses one that a command of iop-agent's is using.
pub fn own(storage: &Storage, key: &TaskKey, patience: Duration) -> Result<Option<OwnedView>> {
    let (lock, started) = (lock(storage, key)?, Instant::now());
    let Some(view) = find(storage, key)? else { return Ok(None) };
    while Lock::is_shared(&storage.task_dir(key).join("view.users")) {
        if started.elapsed() > patience {
            return Err(Error::of(Fault::Busy, "the view is in use: a command runs in it")
                .hint("leave the view in every shell and editor, and end what runs in it"));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(Some(OwnedView { view, _lock: lock }))
}

/// Unmounts a task's view, if it has one. Its work stays.
pub fn unmount(storage: &Storage, key: &TaskKey, patience: Duration) -> Result<()> {
    own(storage, key, patience)?.map_or(Ok(()), |owned| owned.view.unmount())
}

/// Deletes a view that is owned, or that belongs to no task.
pub fn remove(view: &View) -> Result<()> {
    tracing::debug!(view = view.name, "removing");
    view.remove().inspect(|()| iop_guard::unlink_scratch(&view.scratch()))
}

fn no_view(task: &Task) -> Error {
    let hint = format!("`iop-agent task show {}` says what there is of it", task.id());
    task.refusal("has no view").hint(hint)
}

/// The view, made if it is missing or half filled. The caller holds its lock.
fn whole(res: &Resources, key: &TaskKey) -> Result<View> {
    let (storage, task) = (&res.storage, res.ledger.task(key)?);
    // Its backing is recorded last. Until then, work from elsewhere may be missing in it.
    let is_plain =
        task.dispatched.is_some() && task.inherited.as_ref().is_none_or(|it| it.layer.is_some());
    match find(storage, key)? {
        Some(view) if is_plain || task.backing.is_some() => return Ok(view),
        Some(view) => remove(&view)?,
        None => {}
    }
    let mut passed = Vec::new();
    let view = if let Some(start) = task.start {
        let view =
            View::fork(&storage.state, key.as_str(), &Checkpoint::open(&storage.state, start)?)?;
        // So that git shows only its own work.
        if let (Some(_), None, Some(below)) = (task.stacked, task.backing, &task.inherited) {
            let operations = storage.change_set(below.change_set)?.operations;
            view::commit_prior(&view, &*storage.snapshot(view.record.snapshot)?, &operations)?;
        }
        view
    } else {
        let pin = task.revision().map(|revision| revision.base).or(task.dispatched);
        let pin = pin.filter(|_| !task.is_finished()).ok_or_else(|| no_view(&task))?;
        let snapshot = storage.snapshot(pin.snapshot)?;
        let start = crate::cache::TaskStart::of(res, &task, &snapshot)?;
        let view =
            make_on(res, key.as_str(), &task.spec, pin, &snapshot, start.files.foundation())?;
        let settled = start.settle(&view, &snapshot);
        settled
            .and_then(|()| fill(storage, &task, &view, &snapshot))
            .inspect_err(|_| drop(remove(&view)))?;
        passed = start.passed;
        view
    };
    // Now, so that `status` shows them. On a full disk, the first command fails in its place.
    let _ = iop_guard::claim_ports(&view.scratch());
    let (backing, layer) = (view.record.backing, view.record.origin().into());
    res.ledger.write(Survive::Crash, |rows| {
        rows.append(key, TaskEvent::ViewMade { backing, layer })?;
        passed
            .into_iter()
            .try_for_each(|name| rows.append(key, TaskEvent::SetupPassed { name }).map(drop))
    })?;
    Ok(view)
}

/// A shard's task builds on others' work, and an imported one has a revision before a view.
fn fill(storage: &Storage, task: &Task, view: &View, snapshot: &Snapshot) -> Result<()> {
    let apply = |hash| {
        let change_set = storage.change_set(hash)?;
        view.apply(snapshot, &change_set.operations, &change_set).map(|()| change_set.operations)
    };
    crate::unguarded::untie(task, view, snapshot, &[])?;
    if let Some(hash) = task.inherited_in(view.record.origin()) {
        view::commit_prior(view, snapshot, &apply(hash)?)?;
    }
    if let Some(revision) = task.revision() {
        view::keep_as_source(view, snapshot, &apply(revision.change_set)?)?;
    }
    if task.inherited.is_some() || task.revision().is_some() { view.sync_to_disk() } else { Ok(()) }
}

/// A new view. With `auto`, the mount itself is the trial.
pub fn make(
    res: &Resources,
    name: &str,
    spec: &Spec,
    pin: Pin,
    snapshot: &Arc<Snapshot>,
) -> Result<View> {
    make_on(res, name, spec, pin, snapshot, Foundation::default())
}

/// The same, with what checkpoints hold.
pub fn make_on(
    res: &Resources,
    name: &str,
    spec: &Spec,
    pin: Pin,
    snapshot: &Arc<Snapshot>,
    on: Foundation,
) -> Result<View> {
    tracing::debug!(view = name, snapshot = %pin.snapshot.short(), "making");
    let create = |backing: Backing| {
        let (snapshot, allow_other) = (snapshot.clone(), spec.allow_other);
        let recipe = Recipe { snapshot, mark: pin.landing, backing, allow_other };
        let view = View::create_on(&res.storage.state, name, &recipe, on)?;
        // Now, since git may rewrite the index before a command starts. A person uses the view's path.
        if spec.run.is_some() || View::is_throwaway(name) {
            let told = res.host.starts_at_workspace(spec).and_then(|at_workspace| {
                crate::sandbox::tell_git(&view, &recipe.snapshot, at_workspace)
            });
            told.inspect_err(|_| drop(remove(&view)))?;
        }
        Ok::<_, Error>(view)
    };
    match spec.isolation {
        Isolation::Overlay => create(Backing::Overlay),
        Isolation::Worktree => create(Backing::Worktree),
        Isolation::Clone => create(Backing::Clone),
        Isolation::Auto if res.host.cannot_mount.load(Relaxed) => create(Backing::Clone),
        Isolation::Auto => create(Backing::Overlay).or_else(|error| {
            let view = create(Backing::Clone)?;
            if !res.host.cannot_mount.swap(true, Relaxed) {
                res.observer.notice(format!(
                    "falling back to clones, which are slower: {error} (see `iop-agent doctor`)"
                ));
            }
            Ok(view)
        }),
    }
}

/// Mounts again the views whose servers have died.
pub fn repair(res: &Resources) -> Result<()> {
    for view in View::all(&res.storage.state)?.iter().filter(|view| view.is_stale()) {
        let key = TaskKey::new(&view.name);
        // A running role repairs its own view, and notices the death by doing so.
        if !View::is_throwaway(&view.name) && !res.storage.is_claimed(&key) {
            res.observer.notice(match enter(res, &key) {
                Ok(_) => format!("mounted the view of {key} again: its server had died"),
                Err(error) => error.to_string(),
            });
        }
    }
    Ok(())
}
