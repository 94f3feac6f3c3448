//! The ledger, the queue, and the steps from a change set to the workspace.
#![forbid(unsafe_code)]

pub mod land;
pub mod merge;
pub mod paths;
pub mod spec;
