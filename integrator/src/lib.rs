//! The ledger, the queue, and the steps from a change set to the workspace.
#![forbid(unsafe_code)]

pub mod branch;
pub mod flow;
pub mod gc;
pub mod history;
pub mod land;
pub mod ledger;
pub mod lock;
pub mod merge;
pub mod next;
pub mod operations;
pub mod patch;
pub mod paths;
pub mod prompt;
pub mod queue;
pub mod role;
pub mod sandbox;
pub mod shard;
pub mod spec;
pub mod task;
pub mod workspace;

pub use task::Task;
pub use workspace::Workspace;
