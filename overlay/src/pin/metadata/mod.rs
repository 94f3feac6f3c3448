//! A repository's private git directory: a copy that stands alone, wherever the real one is.

mod checksum;
mod commit;
mod config;
mod directory;
mod index;
mod monitor;
mod objects;
mod trees;

pub(crate) use config::{refuses_pushes, refusing_pushes};
pub(crate) use index::{git_stat, is_unchanged, restat};
pub(crate) use monitor::{forget_located, locate, relocate, without_monitor};
