//! The queue: one change set at a time, lowest ordinal first, through drift, merge, verify and land.

mod card;
mod control;
mod drain;
mod drift;
mod flights;
mod landing;
mod undo;
mod verify;

pub use card::{Card, Reversibility, Verdict};
pub use drain::{Drained, Integrator};
