//! Plan files, as the integrator asks for them.

use std::path::{Path, PathBuf};

use iop_integrator::api::{PlanReader, PlannedTasks, Replacement};
use iop_overlay::Result;

use crate::plan;

/// For the workspace at this path.
pub struct PlanFileReader(pub PathBuf);

impl PlanReader for PlanFileReader {
    fn files(&self, plan: Option<&Path>) -> Vec<PathBuf> {
        plan::files(&self.0, plan)
    }

    fn read(&self, plan: Option<&Path>, replaced: Option<Replacement>) -> Result<PlannedTasks> {
        // What `after` names was checked when the tasks were added.
        let known = &|_: &str| true;
        let read = match (plan, replaced) {
            (_, Some(replaced)) => plan::load_as(&self.0, plan, known, replaced)?,
            (Some(_), None) => plan::load(&self.0, plan, known)?,
            (None, None) => plan::Plan { settings: plan::settings(&self.0)?, ..Default::default() },
        };
        Ok(PlannedTasks {
            tasks: read.tasks,
            defaults: read.settings.defaults,
            templates: read.settings.templates,
        })
    }
}
