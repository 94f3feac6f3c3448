//! Landing and recovery, on real filesystems.

mod crash;
mod edits;
mod files;
mod full_disk;
mod power_cut;
mod world;
