//! The checkpoint that a finished task keeps, and its limits.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use bstr::{BStr, BString};
use iop_overlay::gc::Sweep;
use iop_overlay::layer::Checkpoint;
use iop_overlay::snapshot::{LeftOut, ROOT};
use iop_overlay::view::Backing;
use iop_overlay::{Hash, Operation, Result, Snapshot, View, disk, path, stat};

use crate::ledger::Survive;
use crate::resources::Resources;
use crate::task::{Sheddable, Task, TaskCheckpoint, TaskEvent, now};
use crate::views::{self, pin_of};

/// The default of `keep_limit`.
const KEEP_LIMIT: u64 = 10 << 30;
/// The ledger's name for the bytes of large paths that are kept: measured, plus those added since.
const KEPT_BYTES: &str = "kept bytes";
/// An ignored path is large from this many bytes.
pub const LARGE: u64 = 16 << 20;
/// An outdated copy of one of the workspace's ignored paths is worth freeing from this many bytes.
const OUTDATED: u64 = 1 << 20;

/// How the ledger knows a checkpoint that was just made of a task's view.
pub fn describe(
    task: &Task,
    view: &View,
    name: String,
    sealed: &Checkpoint,
) -> Result<TaskCheckpoint> {
    Ok(TaskCheckpoint {
        name,
        id: sealed.id,
        made: stat::now(),
        role: None,
        pin: pin_of(view),
        origin: view.record.origin().into(),
        set_up: if sealed.is_whole()? { task.set_up.clone() } else { Vec::new() },
        synced: task.synced.clone(),
        inherited: task.inherited.clone(),
    })
}

/// Seals a finished task's view, and records that as the task's only checkpoint. `ignored` and
/// `source` are what the view holds, and `walked` is as for [`View::seal_without`].
pub fn keep(
    res: &Resources,
    task: &Task,
    view: &View,
    ignored: &[LeftOut],
    source: &[Operation],
    walked: Option<Vec<BString>>,
) -> Result<()> {
    let snapshot = res.storage.snapshot(view.record.snapshot)?;
    let pinned = pinned_ignored(&snapshot);
    let mut paths =
        BTreeSet::from_iter(ignored.iter().map(|it| it.path.clone()).chain(pinned.clone()));
    for operation in source {
        let tree_path = snapshot.scope().tree_path(&operation.at)?;
        path::ancestors(&tree_path)
            .chain([&tree_path[..]])
            .for_each(|it| _ = paths.remove(BStr::new(it)));
    }
    let is_outermost =
        |it: &&BString| path::ancestors(it).all(|dir| !paths.contains(BStr::new(dir)));
    let paths = Vec::from_iter(paths.iter().filter(is_outermost).cloned());

    let is_costly = |it: &&BString| {
        view.record.backing != Backing::Overlay
            && ignored.iter().any(|written| path::below(it, &written.path).is_some())
            && disk::disk_use(&path::under(&view.root(), it)) >= LARGE
    };
    let costly = Vec::from_iter(paths.iter().filter(is_costly).cloned());
    let sealed = view.seal_without(&costly, walked)?;
    if task.kept.is_some() && task.start == Some(sealed.id) {
        return Ok(());
    }
    let mut sheddable = Sheddable::default();
    sheddable.gone.extend(task.kept.iter().flat_map(|it| it.gone.clone()));
    sheddable.gone.extend(
        costly.into_iter().map(|path| LeftOut { path, reason: "too large to copy".into() }),
    );
    let (touched, mut written) = (sealed.touched()?, 0);
    let sizes = sealed.sizes(&paths, |_| false)?.into_iter().zip(sealed.sizes(&paths, |_| true)?);
    for (root, (size, own)) in paths.iter().zip(sizes).filter(|it| it.1.0 >= OUTDATED) {
        let after = touched[touched.partition_point(|it| it < root)..].iter();
        if !after.take_while(|it| it.starts_with(root)).any(|it| path::below(root, it).is_some()) {
            sheddable.untouched.push(root.clone());
        }
        if size >= LARGE {
            sheddable.large.push(root.clone());
            written += own;
        }
    }
    let checkpoint = describe(task, view, "final".into(), &sealed)?.into();
    res.ledger.write(Survive::PowerCut, |rows| {
        rows.set(KEPT_BYTES, &(rows.setting::<u64>(KEPT_BYTES)? + written))?;
        rows.append(&task.key, TaskEvent::Kept { checkpoint, sheddable }).map(drop)
    })
}

