//! `iop-agent task approve` and `reject`

use iop_overlay::Result;

use crate::commands::arguments::{TaskNames, not_blank};
use crate::commands::change::{change, change_each};
use crate::session::{Exit, Global, user_name};
use iop_integrator::api::BulkVerb;

/// Approve a task's change set, and queue it
#[derive(clap::Args)]
pub struct Approve {
    #[command(flatten)]
    names: TaskNames,
    /// A note to keep with the approval
    #[arg(long, allow_hyphen_values = true)]
    reason: Option<String>,
    /// Approve only if the change set's hash starts so
    #[arg(long, value_name = "HASH")]
    change_set: Option<String>,
}

/// Reject a task's change set; the reason goes to whoever works on it next
#[derive(clap::Args)]
pub struct Reject {
    /// The task's id, or RUN/ID
    id: String,
    /// What must change
    #[arg(long, value_parser = not_blank, allow_hyphen_values = true)]
    reason: String,
}

impl Approve {
    pub fn run(self, global: &Global) -> Result<Exit> {
        change_each(global, BulkVerb::Approve, &self.names, |session, id| {
            session
                .api
                .tasks()
                .approve(id, &user_name(), self.reason.clone(), self.change_set.as_deref())
                .map(Some)
        })
    }
}

impl Reject {
    /// The task is blocked as asked, so this is done.
    pub fn run(self, global: &Global) -> Result<Exit> {
        change(global, |api| api.tasks().reject(&self.id, &user_name(), &self.reason))
            .map(|_| crate::session::DONE)
    }
}
