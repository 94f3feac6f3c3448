//! A layer: one task's writes on top of a snapshot, and the filesystem that the two make.
//!
//! On disk it is a journal, which also holds small writes, and a sparse file for each large file.
//! Sealing turns these files into packs of the store, and the tree into a checkpoint.
//! Nothing here knows of FUSE, so all of it can be tested unmounted.

mod attributes;
mod checkpoint;
mod compact;
mod content;
mod copy;
mod data;
mod directory;
mod filesystem;
mod graft;
mod journal;
mod lower;
mod names;
mod node;
mod own;
mod record;
mod seal;
mod shed;
#[cfg(test)]
mod tests;
mod touched;
mod tree;
mod write_behind;

pub use attributes::AttributeChanges;
pub use checkpoint::{Checkpoint, CheckpointId};
pub use directory::Layer;
pub use filesystem::{Filesystem, FsResult, Inode};
pub use names::{Creation, Rename};
pub use record::InodeId;
pub use touched::{FSMONITOR, FSMONITOR_TOKEN, TOUCHED};
