//! The Landlock guard: the real workspace is denied, where no namespace can replace it.
//!
//! Landlock only grants, and a grant covers all that lies below it. "All but this path" is thus a
//! grant for each neighbour of each directory on the way there, and none for those directories.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, make_bitflags,
};
use rustix::fs::{FileType, Mode, OFlags, fstat, open};

use crate::places::{is_inside, resolved};
use crate::sandbox::Sandbox;
use iop_base::{Context, Error, Result};

pub(crate) const FIX: &str = "use Linux 5.19 or later with `landlock` in the `lsm=` boot \
    parameter, and in a container a seccomp profile that allows Landlock";

type Rights = BitFlags<AccessFs>;

/// Listing is left free: else no directory above the workspace could be listed, not even `/`.
const READ: Rights = make_bitflags!(AccessFs::{ReadFile | Execute});

fn write() -> Rights {
    AccessFs::from_write(ABI::V3)
}

/// Restricts this process and all that it starts.
pub(crate) fn enter(sandbox: &Sandbox, also_read_only: &[PathBuf]) -> Result<()> {
    let mut rules = LandlockRules::new().map_err(|error| error.hint(FIX))?;
    // A rule binds to the inode, so the way to a denied path must be the one without symlinks.
    let shown = sandbox.shows.iter().map(|(_, shown)| shown);
    let unreadable: Vec<_> = shown.chain(&sandbox.hidden).map(|path| resolved(path)).collect();
    let read_only = sandbox.read_only.iter().chain(also_read_only).chain([&sandbox.state]);
    let read_only = read_only.map(|path| resolved(path));
    let shared: Vec<_> = sandbox.shares.iter().map(|(real, _)| resolved(real)).collect();
    let unwritable: Vec<_> = read_only.chain(unreadable.clone()).chain(shared.clone()).collect();

    rules.grant_around(Path::new("/"), &unreadable, &unwritable)?;
    let views = sandbox.shows.iter().map(|(view, _)| view);
    for own in sandbox.own.iter().chain(views) {
        let own = own.canonicalize().at("open", own)?;
        let denied: Vec<_> =
            unreadable.iter().filter(|it| it.starts_with(&own) && **it != own).cloned().collect();
        rules.grant_around(&own, &denied, &denied)?;
    }
    for path in sandbox.read_only.iter().filter(|it| is_inside(it, &sandbox.hidden)) {
        rules.grant(path, READ)?;
    }
    for path in &shared {
        rules.grant(path, READ)?;
    }
    // `> /dev/stderr` opens an interactive command's output again, which may lie in the workspace.
    for output in [io::stdout().as_fd(), io::stderr().as_fd()] {
        if fstat(output).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file()) {
            // A memfd takes no rule, and needs none.
            let _ = (&mut rules.0).add_rule(PathBeneath::new(output, write()));
        }
    }
    rules.enforce()
}

pub(crate) fn trial() -> Result<()> {
    LandlockRules::new()?.enforce()?;
    match File::open("/proc/self/status") {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        _ => Err(Error::new("Landlock took the rules and does not enforce them")),
    }
}

struct LandlockRules(RulesetCreated);

impl LandlockRules {
    /// Before ABI 2 no file could move between directories. Truncation is denied from ABI 3 on.
    fn new() -> Result<Self> {
        let required = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(READ | AccessFs::from_write(ABI::V2))
            .map_err(|_| Error::new("Landlock is missing, switched off or too old"))?;
        let all = required.set_compatibility(CompatLevel::BestEffort).handle_access(write())?;
        Ok(Self(all.create().context(|| "cannot start Landlock")?))
    }

    /// Grants reading and writing below `path`, each except in the paths that it is denied for.
    fn grant_around(
        &mut self,
        path: &Path,
        unreadable: &[PathBuf],
        unwritable: &[PathBuf],
    ) -> Result<()> {
        self.all_but(path, READ, unreadable)?;
        self.all_but(path, write(), unwritable)
    }

    fn all_but(&mut self, path: &Path, rights: Rights, denied: &[PathBuf]) -> Result<()> {
        let below = denied.iter().filter_map(|denied| denied.strip_prefix(path).ok());
        // The next name on the way to each denied path, or `None` for this very path.
        let Some(ways) = below.map(|rest| rest.iter().next()).collect::<Option<BTreeSet<_>>>()
        else {
            return Ok(());
        };
        if ways.is_empty() {
            return self.grant(path, rights);
        }
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            if !ways.contains(&*entry.file_name()) {
                self.grant(&entry.path(), rights)?;
            }
        }
        ways.into_iter().try_for_each(|name| self.all_but(&path.join(name), rights, denied))
    }

    /// Passes over what is gone or out of reach, and over symlinks: their targets decide.
    fn grant(&mut self, path: &Path, rights: Rights) -> Result<()> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let Ok(file) = open(path, flags, Mode::empty()) else { return Ok(()) };
        if fstat(&file).is_ok_and(|stat| !FileType::from_raw_mode(stat.st_mode).is_symlink()) {
            (&mut self.0).add_rule(PathBeneath::new(file, rights)).at("grant access to", path)?;
        }
        Ok(())
    }

    fn enforce(self) -> Result<()> {
        self.0.restrict_self().map(drop).context(|| "cannot enforce Landlock")
    }
}
