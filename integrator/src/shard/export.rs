//! A shard's side: starting dependents although nothing lands, and writing the exports.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use iop_overlay::{Context, Result, durable};

use super::prior::{Foundation, Part, ancestors};
use super::{Export, Header, Shard, assign, plan_hash};
use crate::ledger::Survive;
use crate::spec::Spec;
use crate::task::{Prior, Revision, State, Task};
use crate::workspace::Workspace;

impl Task {
    /// Its revision, once a shard has no more to do for it. A manual review is the importer's.
    pub fn exportable(&self) -> Option<&Revision> {
        let awaits_person = self.state == State::Reviewing && !self.is_automatic();
        self.revision().filter(|_| self.state.is_queued() || awaits_person)
    }
}

impl Workspace {
    /// Dispatches a waiting task whose predecessors are all exportable or landed, on their snapshot
    /// and with their work as its `prior`.
    pub fn dispatch_unlanded(&self, id: &str) -> Result<()> {
        let _locked = self.lock()?;
        let task = self.task(id)?;
        let mut predecessors = self.unlanded(&task)?.into_iter();
        let base = |it: Task| it.exportable().map(|revision| revision.base);
        let pin = predecessors
            .next()
            .and_then(base)
            .filter(|_| task.state == State::Waiting && task.revisions.is_empty());
        let Some(pin) = pin.filter(|_| predecessors.all(|it| base(it).is_some())) else {
            return Ok(());
        };
        let prior = match Foundation::lay(self, pin, self.ancestors(&task)?)? {
            Ok(foundation) => Ok(foundation.store(&self.state.change_sets())?.hash),
            Err(blocker) => Err(blocker),
        };
        let dispatched = self.update(id, Survive::PowerCut, |task, rows| {
            match prior {
                Ok(change_set) => {
                    let prior = Prior { change_set, layer: None };
                    task.enter(task.working_state());
                    (task.dispatched, task.prior) = (Some(pin), Some(prior));
                    task.ordinal = Some(rows.take_ordinal()?);
                }
                Err(blocker) => task.block(blocker),
            }
            Ok(())
        });
        dispatched.map(drop)
    }

    fn unlanded(&self, task: &Task) -> Result<Vec<Task>> {
        self.ledger.read(|rows| rows.unlanded_predecessors(task))
    }

    fn ancestors(&self, task: &Task) -> Result<Vec<Part>> {
        ancestors(task.spec.after.clone(), |id| {
            let task = self.task(id)?;
            let revision = task.revision().filter(|_| task.state != State::Landed);
            let change_set = revision.map(|it| self.change_set(it.change_set)).transpose()?;
            let prior = change_set.as_ref().map(|_| self.prior_of(&task)).transpose()?.flatten();
            Ok(change_set.map(|change_set| Part {
                id: id.into(),
                after: task.spec.after,
                change_set,
                prior,
            }))
        })
    }

    /// Writes a file for each of the shard's exportable tasks, and returns how many. A file that
    /// an earlier run left for another of its tasks is removed.
    pub fn export(&self, plan: &[Spec], shard: Shard, dir: &Path) -> Result<u64> {
        fs::create_dir_all(dir).at("create", dir)?;
        let (hash, mut exported) = (plan_hash(plan), 0);
        let placed = plan.iter().zip(assign(plan, shard.count)).zip(1..);
        for ((spec, _), position) in placed.filter(|it| it.0.1 == shard) {
            let (task, path) = (self.task(&spec.id)?, Export::path_in(dir, &spec.id));
            let Some(revision) = task.exportable() else {
                match fs::remove_file(&path) {
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    removed => removed.at("remove", &path)?,
                }
                continue;
            };
            let mut after = BTreeMap::new();
            for other in self.unlanded(&task)? {
                after.extend(other.revision().map(|it| (other.id().into(), it.change_set)));
            }
            let change_set = self.change_set(revision.change_set)?;
            let header = Header {
                task: spec.id.clone(),
                plan: hash,
                tasks: plan.len() as u32,
                position,
                shard,
                after,
                change_set: change_set.hash,
                length: change_set.bytes().len() as u64,
            };
            write(dir, &header, change_set.bytes()).at("export", &path)?;
            exported += 1;
        }
        Ok(exported)
    }
}

fn write(dir: &Path, header: &Header, change_set: &[u8]) -> Result<()> {
    let (start, checksum) = Export::frame(header, change_set)?;
    // As any new file, since another user may upload it.
    let mut file =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(dir)?;
    [&start, change_set, &checksum.0].iter().try_for_each(|part| file.write_all(part))?;
    durable::persist(file, &Export::path_in(dir, &header.task))
}
