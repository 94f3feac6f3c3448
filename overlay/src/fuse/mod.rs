//! Views as FUSE mounts, a server process for each.

mod adapter;
mod burst;
mod convert;
mod cores;
mod courier;
mod mount;
mod reply;
mod server;

pub use mount::Mount;
pub use server::helper;
