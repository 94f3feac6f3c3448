//! A task's way from its plan to the queue, and out of it again when it must be resolved.

pub mod advance;
pub mod changes;
pub mod dispatch;
pub mod gate;
pub mod honesty;
pub mod retire;
pub mod review;
pub mod start;
pub mod sync;
