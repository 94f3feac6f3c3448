//! `iop-agent task log`

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use iop_overlay::Result;
use serde_json::json;

use crate::output;
use crate::session::{DONE, Exit, Global, Intent};

/// Print the output of a task's commands, and of the checks on its candidates
#[derive(clap::Args)]
pub struct Log {
    /// The task's id, or RUN/ID
    id: String,
    /// Go on printing while the task is being worked on
    #[arg(short, long)]
    follow: bool,
}

impl Log {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let session = global.open(Intent::Report)?;
        let (reports, mut printed) = (session.api.reports(), HashMap::new());
        let name = reports.task(&self.id)?.full_name();
        loop {
            let task = reports.task(&name)?;
            let moving = reports.is_moving(&task);
            for log in reports.logs(&task) {
                let position = printed.entry(log.clone()).or_insert(0);
                *position = print_from(&log, *position, global.json).unwrap_or(*position);
            }
            if !(self.follow && moving) || output::is_closed() {
                return Ok(DONE);
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }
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
