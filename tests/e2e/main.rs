//! End-to-end tests: the real binary, real git and real mounts.

mod fallbacks;
mod faults;
mod git;
mod model;
mod monitor;
mod pin;
mod project;
mod semantics;
