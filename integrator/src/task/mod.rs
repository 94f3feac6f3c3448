//! A task: what is known of it, the events that change it, and the one function that applies them.

mod agent;
mod blocker;
mod event;
mod facts;
mod machine;
mod relations;
#[cfg(test)]
pub(crate) mod samples;
mod settlement;
#[cfg(test)]
mod tests;
mod transition;
mod words;

pub use agent::{AgentRecord, AgentReport};
pub use blocker::{Blocker, BlockerKind};
pub use event::{Moment, NewTask, TaskEvent, TimelineEntry, now};
pub use facts::{
    Approval, InheritedChanges, Pin, Revision, Role, Sheddable, Stacking, Stage, TaskCheckpoint,
    TaskFacts, TaskKey, TaskState, TryOf,
};
pub use machine::Task;
pub use relations::Contest;
pub use settlement::{SettledFile, Settlement};
pub(crate) use words::display_as_stored;
pub use words::some_of;
