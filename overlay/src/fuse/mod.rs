//! Views as FUSE mounts, a server process for each.

mod adapter;
mod convert;
mod linger;
mod mount;
mod server;

pub use mount::Mount;
pub use server::helper;
