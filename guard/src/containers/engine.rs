//! The way from the proxy to one engine.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use tokio::net::UnixStream;

use crate::places::by_descriptor;
use iop_base::{Context, Result};

const SERVICE_START: Duration = Duration::from_secs(60);

pub(super) struct ContainerEngine {
    /// The engine's socket, as it is named outside the task.
    pub socket: PathBuf,
    /// The proxy's socket for it.
    pub proxy: PathBuf,
    /// It runs as root, or at any rate not as this user.
    pub is_foreign: bool,
    /// Opened outside the namespace, so it leads past the cover, also to a restarted engine.
    directory: OwnedFd,
    service: Mutex<Option<PodmanService>>,
}

impl ContainerEngine {
    /// `None` if the socket's directory is out of reach.
    pub fn new(socket: PathBuf, proxy: PathBuf) -> Option<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let directory = rustix::fs::open(socket.parent()?, flags, Mode::empty()).ok()?;
        let is_foreign =
            socket.metadata().is_ok_and(|it| it.uid() != rustix::process::geteuid().as_raw());
        Some(Self { socket, proxy, is_foreign, directory, service: Mutex::new(None) })
    }

    /// Has Podman serve this socket from the first connection on.
    pub fn start_on_demand(&self, podman: &Path, short_name: &Path) -> Result<()> {
        *self.service() = Some(PodmanService::new(podman, short_name)?);
        Ok(())
    }

    /// Its socket, if that outlasts the command.
    pub fn lasting_socket(&self) -> Option<PathBuf> {
        self.service().is_none().then(|| self.socket.clone())
    }

    pub fn stop(&self) {
        if let Some(PodmanService { wanted, mut ended }) = self.service().take() {
            drop(wanted);
            let _ = io::copy(&mut ended, &mut io::sink());
        }
    }

    fn service(&self) -> std::sync::MutexGuard<'_, Option<PodmanService>> {
        self.service.lock().expect("no holder panics")
    }

    pub async fn connect(&self) -> Result<UnixStream> {
        let path = by_descriptor(&self.directory).join(self.socket.file_name().unwrap_or_default());
        let started = Instant::now();
        loop {
            let connected = UnixStream::connect(&path).await;
            // The write fails once the service has ended.
            let is_starting =
                || self.service().as_mut().is_some_and(|it| it.wanted.write_all(b"\n").is_ok());
            if connected.is_ok() || started.elapsed() > SERVICE_START || !is_starting() {
                return connected.at("connect to", &self.socket).map_err(|error| {
                    match self.service().is_some() {
                        true => {
                            error.hint("see whether `podman system service` works outside the task")
                        }
                        false => error.hint("start the engine"),
                    }
                });
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

/// Podman has no daemon, and cannot make its namespaces inside the guard. So a shell stays outside,
/// starts Podman's API service when it reads a line, and ends it when its input ends.
struct PodmanService {
    wanted: ChildStdin,
    ended: ChildStdout,
}

impl PodmanService {
    fn new(podman: &Path, socket: &Path) -> Result<Self> {
        let script = r#"exec 3<&0
            { read -r _ || exit
              "$0" system service --time=0 "unix://$1" </dev/null >/dev/null 3<&- & service=$!
              while read -r _; do kill -0 $service || exit; done; kill $service
            } <&3 &"#;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).arg(podman).arg(socket).current_dir("/").process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut shell = command.spawn().context(|| "cannot start /bin/sh")?;
        let (wanted, ended) =
            (shell.stdin.take().expect("piped"), shell.stdout.take().expect("piped"));
        shell.wait()?;
        Ok(Self { wanted, ended })
    }
}
