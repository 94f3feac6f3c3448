//! The queue: one change set at a time, lowest ordinal first, through drift, merge, verify and land.

mod arrival;
mod batch;
pub mod candidate;
mod contest;
pub mod drain;
mod drift;
mod forecast;
mod landing;
pub mod landing_plan;
mod servers;
mod settle;
mod speculation;
mod unattended;
pub mod undo;
pub mod verify;
