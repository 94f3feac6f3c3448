//! A snapshot: an immutable tree, as one memory-mapped index that all view servers share.
//!
//! ```text
//! header  about (JSON, padded to 8)  entries  names and xattrs
//! ```
//!
//! Entries are in breadth-first order, so a directory's children are adjacent, sorted by name.

mod build;
mod index;
mod repository;
mod source;

pub use build::Node;
pub use index::{About, Entry, Index, LeftOut, RACY, ROOT, SOURCE, Snapshot};
pub(crate) use repository::{CacheLocation, InstalledGit};
pub use repository::{Head, Pinned};
