//! End-to-end tests: the real binary, real git and real mounts.

mod fallbacks;
mod faults;
mod git;
mod freezing;
mod integrating;
mod model;
mod monitor;
mod pin;
mod project;
mod repositories;
mod retention;
mod running;
mod semantics;
mod verifying;
mod workflow;
