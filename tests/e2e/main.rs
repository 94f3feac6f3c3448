//! End-to-end tests: the real binary, real git and real mounts.

mod branch;
mod ci;
mod doctor;
mod exports;
mod fallbacks;
mod faults;
mod formats;
mod freezing;
mod git;
mod hook;
mod integrating;
mod manual;
mod model;
mod monitor;
mod pin;
mod project;
mod repositories;
mod retention;
mod running;
mod second_thoughts;
mod semantics;
mod shards;
mod verifying;
mod workflow;
