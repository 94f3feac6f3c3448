//! Landed work, or one task's, as commits on a new branch.
//!
//! `files` turns a landing's bytes into git's, `pending` finds what HEAD lacks, and `import` writes
//! the commits. Refs are made last, once every repository has its commits.

mod files;
mod import;
mod landings;
mod one_task;
mod pending;
mod write;

pub use import::BranchCommit;
pub use one_task::{TaskBranch, write_revision, write_task};
pub use write::{NewBranch, write};
