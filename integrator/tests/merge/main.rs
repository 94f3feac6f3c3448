//! The three-way merge, case by case and against git.

mod attributes;
mod cases;
mod fixture;
mod random;
mod reference;
