//! From format 1, which had neither runs nor events.
//!
//! All its tasks become one run. Each keeps its id as its key, so views, logs, landings, receipts
//! and an interrupted landing's journal still name it.

use iop_overlay::view::Backing;
use iop_overlay::{Error, Hash, RepoPath, Result, pin};
use serde::Deserialize;

use super::rows::Rows;
use crate::run::Origin;
use crate::spec::{Overrides, Spec};
use crate::task::{
    Approval, Blocker, InheritedChanges, Pin, Revision, Stage, TaskEvent, TaskFacts, TaskKey,
    TaskState,
};

#[derive(Deserialize)]
struct Format1Task {
    spec: Spec,
    options: pin::Options,
    number: u64,
    state: Stage,
    since: u64,
    ordinal: Option<u64>,
    dispatched: Option<Pin>,
    backing: Option<Backing>,
    set_up: Vec<String>,
    failures: u32,
    resolutions: u32,
    started: bool,
    boot: Option<String>,
    resolution: Option<Format1Resolution>,
    feedback: Option<String>,
    revisions: Vec<Revision>,
    prior: Option<InheritedChanges>,
    approval: Option<Approval>,
    waived: Option<Hash>,
    blocker: Option<Blocker>,
    newer_edits: bool,
    undone: bool,
    given_verify: Option<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Format1Resolution {
    Due,
    Synced(Vec<RepoPath>),
}

pub fn from_format_1(rows: &Rows, task_tables: &str) -> Result<()> {
    let tasks: Vec<Format1Task> = rows.all("SELECT json FROM tasks ORDER BY number", [])?;
    rows.connection
        .execute_batch(&format!("DROP TABLE tasks; DROP TABLE awaited; {task_tables}"))?;
    let run = rows.next_run(Origin::Migrated)?;
    for task in tasks {
        rows.begin(TaskEvent::Migrated(task.into_facts(run.number)?.into()))?;
    }
    rows.enter_run(&run)
}

impl Format1Task {
    fn into_facts(self, run: u64) -> Result<TaskFacts> {
        let Self { newer_edits, undone, started, boot, .. } = self;
        let state = match (self.state, self.blocker) {
            (Stage::Waiting, _) => TaskState::Waiting,
            (Stage::Open, _) => TaskState::Open,
            (Stage::Running, _) if self.resolution == Some(Format1Resolution::Due) => {
                TaskState::AwaitingResolver
            }
            (Stage::Running, _) => TaskState::Running { started },
            (Stage::Checking, _) => TaskState::Checking { boot },
            (Stage::Reviewing, _) => TaskState::Reviewing,
            (Stage::Queued, _) => TaskState::Queued,
            (Stage::Verifying, _) => TaskState::Verifying,
            (Stage::Landed, _) => TaskState::Landed { newer_edits, undone },
            (Stage::Discarded, _) => TaskState::Discarded { undone },
            (Stage::Blocked, Some(blocker)) => TaskState::Blocked(blocker),
            (stage, _) => return Err(Error::new(format!("{} is wrongly {stage}", self.spec.id))),
        };
        Ok(TaskFacts {
            key: TaskKey::new(&self.spec.id),
            number: self.number,
            run,
            predecessors: self.spec.after.iter().map(TaskKey::new).collect(),
            spec: self.spec,
            overrides: Overrides { verify: self.given_verify, ..Overrides::default() },
            options: self.options,
            state,
            since: self.since,
            ordinal: self.ordinal,
            dispatched: self.dispatched,
            backing: self.backing,
            set_up: self.set_up,
            failures: self.failures,
            resolutions: self.resolutions,
            synced: match self.resolution {
                Some(Format1Resolution::Synced(paths)) => Some(paths),
                _ => None,
            },
            feedback: self.feedback,
            revisions: self.revisions,
            inherited: self.prior,
            approval: self.approval,
            waived: self.waived,
            agent: Default::default(),
            settlement: None,
            drift_merges: 0,
            stopped_in: None,
            stacked: None,
            tries: Vec::new(),
            picked: None,
            try_of: None,
            checkpoints: Vec::new(),
            start: None,
            kept: None,
        })
    }
}
