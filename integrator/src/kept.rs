//! The checkpoint that a finished task keeps, and its limits.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use bstr::BString;
use iop_overlay::gc::Sweep;
use iop_overlay::layer::Checkpoint;
use iop_overlay::snapshot::{LeftOut, ROOT};
use iop_overlay::view::Backing;
use iop_overlay::{Operation, Result, Snapshot, View, disk, path, stat};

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
/// `source` are what the view holds.
pub fn keep(
    res: &Resources,
    task: &Task,
    view: &View,
    ignored: &[LeftOut],
    source: &[Operation],
) -> Result<()> {
    let snapshot = res.storage.snapshot(view.record.snapshot)?;
    let (written, mut spared) =
        (HashSet::<&[u8]>::from_iter(ignored.iter().map(|it| &it.path[..])), BTreeSet::new());
    for operation in source {
        let tree_path = snapshot.scope().tree_path(&operation.at)?;
        let is_ignored = |dir: &&[u8]| {
            written.contains(dir)
                || snapshot.find(dir).is_some_and(|it| !snapshot.entry(it).is_source())
        };
        spared.extend(
            path::ancestors(&tree_path).chain([&tree_path[..]]).filter(is_ignored).map(path::exact),
        );
    }
    let is_costly = |it: &&BString| {
        view.record.backing != Backing::Overlay
            && !spared.contains(&path::exact(it))
            && disk::disk_use(&path::under(&view.root(), it)) >= LARGE
    };
    let costly = Vec::from_iter(ignored.iter().map(|it| &it.path).filter(is_costly).cloned());
    let sealed = view.seal_without(&costly)?;
    if task.kept.is_some() && task.start == Some(sealed.id) {
        return Ok(());
    }
    let mut gone = task.kept.as_ref().map(|it| it.gone.clone()).unwrap_or_default();
    gone.extend(
        costly.into_iter().map(|path| LeftOut { path, reason: "too large to copy".into() }),
    );
    let sheddable = Sheddable {
        ignored: ignored.into(),
        spared: Vec::from_iter(spared),
        hide: Vec::new(),
        gone,
    };
    let checkpoint = describe(task, view, "final".into(), &sealed)?.into();
    let written =
        sealed.sizes(&Vec::from_iter(ignored.iter().map(|it| it.path.clone())), |_| true)?;
    let large: u64 = written.into_iter().filter(|size| *size >= LARGE).sum();
    res.ledger.write(Survive::PowerCut, |rows| {
        rows.set(KEPT_BYTES, &(rows.setting::<u64>(KEPT_BYTES)? + large))?;
        rows.append(&task.key, TaskEvent::Kept { checkpoint, sheddable }).map(drop)
    })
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
}

/// Drops the checkpoints of finished tasks that are too old, and sheds paths from the others. The
/// newest are served first. Returns the numbers of the tasks that are too old.
pub fn trim(res: &Resources, limits: &KeepLimits, sweep: &mut Sweep) -> Result<HashSet<u64>> {
    let mut tasks = res.ledger.read(|rows| rows.with_checkpoints())?;
    tasks.retain(|it| it.is_finished());
    tasks.sort_by_key(|it| std::cmp::Reverse((it.since, it.number)));
    let (mut room, mut expired) = (limits.large, HashSet::new());
    let latest =
        Snapshot::latest(&res.storage.state).filter(|_| room.is_some() && !tasks.is_empty());
    let shared = latest
        .map(|id| res.storage.snapshot(id).map(|it| it.blobs()))
        .transpose()?
        .unwrap_or_default();
    for task in tasks {
        if res.storage.is_claimed(&task.key) || views::find(&res.storage, &task.key)?.is_some() {
            continue;
        }
        let trimmed = if now().saturating_sub(task.since) >= limits.kept_for.as_secs() {
            expired.insert(task.number);
            let drop_all =
                || res.ledger.append(&task.key, Survive::PowerCut, TaskEvent::CheckpointsDropped);
            (!sweep.dry_run).then(drop_all).transpose().map(drop)
        } else {
            shed(res, &task, limits.hide, room.as_mut(), &|hash| shared.contains_key(&hash), sweep)
        };
        if let Err(error) = trimmed {
            res.observer.notice(format!("cannot trim what {} keeps: {error}", task.id()));
        }
    }
    if let Some((limit, room)) = limits.large.zip(room).filter(|_| !sweep.dry_run) {
        res.ledger.write(Survive::Crash, |rows| rows.set(KEPT_BYTES, &(limit - room)))?;
    }
    Ok(expired)
}

