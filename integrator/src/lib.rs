//! Tasks, the ledger, the queue, and the steps from a change set to the workspace.
//!
//! [`api::Api`] is the only way in. The other public modules hold the data that it takes and gives.
#![forbid(unsafe_code)]

mod advance;
mod agent_status;
mod alert;
pub mod api;
mod branch;
mod branching;
mod cache;
mod collect;
mod flow;
mod history;
mod host;
mod kept;
pub mod land;
mod ledger;
mod lock;
pub mod merge;
mod observer;
mod operations;
pub mod patch;
pub mod paths;
mod presence;
mod prompt;
mod queue;
mod rate_limits;
mod resources;
mod role;
mod rules;
mod run;
mod sandbox;
mod schedule;
mod settings;
pub mod shard;
pub mod spec;
mod storage;
pub mod task;
mod teardown;
mod unguarded;
mod views;
mod workspace_lock;

pub use api::Api;
pub use task::Task;
