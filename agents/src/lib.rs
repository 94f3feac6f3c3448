//! Drives coding agents, and turns their output into one stream of events.
#![forbid(unsafe_code)]
