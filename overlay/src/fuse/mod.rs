//! Views as FUSE mounts, a server process for each.

mod adapter;
mod burst;
mod control;
mod convert;
mod mount;
mod point;
mod reply;
mod server;

pub(crate) use control::{ask_to_seal, ask_what_is_touched};
pub use mount::Mount;
pub(crate) use mount::logs;
pub use server::helper;
