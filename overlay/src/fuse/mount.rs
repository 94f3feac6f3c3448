//! Starting, repairing and ending a view's mount, from outside its server.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::channel;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;
use rustix::process::{Pid, PidfdFlags};
use serde::{Deserialize, Serialize};

use super::point;
use crate::layer::Layer;
use crate::{Context, Error, Hash, Result, State};

/// The first argument of a server.
pub(super) const ARGUMENT: &str = "__serve";
/// What a server says once it has mounted.
pub(super) const READY: &str = "ready";
/// Mounts and unmounts for an ordinary user.
const FUSERMOUNT: &str = "fusermount3";
/// How long a server may take to end once its view is unmounted.
const PATIENCE: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };
/// Enough for gigabytes of queued pages. Without a bound, a busy writer would hold a flush for ever.
const FLUSH_ROUNDS: u32 = 1024;

/// The directory of the servers' logs.
pub fn logs(state: &State) -> PathBuf {
    state.dir.join("logs")
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Mount {
    pub state: State,
    pub snapshot: Hash,
    pub layer: String,
    #[serde(with = "crate::path::os_text")]
    pub point: PathBuf,
    /// The view's directory.
    #[serde(with = "crate::path::os_text")]
    pub home: PathBuf,
    pub allow_other: bool,
    /// What is written in it is for other views, as in a candidate.
    pub is_for_others: bool,
}

impl Mount {
    pub fn layer(&self) -> Layer {
        Layer::named(&self.state, &self.layer)
    }

    /// Whether anything is mounted there, alive or dead. This asks no server.
    pub fn is_attached(&self) -> bool {
        let flags = AtFlags::STATX_DONT_SYNC | AtFlags::SYMLINK_NOFOLLOW;
        match rustix::fs::statx(CWD, &self.point, flags, StatxFlags::empty()) {
            Ok(stat) => stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
            Err(errno) => errno == Errno::NOTCONN,
        }
    }

    /// The server, if the view is mounted and answers.
    pub fn server(&self) -> Option<Pid> {
        let answers = || rustix::fs::statvfs(&self.point).is_ok();
        self.layer().server().filter(|_| self.is_attached() && answers())
    }

    /// Brings pages that were written through shared mappings into the layer.
    ///
    /// `syncfs` only queues their writes, and stops at some dozens of them.
    /// Requests are served in order, so none is left once a round trip finds the layer unchanged.
    pub fn flush(&self) -> Result<()> {
        let (root, layer) = (File::open(&self.point).at("sync", &self.point)?, self.layer());
        for _ in 0..FLUSH_ROUNDS {
            let before = layer.generation();
            rustix::fs::syncfs(&root)
                .and_then(|()| rustix::fs::fstatvfs(&root))
                .at("sync", &self.point)?;
            if layer.generation() == before {
                break;
            }
        }
        Ok(())
    }

    /// It is named for the view, and outlives it.
    pub fn log(&self) -> PathBuf {
        logs(&self.state)
            .join(self.home.file_name().unwrap_or_default())
            .with_added_extension("log")
    }

    /// Keeps two commands from mounting, unmounting or replacing a view at one place at once.
    pub(crate) fn exclusively(&self) -> Result<File> {
        loop {
            let lock = File::open(&self.home).and_then(|file| file.lock().map(|()| file));
            let lock = lock.at("lock", &self.home)?;
            // Another directory may have taken its place during the wait.
            if lock.metadata()?.ino() == self.home.metadata().at("lock", &self.home)?.ino() {
                return Ok(lock);
            }
        }
    }

    /// Mounts the view unless it is mounted, replacing a dead mount. Returns its server.
    /// `before` comes once nobody else can mount it, and may refuse.
    pub fn ensure(&self, before: impl FnOnce() -> Result<()>) -> Result<Pid> {
        if let Some(server) = self.server() {
            return Ok(server);
        }
        let lock = self.exclusively()?;
        if let Some(server) = self.server() {
            return Ok(server);
        }
        before()?;
        if !self.server_ends() {
            return Err(Error::new(format!("{} is held elsewhere", self.point.display()))
                .hint("end the container or namespace that still uses this view, then try again"));
        }
        while self.is_attached() {
            self.detach(true)?;
        }
        point::prepare(&self.point)?;
        tracing::debug!(point = %self.point.display(), self.layer, "mounting");
        self.start(lock).at("mount", &self.point).map_err(|error| match error.hint {
            None => error.hint("`iop-agent doctor` says what this machine lacks"),
            Some(_) => error,
        })
    }

    /// The server takes `lock` over until it has mounted. Otherwise, if this process were killed,
    /// it could mount over a view that the next command has made here.
    fn start(&self, lock: File) -> Result<Pid> {
        let _ = fs::create_dir(logs(&self.state));
        // A full disk must not keep anyone from a view.
        let log = File::options().create(true).append(true).open(self.log());
        let mut server = Command::new("/proc/self/exe")
            .arg0("iop-agent")
            .args([ARGUMENT, &serde_json::to_string(self)?])
            // Else fuser runs it once more, only to see that it is there.
            .env("FUSERMOUNT_PATH", FUSERMOUNT)
            .current_dir("/")
            .stdin(lock)
            .stdout(Stdio::piped())
            .stderr(log.map_or(Stdio::null(), Stdio::from))
            .spawn()?;
        let (pid, mut said) = (Pid::from_child(&server), String::new());
        let mut output = BufReader::new(server.stdout.take().expect("piped"));
        std::thread::spawn(move || server.wait());
        output.read_line(&mut said)?;
        if said.trim() == READY {
            return Ok(pid);
        }
        output.read_to_string(&mut said)?;
        Err(Error::new(if said.is_empty() { "its server died" } else { said.trim() }))
    }

    /// Unmounts the view and waits for its server to end. A view in use is refused.
    pub fn unmount(&self) -> Result<()> {
        if self.home.exists() { self.unmount_under(&self.exclusively()?) } else { Ok(()) }
    }

    /// The same, for a caller that holds [`Self::exclusively`].
    pub(crate) fn unmount_under(&self, _lock: &File) -> Result<()> {
        let in_use = |error: Error| {
            Error::new(format!("the view is in use: {error}"))
                .hint("leave the view in every shell and editor, and end what runs in it")
        };
        if self.is_attached() {
            self.server()
                .map_or_else(|| self.detach(true), |_| self.detach_live())
                .map_err(in_use)?;
        }
        point::release(&self.point)?;
        if !self.server_ends() {
            let point = self.point.display();
            return Err(in_use(Error::new(format!("another mount namespace still holds {point}"))));
        }
        Ok(())
    }

    /// Makes a write fail where the view is not mounted.
    pub(crate) fn close_point(&self) -> Result<()> {
        point::release(&self.point)
    }

    /// The kernel ends the server first, and only then frees all that it has cached of the view.
    /// That can take tenths of a second, which nobody need wait for.
    fn detach_live(&self) -> Result<()> {
        let (mount, (sender, results)) = (self.clone(), channel());
        std::thread::Builder::new().spawn(move || sender.send(mount.detach(false)))?;
        loop {
            if let Ok(result) = results.recv_timeout(Duration::from_millis(2)) {
                return result;
            } else if self.layer().server().is_none() && !self.is_attached() {
                return Ok(());
            }
        }
    }

    pub(super) fn detach(&self, lazily: bool) -> Result<()> {
        let flags = if lazily { UnmountFlags::DETACH } else { UnmountFlags::empty() };
        match rustix::mount::unmount(&self.point, flags | UnmountFlags::NOFOLLOW) {
            Err(Errno::PERM) => {}
            other => return other.at("unmount", &self.point),
        }
        let mut fusermount = Command::new(FUSERMOUNT);
        fusermount.arg(if lazily { "-uz" } else { "-u" }).arg("--").arg(&self.point);
        match fusermount.output().context(|| "cannot run fusermount3")? {
            output if output.status.success() => Ok(()),
            output => Err(Error::new(String::from_utf8_lossy(&output.stderr).trim())),
        }
    }

    /// Whether the layer has no server, or soon has none.
    fn server_ends(&self) -> bool {
        let server = self.layer().server();
        if let Some(Ok(process)) =
            server.map(|it| rustix::process::pidfd_open(it, PidfdFlags::empty()))
        {
            let mut ended = [PollFd::new(&process, PollFlags::IN)];
            let _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut ended, Some(&PATIENCE)));
        }
        self.layer().server().is_none()
    }
}
