//! End-to-end tests: the real binary, real git and real mounts.

mod project;