/// The outermost paths that are no source, less small files.
fn pinned_ignored(snapshot: &Snapshot) -> Vec<BString> {
    let (mut found, mut pending) = (Vec::new(), vec![ROOT]);
    while let Some(dir) = pending.pop() {
        for (index, entry) in snapshot.children(dir).map(|it| (it, snapshot.entry(it))) {
            let counts = entry.stat.is_dir() || entry.stat.size >= OUTDATED;
            match entry.is_source() {
                true if entry.stat.is_dir() => pending.push(index),
                false if counts && snapshot.name(entry) != b".git" => {
                    found.push(snapshot.tree_path(index))
                }
                _ => {}
            }
        }
    }
    // A repository with no source is no ignored directory.
    let holds = |dir: &BString| {
        snapshot
            .about
            .repositories
            .iter()
            .any(|it| !it.ignored && path::below(dir, &it.root).is_some())
    };
    found.retain(|it| !holds(it));
    found
}

/// The bytes that finished tasks' large paths may take: `keep_limit`, but never more than half of
/// what live work could have. Also whether they take more.
pub fn allowance(res: &Resources) -> Result<(u64, bool)> {
    let kept: u64 = res.ledger.read(|rows| rows.setting(KEPT_BYTES))?;
    let half = disk::free_space(&res.storage.state.dir).saturating_add(kept) / 2;
    let limit = res.rulebook.preferences.keep_limit.unwrap_or(KEEP_LIMIT).min(half);
    Ok((limit, kept > limit))
}

/// What one collection holds finished tasks to.
pub struct KeepLimits<'a> {
    pub kept_for: Duration,
    /// The bytes of large ignored paths. `None` spares measuring them.
    pub large: Option<u64>,
    pub hide: &'a [String],
    /// Whether the user ran `gc`.
    pub is_asked: bool,
}

/// One pass over the finished tasks, the newest first.
struct Trimming<'a> {
    res: &'a Resources,
    hide: &'a [String],
    /// What is left for large paths.
    room: Option<u64>,
    /// The content of the latest snapshot, which the store keeps anyway.
    shared: HashSet<Hash>,
    /// By snapshot and path. Many tasks stand on one snapshot.
    outdated: HashMap<(Hash, BString), bool>,
}

/// Drops the checkpoints of finished tasks that are too old, and sheds paths from the others.
/// Returns the numbers of the tasks that are too old.
pub fn trim(res: &Resources, limits: &KeepLimits, sweep: &mut Sweep) -> Result<HashSet<u64>> {
    let mut tasks = res.ledger.read(|rows| rows.with_checkpoints())?;
    tasks.retain(|it| it.is_finished());
    tasks.sort_by_key(|it| std::cmp::Reverse((it.since, it.number)));
    let may_shed =
        tasks.iter().flat_map(|it| &it.kept).any(|it| it.large.len() + it.untouched.len() > 0);
    let latest = Snapshot::latest(&res.storage.state).filter(|_| may_shed);
    let latest = latest.map(|id| res.storage.snapshot(id)).transpose()?;
    let shared = latest.iter().flat_map(|it| it.entries()).map(|it| it.blob.hash).collect();
    let mut trimming =
        Trimming { res, hide: limits.hide, room: limits.large, shared, outdated: HashMap::new() };
    let mut too_old = HashSet::new();
    for task in tasks {
        if res.storage.is_claimed(&task.key) || views::find(&res.storage, &task.key)?.is_some() {
            continue;
        }
        // One that never had a view has only the checkpoint of another task.
        let is_spent = now().saturating_sub(task.since) >= limits.kept_for.as_secs()
            || task.backing.is_none() && task.kept.is_none();
        let trimmed = if is_spent || limits.is_asked && shows_hidden(res, &task, limits.hide) {
            too_old.insert(task.number);
            let drop_all =
                || res.ledger.append(&task.key, Survive::PowerCut, TaskEvent::CheckpointsDropped);
            (!sweep.dry_run).then(drop_all).transpose().map(drop)
        } else {
            trimming.shed(&task, sweep)
        };
        if let Err(error) = trimmed {
            res.observer.notice(format!("cannot trim what {} keeps: {error}", task.id()));
        }
    }
    if let Some((limit, room)) = limits.large.zip(trimming.room).filter(|_| !sweep.dry_run) {
        res.ledger.write(Survive::Crash, |rows| rows.set(KEPT_BYTES, &(limit - room)))?;
    }
    Ok(too_old)
}

