//! `iop-agent doctor`

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use iop_guard::{self as guard, Guard};
use iop_integrator::spec::{Isolation, Spec};
use iop_overlay::view::{Backing, Recipe};
use iop_overlay::{Context, Error, Result, Scope, State, View, git, pin};
use serde::Serialize;
use serde_json::json;

use crate::output::{self, field};
use crate::session::{DONE, Exit, Global};

const PROFILE: &str = include_str!("../../packaging/apparmor/iop-agent");
const DOCKER: &str = "start the container with \
    `--device /dev/fuse --cap-add SYS_ADMIN --security-opt apparmor=unconfined`";
const CLONE_COST: &str = "each task and each verify writes out a full copy of the workspace, which \
    takes time and disk space; what lands is the same";
const LANDLOCK_COST: &str = "the workspace's own path is unreadable in a task, so a virtualenv or \
    binary that holds it fails until rebuilt; a task cannot create files directly in a directory \
    above the workspace, the state or a view, such as your home; a sandbox inside a task, such as Codex's, \
    cannot start";
const UNGUARDED_COST: &str = "a task that uses the workspace's own path, as a virtualenv does, \
    reads and writes the real workspace";

/// Try a real mount and real guards; say what tasks will get here, and how to fix what fails
///
/// It changes no setting, and works outside a repository too. It exits 0 if tasks can run, even
/// with a fallback, and 3 if they cannot.
#[derive(clap::Args)]
pub struct Doctor {
    /// Print the AppArmor profile that Ubuntu needs, naming this binary, and try nothing
    #[arg(long)]
    apparmor_profile: bool,
}

/// What tasks get in one respect.
#[derive(Default, Serialize)]
struct Diagnosis {
    /// `None` if tasks cannot run.
    value: Option<String>,
    problems: Vec<Shortcoming>,
    /// What the fallback costs.
    cost: Option<&'static str>,
}

#[derive(Serialize)]
struct Shortcoming {
    cause: String,
    fix: Option<String>,
}

impl Diagnosis {
    fn of(result: Result<impl ToString>) -> Self {
        match result {
            Ok(value) => Self { value: Some(value.to_string()), ..Self::default() },
            Err(error) => Self::default().despite([error], None),
        }
    }

    fn despite(self, errors: impl IntoIterator<Item = Error>, cost: Option<&'static str>) -> Self {
        let problems = errors.into_iter().map(|it| Shortcoming { cause: it.message, fix: it.hint });
        Self { problems: problems.collect(), cost, ..self }
    }

    fn print(&self, name: &str) {
        field(name, self.value.as_deref().unwrap_or("does not work"));
        for Shortcoming { cause, fix } in &self.problems {
            field("  cause", cause);
            field("  fix", fix.as_deref().unwrap_or_default());
        }
        field("  cost", self.cost.unwrap_or_default());
    }
}

impl Doctor {
    pub fn run(self, global: &Global) -> Result<Exit> {
        if self.apparmor_profile {
            output::bytes(profile(&std::env::current_exe()?)?.as_bytes());
            return Ok(DONE);
        }
        let located = crate::locate::workspace(&global.dir()?).ok();
        if located.as_ref().is_some_and(|it| it.inside_task) {
            return Err(Error::usage("a trial inside a task would say nothing of the machine")
                .hint("run this outside"));
        }
        let home = State::home()?;
        let root = located.as_ref().map(|it| it.root.as_path());
        let state = located.as_ref().map_or(&home, |it| &it.state.dir);
        let settings = crate::plan::settings(root.unwrap_or(&global.dir()?));
        let wanted = settings.as_ref().map(|it| it.defaults.clone()).unwrap_or_default();
        let trial = located
            .iter()
            .try_for_each(|it| pin::refuse_state_inside(&it.state, &Scope::single(&it.root)))
            .and_then(|()| MountTrial::new(&home));

        let mut findings = vec![("git", Diagnosis::of(git_version()))];
        findings.push(("settings", Diagnosis::of(settings.map(|_| "valid"))));
        findings.push(("guard", guards(wanted.guard)));
        let mut disks = root.into_iter().chain(trial.iter().map(|it| it.state.dir.as_path()));
        let usable = disks.try_for_each(guard::try_filesystem).map(|()| "usable");
        findings.push(("filesystems", Diagnosis::of(usable)));
        findings.extend(trial.iter().flat_map(|trial| trial.findings(&wanted)));
        findings.push(("state", Diagnosis::of(trial.map(|_| output::json::path(state)))));
        let free = state.ancestors().find_map(|dir| rustix::fs::statvfs(dir).ok());
        let free = free.map(|disk| disk.f_bavail * disk.f_frsize);
        let ok = findings.iter().all(|(_, finding)| finding.value.is_some());

        if global.json {
            let mut report = json!({
                "schema": output::json::SCHEMA, "ok": ok,
                "workspace": root.map(output::json::path), "free_bytes": free,
            });
            findings.iter().for_each(|(name, finding)| report[name] = json!(finding));
            output::json(&report);
        } else {
            field("workspace", root.map_or("none here".into(), output::json::path));
            findings.iter().for_each(|(name, finding)| finding.print(name));
            field("free space", free.map(output::size).unwrap_or_default());
        }
        ok.then_some(DONE).ok_or_else(|| {
            Error::new("tasks cannot run here").hint("apply the fixes above, and run this again")
        })
    }
}

fn git_version() -> Result<String> {
    let said = git::run(Path::new("/"), &[&"version"], b"");
    let said = said.map_err(|error| error.hint("install git, as by `sudo apt install git`"))?;
    Ok(said.to_string().trim().trim_start_matches("git version ").into())
}

