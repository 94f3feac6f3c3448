//! A task's way from dispatch to the queue, and out of it again when it must be resolved.

mod advance;
mod changes;
mod dispatch;
mod gate;
mod retire;
mod review;
mod sync;
mod views;

pub use changes::Changes;
pub use retire::Loss;
pub(crate) use sync::SYNCING;
