//! Three-way merge, with git's `ort` as the reference.
