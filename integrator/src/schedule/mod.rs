//! What happens next. `steps` and `next` are pure functions of a [`Situation`]; `driver` is the loop
//! that runs the steps.

pub mod driver;
mod next;
mod situation;
mod steps;
pub mod survey;
#[cfg(test)]
mod tests;

pub use next::NextAction;
pub use situation::Situation;
pub use steps::Goal;
