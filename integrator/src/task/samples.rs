//! Tasks for unit tests.

use std::path::Path;

use iop_overlay::{Hash, Scope, pin};

use super::event::{Moment, NewTask, TaskEvent};
use super::facts::{Pin, Revision, Role, TaskKey};
use super::machine::Task;
use crate::spec::Spec;

pub const PIN: Pin = Pin { snapshot: Hash([0; 32]), landing: 0 };

pub fn options() -> pin::Options {
    pin::Options::new(Scope::single(Path::new("/workspace")))
}

/// A task with a command.
pub fn spec(id: &str) -> Spec {
    Spec { id: id.into(), run: Some("work".into()), ..Spec::default() }
}

pub fn dispatched() -> TaskEvent {
    TaskEvent::Dispatched { pin: PIN, deferred: false, inherited: None }
}

pub fn frozen(content: u8) -> TaskEvent {
    let revision = serde_json::json!({
        "change_set": Hash::of(&[content]), "base": PIN, "seen": PIN, "left_out": [],
        "totals": {"files": 1, "added": 1, "removed": 0},
    });
    TaskEvent::Frozen {
        revision: serde_json::from_value::<Revision>(revision).unwrap(),
        blocker: None,
    }
}

/// From its dispatch to its freeze.
pub fn worked() -> Vec<TaskEvent> {
    let (started, done) =
        (TaskEvent::Started { role: Role::Worker }, TaskEvent::WorkDone { boot: None });
    vec![dispatched(), started, done, frozen(1)]
}

/// Its number is also the ordinal that any event gives it.
pub fn task(number: u64, spec: Spec, events: impl IntoIterator<Item = TaskEvent>) -> Task {
    let (key, predecessors) =
        (TaskKey::new(&spec.id), spec.predecessors().map(TaskKey::new).collect());
    let (options, overrides) = (options(), Default::default());
    let new = NewTask { key, number, run: 1, spec, overrides, predecessors, options, try_of: None };
    let moment = Moment { time: 0, back: number };
    let task = Task::begin(&TaskEvent::Added(new.into()), moment).unwrap();
    events.into_iter().fold(task, |task, event| task.apply(&event, moment).unwrap())
}
