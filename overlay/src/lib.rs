//! Snapshots of a workspace, copy-on-write views of them, and the change sets frozen from views.
#![deny(unsafe_code)]

pub mod change_set;
mod content;
mod desktop;
pub mod disk;
pub mod durable;
pub mod freeze;
pub mod fuse;
pub mod gc;
pub mod git;
mod hash;
mod identity;
pub mod layer;
mod operation;
pub mod pin;
pub mod scope;
pub mod snapshot;
pub mod stat;
mod state;
pub mod store;
pub mod view;

pub use change_set::ChangeSet;
pub use content::{ContentRef, Contents};
pub use hash::Hash;
pub use iop_base::{Context, Error, Fault, Result, path, sys};
pub use operation::{Kind, Operation, Version};
pub use path::RepoPath;
pub use scope::Scope;
pub use snapshot::Snapshot;
pub use state::State;
pub use view::View;

/// A random number that is not 0, to name a pack or a layer.
pub fn unique() -> u64 {
    getrandom::u64().expect("the kernel gives random bytes") | 1
}
