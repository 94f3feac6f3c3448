//! The queue: one change set at a time, lowest ordinal first, through drift, merge, verify and land.

pub mod drain;
mod drift;
mod landing;
pub mod landing_plan;
mod settle;
mod speculation;
mod unattended;
pub mod undo;
pub mod verify;
