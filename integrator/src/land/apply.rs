//! The way forward: draft every new file, swap them in, read them back, and record `landed`.

use std::io;

use iop_overlay::path::{ancestors, printable};
use iop_overlay::{ChangeSet, Contents, Context, Result};
use rustix::io::Errno;

use super::flush::{self, ChangedDirectories};
use super::journal::{JournalEnd, JournalRecord, LandingJournal};
use super::obstacle::Obstacle;
use super::outcome::Landing;
use super::plan::{unexpected, unreadable};
use super::roll_back::{self, SwapProgress};
use super::slot::{FileSlot, LandingSite, is_race};
use super::tree::OnDisk;

pub fn run(
    site: &LandingSite,
    mut journal: LandingJournal,
    contents: &ChangeSet,
) -> Result<Landing> {
    let mut reached = SwapProgress::default();
    let landed = prepare(site, contents)
        .and_then(|()| swap_all(site, &mut reached))
        .and_then(|()| read_back(site))
        .and_then(|()| {
            let recorded = journal.append(JournalRecord::End(JournalEnd::Landed), site.steps);
            recorded.map_err(|error| Obstacle::unwritable(&site.slot(0).entry.operation.at, error))
        });
    if let Err(obstacle) = landed {
        tracing::debug!(path = %obstacle.at, reason = obstacle.reason, "roll the landing back");
        return roll_back::after_obstacle(site, journal, reached, obstacle);
    }
    // If this fails, the record may or may not last: only recovery can tell.
    journal.sync(site.steps)?;
    clear_up(site, &journal)
}

fn failed(slot: &FileSlot, error: impl std::fmt::Display) -> Obstacle {
    Obstacle::unwritable(&slot.entry.operation.at, format!("cannot be written: {error}"))
}

/// Writes and flushes the drafts of every repository. Nearly all the space that a landing needs is
/// taken here, before any target changes.
fn prepare(site: &LandingSite, contents: &ChangeSet) -> Result<(), Obstacle> {
    let drafts: Vec<_> =
        site.slots().filter_map(|slot| Some((slot.entry.operation.new?, slot))).collect();
    for batch in drafts.chunks(flush::BATCH) {
        let mut files = Vec::new();
        for (version, slot) in batch {
            let content = contents.locate(version.hash).map_err(|error| failed(slot, error))?;
            slot.outwait_bytecode(content.len());
            files.extend(slot.draft(*version, &content).map_err(|error| refused(slot, &error))?);
        }
        site.steps.before("sync drafts");
        flush::files(&files).map_err(|error| failed(&batch[0].1, error))?;
    }
    Ok(())
}

/// Each repository is durable before the next one starts.
fn swap_all(site: &LandingSite, reached: &mut SwapProgress) -> Result<(), Obstacle> {
    let slots: Vec<_> = site.slots().collect();
    for repository in slots.chunk_by(|a, b| a.entry.root == b.entry.root) {
        for slot in repository {
            swap(slot, reached)?;
        }
        let entries = repository.iter().map(|slot| slot.entry);
        site.flush(entries).map_err(|error| failed(&repository[0], error))?;
    }
    Ok(())
}

fn swap(slot: &FileSlot, reached: &mut SwapProgress) -> Result<(), Obstacle> {
    let operation = &slot.entry.operation;
    let refused = |error| refused(slot, &error);
    if slot.entry.replaces_directory {
        slot.move_aside().map_err(refused)?;
        let (dirs, files) = slot.tree.walk(&slot.aside()).map_err(refused)?;
        if dirs.is_empty() || !files.is_empty() {
            return Err(Obstacle::drift(&operation.at, "gained a file during the landing"));
        }
    }
    if operation.new.is_some() {
        slot.promote().map_err(refused)?;
    }
    slot.swap(operation.new.is_some(), operation.old.is_some()).map_err(refused)?;
    reached.swapped = slot.index + 1;
    if operation.new.is_some() {
        // The draft is older than whatever was built while the other files were written.
        slot.touch();
    }
    if operation.old.is_some() {
        match slot.spare().map_err(|error| unreadable(&operation.at, &error))? {
            OnDisk::File(version, access)
                if (Some(version), Some(access)) == (operation.old, slot.entry.access) => {}
            displaced => return Err(unexpected(operation, displaced)),
        }
    }
    reached.checked = slot.index + 1;
    Ok(())
}

fn refused(slot: &FileSlot, error: &io::Error) -> Obstacle {
    if is_race(error) {
        let at = &slot.entry.operation.at;
        Obstacle::drift(at, "was created, deleted or moved during the landing")
    } else if Errno::from_io_error(error) == Some(Errno::INVAL) {
        let home = printable(slot.absolute(slot.entry.home()).as_os_str().as_encoded_bytes());
        failed(slot, format!("the filesystem of {home} refuses the name, or has no atomic swap"))
    } else {
        failed(slot, error)
    }
}

fn read_back(site: &LandingSite) -> Result<(), Obstacle> {
    site.steps.before("read back");
    site.header.entries.iter().try_for_each(|entry| {
        let (at, new) = (&entry.operation.at, entry.operation.new);
        match site.trees[entry.root].look(entry.path()) {
            Ok(found) if found.is(new) => Ok(()),
            Ok(found) => Err(Obstacle::drift(at, found.against(new))),
            Err(error) => Err(unreadable(at, &error)),
        }
    })
}

/// After `landed`: removes what was displaced, and the directories that deletions emptied.
pub fn clear_up(site: &LandingSite, journal: &LandingJournal) -> Result<Landing> {
    for slot in site.slots() {
        let clear = || {
            if slot.entry.operation.old.is_some() {
                slot.clear_spare(slot.spare()?)?;
            }
            Result::<_>::Ok(slot.remove_aside()?)
        };
        clear().context(|| format!("cannot clear up {}", slot.entry.operation.at))?;
    }
    for slot in site.slots().filter(|slot| slot.entry.operation.new.is_none()) {
        // As git does, keep the directory that the user's shell and this process are in.
        let may_go = |dir: &&[u8]| !dir.is_empty() && !slot.tree.is_current_dir(dir);
        slot.remove_dirs(ancestors(slot.entry.path()).take_while(may_go));
    }
    let mut landing = Landing::new(site, &journal.state)?;
    site.steps.before("sync directories");
    let (directories, trees) = (ChangedDirectories::of(&site.header.entries), site.trees.clone());
    landing.flushing = Some(std::thread::Builder::new().spawn(move || directories.flush(&trees))?);
    Ok(landing)
}