fn guards(wanted: Guard) -> Diagnosis {
    let choice = match guard::choose(wanted) {
        Ok(choice) => choice,
        Err(error) => return Diagnosis::of(Err::<Guard, _>(error)),
    };
    let cost = match choice.guard {
        Guard::Landlock => Some(LANDLOCK_COST),
        Guard::Off => Some(UNGUARDED_COST),
        _ => None,
    };
    Diagnosis::of(Ok(choice.guard)).despite(choice.refused.into_iter().map(|it| it.1), cost)
}

/// A snapshot of one file. It lies beside the real state, since where one may mount can depend on
/// the place.
struct MountTrial {
    state: State,
    snapshot: Arc<iop_overlay::Snapshot>,
    _dir: tempfile::TempDir,
}

impl MountTrial {
    fn new(home: &Path) -> Result<Self> {
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(home);
        let dir = made.and_then(|()| tempfile::tempdir_in(home)).at("write in", home);
        let dir =
            dir.map_err(|it| it.hint("set IOP_STATE_DIR to a writable directory with room"))?;
        let (root, state) = (dir.path().join("trial"), State { dir: dir.path().join("state") });
        fs::create_dir(&root)
            .and_then(|()| fs::write(root.join("file"), "a"))
            .at("write", &root)?;
        state.create(&root)?;
        let options = pin::Options::new(Scope::new(&root, Vec::new()));
        let snapshot = pin::pin(&state, &options, &Default::default())?.into();
        Ok(Self { state, snapshot, _dir: dir })
    }

    /// Mounts a view, reads and writes in it, and removes it.
    fn mount(&self, allow_other: bool) -> Result<()> {
        let (snapshot, backing) = (self.snapshot.clone(), Backing::Overlay);
        let recipe = Recipe { snapshot, mark: 0, backing, allow_other };
        let view = View::create(&self.state, "trial", &recipe)?;
        let file = view.path().join("file");
        let used = fs::read(&file).and_then(|text| fs::write(&file, text)).at("use", &file);
        view.remove().and(used)
    }

    fn findings(&self, wanted: &Spec) -> [(&'static str, Diagnosis); 2] {
        let plain = self.mount(false).map_err(|error| error.hint(mount_fix()));
        let shared =
            plain.is_ok().then(|| self.mount(true).err()).flatten().map(|error| {
                error.hint("run `echo user_allow_other | sudo tee -a /etc/fuse.conf`")
            });
        let allow_other = match (&plain, &shared) {
            (Ok(()), None) => Diagnosis::of(Ok("available")),
            (Ok(()), Some(_)) if !wanted.allow_other => Diagnosis::of(Ok(
                "unavailable; only other users' daemons, such as Docker's, need it",
            ))
            .despite(shared.clone(), None),
            _ => Diagnosis::of(Ok("unavailable")),
        };
        let refusal = plain.err().or(shared.filter(|_| wanted.allow_other));
        let isolation = match (wanted.isolation, refusal) {
            (Isolation::Worktree, refusal) => Diagnosis::of(Ok("worktree")).despite(refusal, None),
            (Isolation::Auto | Isolation::Overlay, None) => Diagnosis::of(Ok("overlay")),
            (Isolation::Overlay, refusal) => Diagnosis::default().despite(refusal, None),
            (_, refusal) => Diagnosis::of(Ok("clone")).despite(refusal, Some(CLONE_COST)),
        };
        [("isolation", isolation), ("allow_other", allow_other)]
    }
}

/// What to do about a mount that has failed.
fn mount_fix() -> String {
    let exists = |path: &str| Path::new(path).exists();
    let in_container = exists("/.dockerenv") || exists("/run/.containerenv");
    let is_root = rustix::process::geteuid().is_root();
    let helper = || std::process::Command::new("fusermount3").arg("-V").output();
    let on_host = match fs::File::options().read(true).write(true).open("/dev/fuse") {
        Err(_) if !exists("/dev/fuse") => "run `sudo modprobe fuse`",
        Err(_) => "let users open the device, with `sudo chmod 666 /dev/fuse`",
        Ok(_) if !is_root && helper().is_err() => {
            return "install fusermount3: `sudo apt install fuse3` or `sudo dnf install fuse3`"
                .into();
        }
        Ok(_) if is_root => "give this process CAP_SYS_ADMIN, and let it call mount",
        Ok(_) if rustix::thread::no_new_privs() == Ok(true) => {
            return "fusermount3 is setuid, which no_new_privs undoes: run outside this sandbox, \
                or without `--security-opt no-new-privileges` or `NoNewPrivileges=`"
                .into();
        }
        Ok(_) if exists("/etc/apparmor.d/fusermount3") => {
            "AppArmor limits where fusermount3 mounts: set IOP_STATE_DIR to a place in your home"
        }
        Ok(_) => "see that fusermount3 is setuid root, and that IOP_STATE_DIR is on a local disk",
    };
    match in_container {
        true => format!("{DOCKER}; if that is done, {on_host}"),
        false => format!("{on_host}; for Docker, {DOCKER}"),
    }
}

/// The shipped profile, attached to `program` in place of the usual paths.
fn profile(program: &Path) -> Result<String> {
    let is_literal = |it: char| !it.is_control() && !r#""\*?[]{}^@,"#.contains(it);
    let path = program.to_str().filter(|path| path.chars().all(is_literal)).ok_or_else(|| {
        Error::new(format!("AppArmor would take {} for a pattern", program.display()))
            .hint("install iop-agent at a plain path, such as /usr/local/bin")
    })?;
    let attachment = PROFILE.lines().find_map(|line| line.strip_prefix("profile iop-agent "));
    let usual = attachment.and_then(|rest| rest.split(' ').next()).expect("the profile has one");
    Ok(PROFILE.replace(usual, &format!("\"{path}\"")))
}
