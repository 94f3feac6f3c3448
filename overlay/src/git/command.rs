//! The installed git: running it, and what it can do.

use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use bstr::{BString, ByteSlice};
use iop_base::GIT_VARIABLES;

use crate::snapshot::InstalledGit;
use crate::{Context, Error, Result};

/// Earlier ones compare a file that a monitor vouches for with stat data that they never read, and
/// so may list it as deleted. The monitor's hook has this version too.
const MONITOR_SINCE: (u32, u32) = (2, 43);
const NO_HOOKS: &str = "core.hooksPath=/dev/null";

/// Runs git in `dir`, with no hook and no filesystem monitor, and returns its output.
pub fn run(dir: &Path, arguments: &[&dyn AsRef<OsStr>], input: &[u8]) -> Result<BString> {
    output(dir, &[NO_HOOKS, "core.fsmonitor="], arguments, input)
}

/// Runs git in a view, with no hook. An index that it writes keeps what makes `git status` fast,
/// though the untracked cache may name another path than `dir`.
pub fn run_in_view(dir: &Path, arguments: &[&str], input: &[u8]) -> Result<BString> {
    let settings = [
        NO_HOOKS,
        "core.untrackedCache=keep",
        "core.sparseCheckout=false",
        "core.safecrlf=false",
        "safe.directory=*",
        "user.name=iop-agent",
        "user.email=iop-agent@localhost",
    ];
    output(dir, &settings, arguments, input)
}

pub(super) fn output(
    dir: &Path,
    settings: &[&str],
    arguments: &[impl AsRef<OsStr>],
    input: &[u8],
) -> Result<BString> {
    let mut command = command(dir, settings, input)?;
    command.args(arguments);
    let mut words = arguments.iter().map(|it| it.as_ref().to_string_lossy());
    finish(command, dir, &words.find(|it| !it.starts_with('-')).unwrap_or_default())
}

/// As [`run`], on an index file that is not the repository's own.
pub fn run_on_index(
    dir: &Path,
    index: &Path,
    arguments: &[&OsStr],
    input: &[u8],
) -> Result<BString> {
    let settings =
        [NO_HOOKS, "core.fsmonitor=", "core.splitIndex=false", "core.sparseCheckout=false"];
    let mut command = command(dir, &settings, input)?;
    command.env("GIT_INDEX_FILE", index).args(arguments);
    finish(command, dir, &arguments[0].to_string_lossy())
}

fn command(dir: &Path, settings: &[&str], input: &[u8]) -> Result<Command> {
    let mut command = Command::new("git");
    command.current_dir(dir).args(settings.iter().flat_map(|setting| ["-c", setting]));
    for name in GIT_VARIABLES {
        command.env_remove(name);
    }
    if !input.is_empty() {
        let mut file = tempfile::tempfile()?;
        file.write_all(input).and_then(|()| file.rewind())?;
        command.stdin(file);
    }
    Ok(command)
}

fn finish(mut command: Command, dir: &Path, verb: &str) -> Result<BString> {
    tracing::debug!(verb, dir = %dir.display(), "running git");
    let output = command.output().at("run git in", dir)?;
    if !output.status.success() {
        let cause = output.stderr.trim().as_bstr();
        return Err(Error::new(format!("git {verb} failed in {}: {cause}", dir.display())));
    }
    Ok(output.stdout.into())
}

impl InstalledGit {
    /// Asks git for its version, unless it is the one that is `known`.
    pub fn find(known: Option<Self>) -> Self {
        use std::os::unix::fs::MetadataExt;
        let dirs = std::env::var_os("PATH").unwrap_or_default();
        let program = std::env::split_paths(&dirs).find_map(|dir| dir.join("git").metadata().ok());
        let file = program.map(|it| (it.ino(), it.ctime())).unwrap_or_default();
        known.filter(|known| known.file == file).unwrap_or_else(|| {
            let text = run(Path::new("/"), &[&"version"], b"").unwrap_or_default().to_string();
            let mut numbers = text.split([' ', '.', '\n']).filter_map(|word| word.parse().ok());
            let version = numbers.next().zip(numbers.next());
            Self { file, can_monitor: version >= Some(MONITOR_SINCE) }
        })
    }
}
