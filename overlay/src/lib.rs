//! Snapshots of a workspace, copy-on-write views of them, and the change sets frozen from views.
#![deny(unsafe_code)]

pub mod change_set;
pub mod disk;
pub mod durable;
mod error;
pub mod freeze;
pub mod fuse;
pub mod gc;
pub mod git;
pub mod guard;
mod hash;
pub mod layer;
pub mod path;
pub mod pin;
pub mod scope;
pub mod snapshot;
pub mod stat;
mod state;
pub mod store;
pub mod sys;
pub mod view;

pub use change_set::{ChangeSet, Contents, Kind, Operation, Version};
pub use error::{Context, Error, Result};
pub use hash::Hash;
pub use path::RepoPath;
pub use scope::Scope;
pub use snapshot::Snapshot;
pub use state::State;
pub use view::View;

/// A random number that is not 0, to name a pack or a layer.
pub fn unique() -> u64 {
    getrandom::u64().expect("the kernel gives random bytes") | 1
}
