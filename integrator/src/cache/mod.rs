//! Ignored files that one view made and later views start with: the verify cache, and what
//! `prepare` wrote.

mod difference;
mod files;
mod generations;
mod mtimes;
mod prepared;
mod seen;

pub use files::{SealedFiles, WarmStart, setup_inputs_among, unexpected_source};
pub use generations::VerifyCache;
pub use prepared::{PREPARED, Preparation, TaskStart, checkpoints};
pub use seen::{is_under, mtimes_after_sync};
