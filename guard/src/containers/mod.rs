//! A proxy for the API of Docker and Podman.
//!
//! An engine runs outside the task, where the workspace's path is the real tree. So each of its
//! sockets leads here instead, and a request that names a path gets the one that the task means.

mod endpoints;
mod engine;
mod forward;
mod http;
mod listen;
mod published;
mod requests;
mod sources;

pub use endpoints::remote_engine;
pub(crate) use listen::EngineProxy;
pub(crate) use published::PublishedPort;
pub use published::stop_fixed_port_containers;
