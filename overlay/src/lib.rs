//! Snapshots of a workspace, copy-on-write views of them, and the change sets frozen from views.
#![deny(unsafe_code)]

pub mod change_set;
pub mod durable;
mod error;
pub mod guard;
mod hash;
pub mod path;
pub mod scope;
pub mod sys;

pub use change_set::{ChangeSet, Contents, Kind, Operation, Version};
pub use error::{Context, Error, Result};
pub use hash::Hash;
pub use path::RepoPath;
