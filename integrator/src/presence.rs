//! Checking the ledger against the disk: is landed work still in the workspace?
//!
//! It is absent only when every path is back at a version from before the landing. Any other edit
//! builds on the work, and is the user's business.

use std::collections::HashMap;

use iop_overlay::{Operation, RepoPath, Result, Scope, Version};

use crate::land;
use crate::ledger::{LandingRecord, Ledger};
use crate::task::{Task, TaskKey};

/// One landing's change to a path.
#[derive(Debug, Clone, Copy)]
struct Write {
    landing: u64,
    old: Option<Version>,
    new: Option<Version>,
}

/// Answers for one moment: it reads each path once.
pub struct Presence<'a> {
    ledger: &'a Ledger,
    /// Every landing's writes, in order. Read only once some file is not as it landed.
    writes: Option<HashMap<RepoPath, Vec<Write>>>,
    /// `None` for a path that cannot be read, which proves nothing.
    disk: HashMap<RepoPath, Option<Option<Version>>>,
}

impl<'a> Presence<'a> {
    pub fn new(ledger: &'a Ledger) -> Self {
        Self { ledger, writes: None, disk: HashMap::new() }
    }

    /// The last landing of a landed task, if its work has been taken out of the workspace.
    pub fn absent_landing(&mut self, task: &Task) -> Result<Option<LandingRecord>> {
        let landing = task.has_landed().then(|| self.ledger.read(|it| it.standing(&task.key)));
        let Some(landing) = landing.transpose()?.and_then(|mut it| it.pop()) else {
            return Ok(None);
        };
        let first = self.ledger.read(|rows| rows.first_operation(&landing))?;
        let is_own = |it: &Operation| !landing.has_skipped(&it.at);
        if first.is_none_or(|it| is_own(&it) && self.on_disk(task.scope(), &it.at) == Some(it.new))
        {
            return Ok(None);
        }
        let mut operations = self.ledger.read(|rows| rows.operations(&landing))?;
        operations.retain(is_own);
        for operation in &operations {
            if !self.is_back(task.scope(), landing.number, &operation.at)? {
                return Ok(None);
            }
        }
        Ok((!operations.is_empty()).then_some(landing))
    }

    pub fn is_absent(&mut self, task: &Task) -> Result<bool> {
        Ok(self.absent_landing(task)?.is_some())
    }

    /// Those of a task's predecessors that have landed, and whose work has been taken out.
    pub fn absent_predecessors(&mut self, task: &Task) -> Result<Vec<TaskKey>> {
        let mut absent = Vec::new();
        for other in self.ledger.read(|rows| rows.predecessors(task))? {
            absent.extend(self.is_absent(&other)?.then(|| other.key.clone()));
        }
        Ok(absent)
    }

    /// Whether the user has taken back what a landing wrote at a path.
    pub fn is_back(&mut self, scope: &Scope, landing: u64, at: &RepoPath) -> Result<bool> {
        let Some(disk) = self.on_disk(scope, at) else { return Ok(false) };
        let writes = match &mut self.writes {
            Some(writes) => writes,
            none => none.insert(all_writes(self.ledger)?),
        };
        Ok(writes.get(at).is_some_and(|writes| is_taken_back(writes, landing, disk)))
    }

    fn on_disk(&mut self, scope: &Scope, at: &RepoPath) -> Option<Option<Version>> {
        let read = || land::on_disk(&scope.real(&scope.repository(&at.repository)?.root), &at.path);
        *self.disk.entry(at.clone()).or_insert_with(|| read().ok())
    }
}

fn all_writes(ledger: &Ledger) -> Result<HashMap<RepoPath, Vec<Write>>> {
    ledger.read(|rows| {
        let mut writes = HashMap::<_, Vec<_>>::new();
        for landing in rows.landings(0)? {
            for Operation { at, old, new, .. } in rows.operations(&landing)? {
                writes.entry(at).or_default().push(Write { landing: landing.number, old, new });
            }
        }
        Ok(writes)
    })
}

/// Whether the path went back to a version from before the landing, other than by a later landing.
/// A stash takes a whole chain of landings back at once, so all of the chain's versions count.
fn is_taken_back(writes: &[Write], landing: u64, disk: Option<Version>) -> bool {
    let Ok(at) = writes.binary_search_by_key(&landing, |it| it.landing) else { return false };
    let chain = writes[..=at].windows(2).rev().take_while(|pair| pair[0].new == pair[1].old);
    let was_before = |it| it == writes[at].old || chain.clone().any(|pair| pair[0].old == it);
    let found_next = writes[at + 1..].iter().map(|it| it.old).chain([disk]);
    let mut breaks = writes[at..].iter().zip(found_next).filter(|(it, found)| *found != it.new);
    disk != writes[at].new && breaks.any(|(_, found)| was_before(found) || was_before(disk))
}

#[cfg(test)]
mod tests {
    use iop_overlay::Kind;

    use super::*;

    /// Each landing is two digits, the old version and the new.
    fn taken_back(landings: &str, disk: u8) -> Vec<bool> {
        let version = |digit: u8| Some(Version::of(Kind::File, &[digit]));
        let write = |(it, landing): (&str, u64)| Write {
            landing,
            old: version(it.as_bytes()[0]),
            new: version(it.as_bytes()[1]),
        };
        let writes: Vec<_> = landings.split(' ').zip(1..).map(write).collect();
        writes.iter().map(|it| is_taken_back(&writes, it.landing, version(disk))).collect()
    }

    #[test]
    fn only_a_return_to_an_earlier_version_takes_work_back() {
        assert_eq!(taken_back("01", b'1'), [false]);
        assert_eq!(taken_back("01", b'7'), [false], "an edit builds on it");
        assert_eq!(taken_back("01", b'0'), [true]);
        assert_eq!(taken_back("01 12", b'0'), [true, true], "a stash takes both");
        assert_eq!(taken_back("01 12", b'1'), [false, true]);
        assert_eq!(taken_back("01 10", b'0'), [false, false], "a landing took it back");
        assert_eq!(taken_back("01 02", b'2'), [true, false], "gone before the next landed");
        assert_eq!(taken_back("01 01", b'1'), [false, false], "made again");
        assert_eq!(taken_back("12 01", b'1'), [true, false], "only the one below was made again");
        assert_eq!(taken_back("01 56", b'0'), [true, false], "no chain over the user's edit");
    }
}
