//! A task's way from its plan to the queue, and out of it again when it must be resolved.

pub mod agent_turn;
pub mod changes;
pub mod checkpoints;
pub mod dispatch;
pub mod fork;
pub mod gate;
pub mod honesty;
pub mod other_revision;
pub mod prepare;
pub mod retire;
pub mod review;
pub mod stack;
pub mod start;
pub mod stop;
pub mod sync;
pub mod tries;
pub mod work;
