//! Landing and recovery, on real filesystems.

mod crash;
mod edits;
mod files;
mod full_disk;
mod modes;
mod overlayfs;
mod patches;
mod power_cut;
mod timestamps;
mod world;
