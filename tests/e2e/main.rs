//! End-to-end tests: the real binary, real git and real mounts.

mod faults;
mod model;
mod project;
mod semantics;
