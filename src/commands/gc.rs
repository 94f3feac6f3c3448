//! `iop-agent gc`

use std::time::Duration;

use iop_integrator::api::KEPT_FOR;
use iop_overlay::Result;

use crate::output::{self, size};
use crate::session::{DONE, Exit, Global, Intent};

/// Free the snapshots, views and checkpoints that nothing needs
#[derive(clap::Args)]
pub struct Gc {
    /// Say what would be freed, and free nothing
    #[arg(long)]
    dry_run: bool,
    /// Free the logs, change sets and checkpoints of tasks that finished this long ago; they can then not be undone [default: 14d]
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
}

impl Gc {
    pub fn run(self, global: &Global) -> Result<Exit> {
        iop_overlay::disk::drop_ballast(&global.locate()?.state);
        let api = &global.open(Intent::Change)?.api;
        let sweep = api.queue().gc(self.older_than.unwrap_or(KEPT_FOR), self.dry_run)?;
        if global.json {
            output::json(&sweep);
            return Ok(DONE);
        }
        for (kind, freed) in &sweep.freed {
            output::line(format!("  {:>6}  {kind:18} {:>10}", freed.count, size(freed.bytes)));
        }
        let freed = size(sweep.freed.values().map(|freed| freed.bytes).sum());
        let (verb, used) = (
            if self.dry_run { "would free" } else { "freed" },
            iop_overlay::gc::state_use(api.state()),
        );
        output::line(format!("{verb} {freed}; {} of state on disk", size(used)));
        Ok(DONE)
    }
}
