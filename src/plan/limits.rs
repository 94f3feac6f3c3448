//! Limits on what a plan grows to. Every task gets a copy of the defaults, so a small file can ask
//! for the product of two large counts.

use iop_overlay::Result;

use super::source::FilePosition;

const MAX_TASKS: usize = 100_000;
const MAX_BYTES: usize = 256 << 20;

/// Counts a plan's tasks and memory while it is read.
pub struct PlanBudget {
    /// What the defaults add to each task.
    bytes_per_task: usize,
    tasks: usize,
    bytes: usize,
}

impl PlanBudget {
    pub fn new(bytes_per_task: usize) -> Self {
        Self { bytes_per_task, tasks: 0, bytes: 0 }
    }

    pub fn add_task(&mut self, place: FilePosition) -> Result<()> {
        self.tasks += 1;
        if self.tasks > MAX_TASKS {
            let cause = format!("the plan has more than {MAX_TASKS} tasks");
            return Err(place.error(cause, "split it into several files"));
        }
        self.add_bytes(self.bytes_per_task, place)
    }

    pub fn add_bytes(&mut self, bytes: usize, place: FilePosition) -> Result<()> {
        self.bytes += bytes;
        if self.bytes > MAX_BYTES {
            let limit = MAX_BYTES >> 20;
            return Err(place.error(
                format!(
                    "with their defaults, checks and dependencies, the tasks exceed {limit} MiB"
                ),
                "split the plan into several files, or move long defaults into scripts",
            ));
        }
        Ok(())
    }
}
