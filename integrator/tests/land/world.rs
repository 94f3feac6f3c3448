//! A workspace, a state directory and a change set between two listings.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::process::Command;

use bstr::BString;
use iop_integrator::land::{self, Landing, Outcome, StepHook};
use iop_overlay::path::{as_bytes, as_path};
use iop_overlay::{ChangeSet, Hash, Kind, Operation, RepoPath, Version};
use tempfile::TempDir;

pub const TAG: &str = "task \"a\"\nrevision 1";

/// `st_mode` and content, by a path that starts with the repository's id.
pub type TreeListing = BTreeMap<BString, (u32, BString)>;

pub fn file(content: impl AsRef<[u8]>) -> (u32, BString) {
    with_mode(0o644, content)
}

pub fn with_mode(permissions: u32, content: impl AsRef<[u8]>) -> (u32, BString) {
    (0o100000 | permissions, content.as_ref().into())
}

pub fn link(target: &str) -> (u32, BString) {
    (0o120777, target.into())
}

pub fn dir(permissions: u32) -> (u32, BString) {
    (0o040000 | permissions, "".into())
}

/// Adds the directories that the paths imply.
pub fn listing<P: AsRef<[u8]>>(
    nodes: impl IntoIterator<Item = (P, (u32, BString))>,
) -> TreeListing {
    let mut listing = TreeListing::new();
    for (path, node) in nodes {
        for above in as_path(path.as_ref()).ancestors().skip(1) {
            if above.components().count() > 1 {
                listing.entry(as_bytes(above).into()).or_insert(dir(0o755));
            }
        }
        listing.insert(path.as_ref().into(), node);
    }
    listing
}

/// The listings before and after every kind of operation, spread over three repositories. The same
/// id may be given more than once.
pub fn every_kind([a, b, c]: [&str; 3]) -> (TreeListing, TreeListing) {
    let old = listing([
        (format!("{a}/src/edited"), with_mode(0o640, "old text")),
        (format!("{a}/gone"), dir(0o710)),
        (format!("{a}/gone/deleted"), file("deleted text")),
        (format!("{b}/was-file"), with_mode(0o600, "was a file")),
        (format!("{b}/link"), link("src/edited")),
        (format!("{c}/was-dir"), dir(0o750)),
        (format!("{c}/was-dir/empty"), dir(0o700)),
        (format!("{c}/was-dir/inner"), file("inner text")),
        (format!("{c}/untouched"), file("untouched")),
    ]);
    let new = listing([
        (format!("{a}/src/edited"), with_mode(0o750, "new text")),
        (format!("{a}/made/deep/added"), file("added text")),
        (format!("{b}/was-file/below"), file("below text")),
        (format!("{b}/link"), link("elsewhere")),
        (format!("{c}/was-dir"), file("now a file")),
        (format!("{c}/untouched"), file("untouched")),
    ]);
    (old, new)
}

pub const ONE: [&str; 3] = ["r", "r", "r"];
pub const THREE: [&str; 3] = ["c", "a", "b"];

pub fn place(path: impl AsRef<[u8]>) -> RepoPath {
    let path = path.as_ref();
    let slash = path.iter().position(|&byte| byte == b'/').unwrap();
    RepoPath::new(str::from_utf8(&path[..slash]).unwrap(), &path[slash + 1..])
}

pub fn operations(old: &TreeListing, new: &TreeListing) -> Vec<Operation> {
    let version = |listing: &TreeListing, path| {
        let (mode, content) = listing.get(path)?;
        Some(Version::of(Kind::of(*mode)?, content))
    };
    let paths: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let operation = |path| Operation::new(place(path), version(old, path), version(new, path));
    paths.into_iter().map(operation).filter(|it| it.old != it.new).collect()
}

pub struct LandingWorld {
    pub roots: Vec<(String, PathBuf)>,
    pub state: PathBuf,
    pub change_set: PathBuf,
    pub old: TreeListing,
    pub new: TreeListing,
    pub scratch: TempDir,
}

impl LandingWorld {
    /// In memory, where the many flushes of a crash test cost nothing. The repositories land in the
    /// order in which `ids` first names them.
    pub fn new(ids: &[&str], (old, new): (TreeListing, TreeListing)) -> Self {
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        let scratch = TempDir::new_in("/dev/shm").unwrap();
        let mut roots: Vec<_> =
            ids.iter().map(|&id| (id.into(), scratch.path().join(id))).collect();
        roots.dedup();
        let state = scratch.path().join("state/landing");
        let mut world = Self { roots, state, change_set: PathBuf::new(), old, new, scratch };
        world.freeze(operations(&world.old, &world.new));
        world.reset();
        world
    }

    pub fn single(old: TreeListing, new: TreeListing) -> Self {
        Self::new(&["r"], (old, new))
    }

    pub fn freeze(&mut self, operations: Vec<Operation>) {
        let contents = self.old.values().chain(self.new.values());
        let contents: BTreeMap<_, _> = contents.map(|(_, it)| (Hash::of(it), it)).collect();
        let content = |hash| Ok(contents[&hash].to_vec());
        let dir = self.scratch.path();
        let made = ChangeSet::create(dir, Hash::default(), operations, &content).unwrap();
        self.change_set = ChangeSet::path(dir, made.hash);
    }

    /// Back to the old listing, with no journal.
    pub fn reset(&self) {
        let _ = fs::remove_dir_all(&self.state);
        for (_, root) in &self.roots {
            let _ = fs::remove_dir_all(root);
            fs::create_dir_all(root).unwrap();
        }
        for (path, (mode, content)) in &self.old {
            let path = self.path(path);
            match Kind::of(*mode) {
                Some(Kind::Symlink) => symlink(as_path(content), &path).unwrap(),
                Some(_) => fs::write(&path, content).unwrap(),
                None => fs::create_dir(&path).unwrap(),
            }
            if !path.is_symlink() {
                chmod(&path, *mode);
            }
        }
    }

