//! The ledger: runs, tasks with their events, landings and receipts, in SQLite. Commands share
//! state through it.

mod connection;
mod landings;
mod migrate;
mod receipts;
mod rows;
mod runs;
mod tasks;
#[cfg(test)]
mod tests;

pub use connection::{Ledger, Survive};
pub use landings::LandingRecord;
pub use receipts::Receipt;
pub use rows::Rows;
