//! `iop-agent task log`

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use iop_integrator::Workspace;
use iop_overlay::Result;
use serde_json::json;

use crate::output;
use crate::session::{DONE, Exit, Global, Intent};

/// Print the output of a task's commands, and of the checks on its candidates
#[derive(clap::Args)]
pub struct Log {
    /// The task's id
    id: String,
    /// Go on printing while the task is being worked on
    #[arg(short, long)]
    follow: bool,
}

impl Log {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let workspace = &global.open(Intent::Report)?.workspace;
        let mut printed = HashMap::new();
        loop {
            let task = workspace.task(&self.id)?;
            let driven = workspace.is_claimed(&self.id)
                || workspace.is_scheduling()
                || workspace.is_draining();
            let moving = task.is_automatic() || task.state.is_queued() || task.dispatched.is_none();
            for log in logs(workspace, &self.id) {
                let position = printed.entry(log.clone()).or_insert(0);
                *position = print_from(&log, *position, global.json).unwrap_or(*position);
            }
            if !(self.follow && driven && moving) || output::is_closed() {
                return Ok(DONE);
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

/// The task's own log, then its checks' in the order that they were last written.
fn logs(workspace: &Workspace, id: &str) -> Vec<PathBuf> {
    let checks =
        fs::read_dir(workspace.task_dir(id).join("checks")).into_iter().flatten().flatten();
    let mut logs: Vec<_> = checks.map(|entry| entry.path()).collect();
    logs.sort_by_cached_key(|log| log.metadata().and_then(|it| it.modified()).ok());
    logs.insert(0, workspace.log_path(id));
    logs
}

/// Returns how far it got.
fn print_from(log: &Path, position: u64, json: bool) -> std::io::Result<u64> {
    let mut reader = BufReader::with_capacity(1 << 16, File::open(log)?);
    reader.seek(SeekFrom::Start(position))?;
    loop {
        let chunk = reader.fill_buf()?;
        // Whole lines where possible, so that no character is cut in two.
        let length = chunk.iter().rposition(|&byte| byte == b'\n').map_or(chunk.len(), |at| at + 1);
        let print = |text: &[u8]| match json {
            true => output::json(&json!({"text": String::from_utf8_lossy(text)})),
            false => output::foreign(text),
        };
        if length == 0 || !print(&chunk[..length]) {
            return reader.stream_position();
        }
        let position = reader.stream_position()?;
        reader.seek(SeekFrom::Start(position + length as u64))?;
    }
}
