//! The facts of a workspace at one moment.

use std::collections::{HashMap, HashSet};

use iop_overlay::RepoPath;

use crate::task::{Contest, Stage, Task, TaskKey, TaskState};

#[derive(Debug, Clone, Default)]
pub struct Situation {
    /// In the order that they were added: every unfinished task, its predecessors, and more if asked.
    tasks: Vec<Task>,
    positions: HashMap<TaskKey, usize>,
    head: Option<usize>,
    /// Finished tasks that are here only because an unfinished one names them.
    pub background: HashSet<TaskKey>,
    /// The tasks that an id alone does not name.
    pub shadowed: HashSet<TaskKey>,
    /// The landed tasks whose work the workspace no longer has.
    pub absent: HashSet<TaskKey>,
    /// The tasks that some command is working on.
    pub claimed: HashSet<TaskKey>,
    /// Whether some command is integrating.
    pub draining: bool,
    /// Whether a `run` is under way, which will start and land what it can.
    pub scheduling: bool,
    pub paused: bool,
    pub unreconciled: Vec<RepoPath>,
}

impl Situation {
    /// Takes in tasks that are new, or have changed.
    pub fn absorb(&mut self, tasks: impl IntoIterator<Item = Task>) {
        let (known, mut changed) = (self.tasks.len(), false);
        for task in tasks {
            changed = true;
            match self.positions.get(&task.key) {
                Some(at) => self.tasks[*at] = task,
                None => {
                    self.positions.insert(task.key.clone(), self.tasks.len());
                    self.tasks.push(task);
                }
            }
        }
        if self.tasks.len() > known && !self.tasks.is_sorted_by_key(|task| task.number) {
            self.tasks.sort_by_key(|task| task.number);
            self.positions = self.tasks.iter().map(|task| task.key.clone()).zip(0..).collect();
        }
        if changed {
            let in_line = (0..self.tasks.len()).filter(|at| self.tasks[*at].is_in_line());
            self.head = in_line.min_by_key(|at| self.tasks[*at].ordinal);
        }
    }

    pub fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    /// The tasks that a report lists.
    pub fn listed(&self) -> Vec<&Task> {
        let is_past = |it: &Task| {
            self.background.contains(&it.key) || it.try_of.is_some() && it.is_finished()
        };
        let is_listed = |it: &&Task| !is_past(it) || self.is_absent(it);
        self.tasks.iter().filter(is_listed).collect()
    }

    pub fn task(&self, key: &TaskKey) -> Option<&Task> {
        self.positions.get(key).map(|at| &self.tasks[*at])
    }

    pub fn head(&self) -> Option<&Task> {
        self.head.map(|at| &self.tasks[at])
    }

    pub fn is_head(&self, task: &Task) -> bool {
        self.head().is_some_and(|head| head.number == task.number)
    }

    /// A task's ordinal. A try has its task's.
    pub fn place(&self, task: &Task) -> Option<u64> {
        task.try_of.as_ref().and_then(|it| self.task(&it.task)).unwrap_or(task).ordinal
    }

    pub fn tries(&self, task: &Task) -> Vec<&Task> {
        task.tries.iter().filter_map(|key| self.task(key)).collect()
    }

    pub fn contest(&self, task: &Task) -> Contest {
        Contest::of(&task.spec.pick, &self.tries(task))
    }

    /// Whether a waiting task can start on the frozen work of the task below.
    pub fn can_stack(&self, task: &Task) -> bool {
        let below = task.below().and_then(|key| self.task(key));
        task.dispatched.is_none() && below.is_some_and(|it| it.exportable().is_some())
    }

    /// What to call a task in a command.
    pub fn name(&self, task: &Task) -> String {
        if self.shadowed.contains(&task.key) { task.full_name() } else { task.id().into() }
    }

    pub fn is_absent(&self, task: &Task) -> bool {
        task.has_landed() && self.absent.contains(&task.key)
    }

    /// A task's stage, checked against the disk.
    pub fn stage(&self, task: &Task) -> Stage {
        if self.is_absent(task) { Stage::Absent } else { task.stage() }
    }

    /// The unfinished task that keeps this one from its turn.
    pub fn holder(&self, task: &Task) -> Option<&Task> {
        let waits = task.is_queued() || task.state == TaskState::AwaitingResolver;
        self.head().filter(|head| waits && !head.is_queued() && !self.is_head(task))
    }

    /// The predecessors that a waiting task still lacks.
    pub fn awaited<'a>(&'a self, task: &'a Task) -> impl Iterator<Item = &'a Task> {
        let keys = if task.state == TaskState::Waiting { &task.predecessors[..] } else { &[] };
        keys.iter().filter_map(|key| self.task(key)).filter(|it| self.stage(it) != Stage::Landed)
    }
}