    pub fn path(&self, path: impl AsRef<[u8]>) -> PathBuf {
        let at = place(path);
        let (_, root) = self.roots.iter().find(|(id, _)| *id == at.repository).unwrap();
        root.join(as_path(&at.path))
    }

    /// All that is on disk, temporary names included.
    pub fn list(&self) -> TreeListing {
        let mut listing = TreeListing::new();
        let mut queue: Vec<_> = self.roots.iter().map(|(id, it)| (id.into(), it.clone())).collect();
        while let Some((name, dir)) = queue.pop() {
            let name: PathBuf = name;
            for child in fs::read_dir(dir).unwrap().map(Result::unwrap) {
                let (name, path) = (name.join(child.file_name()), child.path());
                let metadata = child.metadata().unwrap();
                let content = match Kind::of(metadata.mode()) {
                    Some(Kind::Symlink) => as_bytes(&fs::read_link(&path).unwrap()).to_vec(),
                    Some(_) => fs::read(&path).unwrap(),
                    None => Vec::new(),
                };
                listing.insert(as_bytes(&name).into(), (metadata.mode(), content.into()));
                if metadata.is_dir() {
                    queue.push((name, path));
                }
            }
        }
        listing
    }

    pub fn land_with(&self, steps: StepHook) -> Landing {
        steps.land(&self.state, &self.roots, &self.change_set, TAG).unwrap()
    }

    /// Lands and finishes.
    pub fn land(&self) -> Outcome {
        finish(land::land(&self.state, &self.roots, &self.change_set, TAG).unwrap())
    }

    pub fn recover(&self) -> Option<Landing> {
        land::recover(&self.state).unwrap()
    }

    /// Kills a landing once it has swapped every file, just before its `landed` record.
    pub fn crash_at_the_brink(&self) {
        let stop = |step| {
            if step == "write record" {
                resume_unwind(Box::new(Killed));
            }
        };
        assert!(survives(|| self.land_with(StepHook(&stop))).is_none());
    }

    /// Recovers, and checks that the workspace is wholly old or wholly new, as the outcome says,
    /// and that landing again finishes the job. Returns whether it had landed.
    pub fn assert_recovers(&self, context: &str) -> bool {
        let outcome = self.recover().map(finish);
        let landed = outcome == Some(Outcome::Landed);
        if !landed {
            assert!(matches!(outcome, None | Some(Outcome::RolledBack)), "{context}: {outcome:?}");
            assert_eq!(self.list(), self.old, "{context}");
            assert_eq!(self.land(), Outcome::Landed, "{context}");
        }
        assert_eq!(self.list(), self.new, "{context}");
        assert_eq!(fs::read_dir(&self.state).unwrap().count(), 0, "{context}");
        landed
    }
}

pub fn finish(landing: Landing) -> Outcome {
    assert_eq!(landing.tag, TAG);
    let outcome = landing.outcome.clone();
    landing.finish().unwrap();
    outcome
}

pub fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode & 0o7777)).unwrap();
}

struct Killed;

fn survives<T>(work: impl FnOnce() -> T) -> Option<T> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => Some(result),
        Err(panic) if panic.is::<Killed>() => None,
        Err(panic) => resume_unwind(panic),
    }
}

/// Runs `work`, with `action` before its step `number`. Also says whether it had that many.
pub fn at_step<T>(number: usize, action: impl Fn(), work: impl FnOnce(StepHook) -> T) -> (T, bool) {
    let count = Cell::new(0);
    let hook = |_| {
        if count.replace(count.get() + 1) == number {
            action();
        }
    };
    (work(StepHook(&hook)), count.get() > number)
}

/// Runs `work`, and stops it dead before its step `number`. `None` if it did not end first.
pub fn killed_at<T>(number: usize, work: impl FnOnce(StepHook) -> T) -> Option<T> {
    survives(|| at_step(number, || resume_unwind(Box::new(Killed)), work).0)
}

pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let (stdout, stderr) = (BString::from(output.stdout), BString::from(output.stderr));
    assert!(output.status.success(), "{command:?}\n{stdout}\n{stderr}");
    stdout.to_string()
}

/// Runs the calling test again in a process of its own, under `wrapper`, and `body` there.
pub fn under(wrapper: &[&str], body: impl FnOnce()) {
    const INSIDE: &str = "LAND_TEST_IS_WRAPPED";
    if std::env::var_os(INSIDE).is_some() {
        return body();
    }
    let mut command = Command::new(wrapper[0]);
    command.args(&wrapper[1..]).arg(std::env::current_exe().unwrap()).env(INSIDE, "1");
    command.args(["--include-ignored", "--exact", std::thread::current().name().unwrap()]);
    assert!(run(&mut command).contains("1 passed"));
}

/// An image of about the least size that has a journal.
pub fn make_ext4(image: &Path) {
    let options = ["-q", "-b1024", "-N64", "-Elazy_itable_init=0,lazy_journal_init=0"];
    run(Command::new("/sbin/mkfs.ext4").args(options).arg(image).arg("2200k"));
}

/// Unmounted when dropped.
pub struct TestMount(pub PathBuf);

impl TestMount {
    pub fn new(arguments: &[&str], source: impl AsRef<Path>, point: PathBuf) -> Self {
        fs::create_dir_all(&point).unwrap();
        run(Command::new("mount").args(arguments).arg(source.as_ref()).arg(&point));
        Self(point)
    }
}

impl Drop for TestMount {
    fn drop(&mut self) {
        let _ = rustix::mount::unmount(&self.0, rustix::mount::UnmountFlags::DETACH);
    }
}
