//! Deleting what is in the state and that nothing refers to. The caller holds the workspace lock.

mod packs;
mod remains;
mod store;
mod sweep;

pub use store::{snapshots, unheld_checkpoints, unheld_snapshots};
pub use sweep::{Freed, Sweep, state_use};
