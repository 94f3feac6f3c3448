//! A task's way from dispatch to the queue, and out of it again when it must be resolved.

mod advance;
mod changes;
mod dispatch;
mod gate;
pub mod prompt;
mod retire;
mod review;
pub mod role;
mod sync;
mod views;

pub use changes::Changes;
pub use retire::Loss;
