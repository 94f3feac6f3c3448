//! The user's settings and plans, as the caller supplies them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use iop_overlay::Result;
use parking_lot::Mutex;

use crate::prompt::Templates;
use crate::spec::Spec;

/// The settings that belong to no one task.
#[derive(Debug, Clone, Default)]
pub struct Preferences {
    pub hide: Vec<String>,
    pub templates: Templates,
    /// How long blocked and open work is kept.
    pub retention: Option<Duration>,
    /// The bytes of large ignored paths that finished tasks may keep.
    pub keep_limit: Option<u64>,
}

/// A plan's tasks, and the defaults for tasks that no plan has.
#[derive(Debug, Clone, Default)]
pub struct PlannedTasks {
    /// In plan order.
    pub tasks: Vec<Spec>,
    pub defaults: Spec,
    pub templates: Templates,
}

/// A file to read as if it held other bytes or, with `None`, as if it were not there.
pub type Replacement<'a> = (&'a Path, Option<&'a [u8]>);

/// Reads plan files. The integrator asks again whenever one has changed.
pub trait PlanReader: Send + Sync {
    /// The files that decide what [`Self::read`] gives.
    fn files(&self, plan: Option<&Path>) -> Vec<PathBuf>;

    /// Without a plan, only the defaults.
    fn read(&self, plan: Option<&Path>, replaced: Option<Replacement>) -> Result<PlannedTasks>;
}

/// A plan, by id.
pub struct PlanReading {
    pub tasks: HashMap<String, Spec>,
    pub defaults: Spec,
    pub templates: Templates,
}

impl From<PlannedTasks> for PlanReading {
    fn from(plan: PlannedTasks) -> Self {
        let tasks = plan.tasks.into_iter().map(|it| (it.id.clone(), it)).collect();
        Self { tasks, defaults: plan.defaults, templates: plan.templates }
    }
}

/// A run's first landing, and each file's time, size and inode, when they were read.
pub type RulesStamp = (u64, Vec<Option<(SystemTime, u64, u64)>>);

/// What the files say of one run.
pub struct RunRules {
    pub stamp: RulesStamp,
    /// `None` if they cannot be read.
    pub present: Option<PlanReading>,
    /// Before and after each landing that edited them since the run began, the newest first.
    pub landed_edits: Vec<[PlanReading; 2]>,
}

pub struct Rulebook {
    pub reader: Box<dyn PlanReader>,
    pub preferences: Preferences,
    /// By run.
    pub read: Mutex<HashMap<u64, Arc<RunRules>>>,
}
