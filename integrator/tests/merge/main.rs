//! The three-way merge, case by case and against git.

mod attributes;
mod cases;
mod fine;
mod fixture;
mod random;
mod reference;
