//! The way back, decided from what is on disk, so that it can be interrupted and run again.

use std::collections::{BTreeMap, HashSet};
use std::io::ErrorKind;

use iop_overlay::path::ancestors;
use iop_overlay::{Contents, Context, Error, Result};

use super::journal::{JournalEnd, JournalRecord, JournalState, LandingJournal};
use super::obstacle::{Choice, Obstacle};
use super::outcome::Landing;
use super::slot::{FileSlot, LandingSite, is_race};
use super::tree::OnDisk;

/// An entry needs three rounds. Each edit that arrives meanwhile can add two.
const ROUNDS: usize = 12;

/// How far a landing got, in entries from the start. Only its own process knows.
#[derive(Clone, Copy, Default)]
pub struct SwapProgress {
    /// The targets after these were never touched.
    pub swapped: usize,
    /// These displaced what was expected. The next may have displaced an edit, which is plain
    /// drift once it is back in its place.
    pub checked: usize,
}

pub fn after_obstacle(
    site: &LandingSite,
    journal: LandingJournal,
    reached: SwapProgress,
    obstacle: Obstacle,
) -> Result<Landing> {
    let cause = format!("{} {}", obstacle.at, obstacle.reason);
    run(site, journal, reached, vec![obstacle]).context(|| cause)
}

pub fn after_crash(site: &LandingSite, journal: LandingJournal) -> Result<Landing> {
    let all = site.header.entries.len();
    run(site, journal, SwapProgress { swapped: all, checked: all }, Vec::new())
}

fn run(
    site: &LandingSite,
    mut journal: LandingJournal,
    reached: SwapProgress,
    obstacles: Vec<Obstacle>,
) -> Result<Landing> {
    let state = &journal.state;
    // What an earlier pass rolled back is the user's again, whatever it holds by now.
    let is_open =
        |slot: &FileSlot| state.waiting.as_ref().is_none_or(|it| it.contains_key(&slot.index));
    let slots: Vec<_> = site.slots().filter(is_open).collect();
    let mut waiting = BTreeMap::new();
    for slot in slots.iter().rev() {
        let reason = undo(site, slot, reached, state.decided.contains_key(&slot.index))
            .context(|| format!("cannot roll back {}", slot.entry.operation.at))?;
        waiting.extend(reason.map(|reason| (slot.index, reason.to_string())));
    }
    for (index, _) in site.saved()? {
        if !state.decided.contains_key(&index) {
            waiting.insert(index, "was edited twice; the earlier edit is saved".into());
        }
    }
    drop_those_below_kept(site, state, &mut waiting);
    for slot in site.slots().filter(|slot| !waiting.contains_key(&slot.index)) {
        slot.remove_aside()?;
    }
    site.flush(slots.iter().map(|slot| slot.entry))?;

    if waiting.is_empty() {
        record(site, &mut journal, JournalRecord::End(JournalEnd::RolledBack(obstacles)))?;
    } else if state.waiting.as_ref() != Some(&waiting) {
        record(site, &mut journal, JournalRecord::Waiting(waiting))?;
    }
    Landing::new(site, &journal.state)
}

fn record(site: &LandingSite, journal: &mut LandingJournal, record: JournalRecord) -> Result<()> {
    journal.append(record, site.steps)?;
    journal.sync(site.steps)
}

/// A file that the user keeps in a directory's place settles the deletions below it too.
fn drop_those_below_kept(
    site: &LandingSite,
    state: &JournalState,
    waiting: &mut BTreeMap<usize, String>,
) {
    let entries = &site.header.entries;
    let kept = state.decided.iter().filter(|(_, choice)| **choice == Choice::Keep);
    let kept = kept.map(|(&index, _)| &entries[index]).filter(|entry| entry.replaces_directory);
    let kept: HashSet<_> = kept.map(|entry| (entry.root, entry.path())).collect();
    waiting.retain(|&index, _| {
        !ancestors(entries[index].path()).any(|dir| kept.contains(&(entries[index].root, dir)))
    });
}

/// Takes back all that one entry did. Returns why it needs the user's word, if it does.
fn undo(
    site: &LandingSite,
    slot: &FileSlot,
    reached: SwapProgress,
    decided: bool,
) -> Result<Option<&'static str>> {
    slot.remove_draft()?;
    let reason = if decided || slot.index >= reached.swapped {
        slot.clear_spare(slot.spare()?)?;
        None
    } else {
        put_back(site, slot)?.filter(|_| slot.index < reached.checked)
    };
    if slot.entry.operation.old.is_none() {
        slot.remove_dirs(slot.entry.below_home());
    }
    if slot.entry.replaces_directory
        && let Err(error) = slot.move_back()
        && !is_race(&error)
    {
        return Err(error.into());
    }
    Ok(reason)
}

/// Swaps until the target holds the old version or the user's, and the spare is gone. Every swap is
/// followed by a look at what came out, so an edit at any moment ends up in the target or saved.
fn put_back(site: &LandingSite, slot: &FileSlot) -> Result<Option<&'static str>> {
    let (old, new) = (slot.entry.operation.old, slot.entry.operation.new);
    for _ in 0..ROUNDS {
        let (spare, seen) = (slot.spare()?, slot.target()?);
        let is_users = !slot.is_ours(spare);
        if seen.is(old) && !is_users {
            slot.remove_spare()?;
            return Ok(None);
        }
        let target = slot.closed_target()?;
        if target == OnDisk::Directory || !(target.is(new) || target.is(old)) {
            slot.clear_spare(spare)?;
            return Ok(Some(target.against(new)));
        }
        let ready = if is_users || spare.is(old) { Ok(()) } else { write_old(site, slot)? };
        let has_spare = is_users || old.is_some();
        match ready.and_then(|()| slot.swap(has_spare, target != OnDisk::Absent)) {
            Ok(()) => slot.touch(),
            Err(error) if error.kind() == ErrorKind::NotADirectory => {
                slot.clear_spare(slot.spare()?)?;
                return Ok(Some("has a file in place of its directory"));
            }
            Err(error) if is_race(&error) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Err(Error::new("it keeps changing")
        .hint("stop what writes to it, then run `iop-agent integrate recover`"))
}

/// Makes the spare the old version, from the change set. The inner error is the workspace's.
fn write_old(site: &LandingSite, slot: &FileSlot) -> Result<std::io::Result<()>> {
    slot.remove_spare()?;
    slot.remove_draft()?;
    let Some(old) = slot.entry.operation.old else { return Ok(Ok(())) };
    let content = site.change_set()?.locate(old.hash)?;
    Ok(slot.draft(old, &content).and_then(|file| {
        site.steps.before("sync drafts");
        file.map_or(Ok(()), |file| file.sync_all())?;
        slot.promote()
    }))
}

/// Puts the old version in place of whatever the target holds, and saves that.
pub fn restore(site: &LandingSite, index: usize) -> Result<()> {
    let slot = site.slot(index);
    let old = slot.entry.operation.old;
    slot.clear_spare(slot.spare()?)?;
    let target = slot.closed_target()?;
    if !target.is(old) {
        if !matches!(target, OnDisk::File(..) | OnDisk::Absent) {
            return Err(Error::new(format!("it {}", target.against(old)))
                .hint("close it or move it away, or keep it"));
        }
        let swapped = write_old(site, &slot)?
            .and_then(|()| slot.swap(old.is_some(), target != OnDisk::Absent));
        slot.clear_spare(slot.spare()?)?;
        swapped?;
    }
    site.flush([slot.entry])
}