fn shed(
    res: &Resources,
    task: &Task,
    hide: &[String],
    room: Option<&mut u64>,
    is_shared: &dyn Fn(iop_overlay::Hash) -> bool,
    sweep: &mut Sweep,
) -> Result<()> {
    let (Some(from), Some(before)) = (task.start, &task.kept) else { return Ok(()) };
    if room.is_none() && before.hide == hide {
        return Ok(());
    }
    let (mut checkpoint, mut sheddable) =
        (Checkpoint::open(&res.storage.state, from)?, before.clone());
    let mut too_large = HashSet::new();
    if let Some(room) = room {
        let mut paths = BTreeSet::from_iter(before.ignored.iter().map(|it| it.path.clone()));
        pinned_ignored(&*res.storage.snapshot(checkpoint.snapshot())?, ROOT, b"", &mut paths);
        paths.retain(|it| !before.spared.contains(&path::exact(it)));
        let is_inner = |it: &&BString| {
            path::ancestors(it).any(|dir| dir != &it[..] && paths.contains(bstr::BStr::new(dir)))
        };
        let paths = Vec::from_iter(paths.iter().filter(|it| !is_inner(it)).cloned());
        for (size, tree_path) in checkpoint.sizes(&paths, is_shared)?.into_iter().zip(paths) {
            if size >= LARGE && size > *room {
                too_large.insert(Vec::from(tree_path));
                sweep.dry_run.then(|| sweep.count("kept directories", size));
            } else if size >= LARGE {
                *room -= size;
            }
        }
    }
    if sweep.dry_run {
        return Ok(());
    }
    let mut take_over = |checkpoint: &mut Checkpoint, less: Option<Checkpoint>, reason: &str| {
        let Some(less) = less else { return };
        let paths = less.shed().iter().filter(|it| !checkpoint.shed().contains(it));
        sheddable.gone.extend(paths.map(|it| LeftOut { path: it.clone(), reason: reason.into() }));
        *checkpoint = less;
    };
    if !too_large.is_empty() {
        let less = checkpoint.without(|tree_path, _| too_large.contains(tree_path))?;
        take_over(&mut checkpoint, less, "to make room");
    }
    if before.hide != hide {
        let less = checkpoint.without_hidden(hide)?;
        take_over(&mut checkpoint, less, "hidden");
    }
    sheddable.hide = hide.into();
    if checkpoint.id != from || sheddable != *before {
        let event = TaskEvent::Shed { from, to: checkpoint.id, sheddable };
        res.ledger.append(&task.key, Survive::PowerCut, event)?;
    }
    Ok(())
}

/// Adds the outermost paths that are no source and that could be large.
fn pinned_ignored(snapshot: &Snapshot, dir: u32, prefix: &[u8], paths: &mut BTreeSet<BString>) {
    for (index, entry) in snapshot.children(dir).map(|it| (it, snapshot.entry(it))) {
        let tree_path = || path::join(prefix, snapshot.name(entry));
        match (entry.is_source(), entry.stat.is_dir()) {
            (true, true) => pinned_ignored(snapshot, index, &tree_path(), paths),
            (false, is_dir)
                if (is_dir || entry.stat.size >= LARGE) && snapshot.name(entry) != b".git" =>
            {
                paths.insert(tree_path());
            }
            _ => {}
        }
    }
}