/// Whether a task's checkpoint must go whole for a hidden file to be gone. The user is told.
fn shows_hidden(res: &Resources, task: &Task, hide: &[String]) -> bool {
    let find = |id| Checkpoint::open(&res.storage.state, id)?.hidden_in_history(hide);
    let found = task.start.filter(|_| !hide.is_empty()).and_then(|id| find(id).ok()?);
    found
        .inspect(|file| {
            let (id, file) = (task.id(), path::printable(file));
            res.observer.notice(format!(
                "{id} cannot keep its checkpoint, whose history has the hidden {file}"
            ));
        })
        .is_some()
}

impl Trimming<'_> {
    fn shed(&mut self, task: &Task, sweep: &mut Sweep) -> Result<()> {
        let (Some(start), Some(before)) = (task.starting_checkpoint(), &task.kept) else {
            return Ok(());
        };
        let mut outdated = Vec::new();
        for root in &before.untouched {
            outdated.extend(self.is_outdated(start.pin.snapshot, root)?.then(|| root.clone()));
        }
        let large = before.large.iter().filter(|it| self.room.is_some() && !outdated.contains(it));
        let large = Vec::from_iter(large.cloned());
        if large.is_empty() && outdated.is_empty() && before.hide == self.hide {
            return Ok(());
        }
        let (mut checkpoint, mut too_large) =
            (Checkpoint::open(&self.res.storage.state, start.id)?, Vec::new());
        for (size, root) in
            checkpoint.sizes(&large, |hash| self.shared.contains(&hash))?.into_iter().zip(large)
        {
            match self.room.and_then(|room| room.checked_sub(size)) {
                Some(left) => self.room = Some(left),
                None if sweep.dry_run => sweep.count("kept directories", size),
                None => too_large.push(root),
            }
        }
        if sweep.dry_run {
            return Ok(());
        }
        let mut sheddable = Sheddable { hide: self.hide.into(), ..before.clone() };
        let steps = [
            (Some(&outdated), "an outdated copy of the workspace's"),
            (Some(&too_large), "to make room"),
            (None, "hidden"),
        ];
        for (roots, reason) in steps {
            let less = match roots {
                Some(roots) if !roots.is_empty() => {
                    checkpoint.without(|it, _| roots.iter().any(|root| root == it))?
                }
                None if before.hide != self.hide => checkpoint.without_hidden(self.hide)?,
                _ => None,
            };
            let Some(less) = less else { continue };
            let paths = less.shed().iter().filter(|it| !checkpoint.shed().contains(it));
            sheddable
                .gone
                .extend(paths.map(|it| LeftOut { path: it.clone(), reason: reason.into() }));
            checkpoint = less;
        }
        for roots in [&mut sheddable.large, &mut sheddable.untouched] {
            roots.retain(|it| !outdated.contains(it) && !too_large.contains(it));
        }
        if checkpoint.id != start.id || sheddable != *before {
            let event = TaskEvent::Shed { from: start.id, to: checkpoint.id, sheddable };
            self.res.ledger.append(&task.key, Survive::PowerCut, event)?;
        }
        Ok(())
    }

    /// Whether the workspace no longer has a quarter of what a snapshot has at a path. Otherwise
    /// each build by the user would stay in the store for as long as some task that saw it.
    fn is_outdated(&mut self, id: Hash, root: &BString) -> Result<bool> {
        if let Some(known) = self.outdated.get(&(id, root.clone())) {
            return Ok(*known);
        }
        let snapshot = self.res.storage.snapshot(id)?;
        let (mut pending, mut all, mut lost) = (Vec::from_iter(snapshot.find(root)), 0, 0);
        while let Some(index) = pending.pop() {
            pending.extend(snapshot.children(index));
            let blob = snapshot.entry(index).blob;
            all += blob.size;
            lost += if self.shared.contains(&blob.hash) { 0 } else { blob.size };
        }
        Ok(*self.outdated.entry((id, root.clone())).or_insert(lost >= OUTDATED.max(all / 4)))
    }
}
