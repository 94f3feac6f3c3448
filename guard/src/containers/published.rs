//! The containers of a task that publish a fixed port outside its range. Unlike its processes, they
//! outlive its commands.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use http_body_util::Either;
use hyper::header::HOST;
use hyper::{Request, StatusCode};
use serde::{Deserialize, Serialize};

use super::http;
use crate::paths;
use iop_base::{Context, Error, Result};

/// In the scratch directory: a line of JSON for each port.
const RECORD: &str = "published-ports";

#[derive(Serialize, Deserialize)]
pub(crate) struct PublishedPort {
    pub port: u16,
    pub container: String,
    /// The engine's socket. `None` for the service that Podman runs for one command.
    #[serde(with = "paths")]
    pub engine: Option<PathBuf>,
}

impl PublishedPort {
    pub(super) fn record(&self, scratch: &Path) -> Result<()> {
        let mut file = File::options().append(true).create(true).open(scratch.join(RECORD))?;
        Ok(file.write_all((serde_json::to_string(self)? + "\n").as_bytes())?)
    }

    /// Also those of containers that have ended.
    pub fn all(scratch: &Path) -> Vec<Self> {
        let record = fs::read_to_string(scratch.join(RECORD)).unwrap_or_default();
        record.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    fn stop(&self) -> Result<()> {
        let Some(socket) = &self.engine else {
            let stop = ["stop", "--ignore", "--time=2", "--", &self.container];
            let ran = Command::new("podman").args(stop).output()?;
            return ran
                .status
                .success()
                .then_some(())
                .ok_or_else(|| Error::new(String::from_utf8_lossy(&ran.stderr).trim()));
        };
        tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
            // An engine that has ended has no containers.
            let Ok(link) = tokio::net::UnixStream::connect(socket).await else { return Ok(()) };
            let request = Request::post(format!("/containers/{}/stop?t=2", self.container));
            let request = request.header(HOST, "engine").body(Either::Right(Default::default()))?;
            match http::send(link, request).await?.status() {
                StatusCode::NOT_MODIFIED | StatusCode::NOT_FOUND => Ok(()),
                status if status.is_success() => Ok(()),
                status => Err(Error::new(format!("the engine answers {status}"))),
            }
        })
    }
}

/// Stops the containers that a view's commands made with a fixed port. None of those runs now.
pub fn stop_fixed_port_containers(scratch: &Path) -> Result<()> {
    for published in PublishedPort::all(scratch) {
        published.stop().context(|| format!("cannot stop container {}", published.container))?;
    }
    fs::remove_file(scratch.join(RECORD)).at("remove", scratch.join(RECORD))
}
