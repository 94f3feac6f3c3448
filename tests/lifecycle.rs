//! A seeded model of tasks' lives: random commands and crashes through the API, with no mount.
//!
//! Each command runs in a process of its own, which is killed after a random number of events.
//! Afterwards, doing only what `next` says must lead to an end.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use iop_guard::Guard;
use iop_integrator::api::*;
use iop_integrator::spec::{Check, Isolation, Pick, Review, Spec};
use iop_integrator::task::{Stage, TaskEvent};
use iop_integrator::{Api, Task};
use iop_overlay::{Result, Scope, State, pin};

const TASKS: usize = 6;
const CALL: &str = "LIFECYCLE_CALL";

/// Each task writes a file of its own. Some also meet in `shared`, or break the check.
#[derive(Clone, Copy)]
struct SeededPlan(u64);

impl PlanReader for SeededPlan {
    fn files(&self, _: Option<&Path>) -> Vec<PathBuf> {
        Vec::new()
    }

    fn read(&self, _: Option<&Path>, _: Option<Replacement>) -> Result<PlannedTasks> {
        let mut rng = fastrand::Rng::with_seed(self.0);
        let checks = [Check::verify("test ! -e bad")].into();
        let defaults =
            Spec { isolation: Isolation::Clone, guard: Guard::Off, checks, ..Spec::default() };
        let task = |number: usize| {
            let more = ["true", "true", "true", "echo $IOP_TASK > shared", "touch bad", "false"];
            let run = format!("echo once >> t{number}; {}", rng.choice(more).unwrap());
            let mut spec = Spec {
                id: format!("t{number}"),
                run: Some(run.as_str().into()),
                ..defaults.clone()
            };
            let earlier = (number > 0).then(|| format!("t{}", rng.usize(..number)));
            match rng.u8(..10) {
                0 => spec.run = None,
                1 => spec.review = Some(Review::Manual),
                2 => spec.resolve = Some("rm -f bad; echo $IOP_TASK > shared".into()),
                3 | 4 => spec.after.extend(earlier),
                5 | 6 => spec.on = earlier,
                7 => {
                    (spec.tries, spec.pick) =
                        (2, if rng.bool() { Pick::First } else { Pick::Manual })
                }
                _ => {}
            }
            spec
        };
        Ok(PlannedTasks { tasks: (0..TASKS).map(task).collect(), defaults, ..Default::default() })
    }
}

struct ModelWorld {
    dir: PathBuf,
    plan: SeededPlan,
}

impl ModelWorld {
    fn root(&self) -> PathBuf {
        self.dir.join("repo")
    }

    /// The process dies once `events` have been stored.
    fn open(&self, events: u32) -> Api {
        let left = AtomicU32::new(events);
        let observer = Observer::new(move |update| {
            if matches!(update, Update::Changed(_)) && left.fetch_sub(1, Relaxed) == 1 {
                let _ = rustix::process::kill_process(
                    rustix::process::getpid(),
                    rustix::process::Signal::KILL,
                );
            }
        });
        let (plans, program) = (Box::new(self.plan), env!("CARGO_BIN_EXE_iop-agent").into());
        let options = OpenOptions {
            mode: OpenMode::Create,
            observer,
            plans,
            preferences: Preferences::default(),
            program,
        };
        Api::open(&self.root(), State { dir: self.dir.join("state") }, options).unwrap()
    }

    /// A command, in the words of the command line.
    fn call(&self, api: &Api, words: &str) -> Result<()> {
        let (tasks, queue) = (api.tasks(), api.queue());
        match words.split(' ').collect::<Vec<_>>()[..] {
            ["run"] => {
                let request = RunRequest {
                    plan: Some(self.dir.join("plan")),
                    planned: self.plan.read(None, None)?.tasks,
                    given: Vec::new(),
                    choice: RunChoice::Ask,
                    overrides: Default::default(),
                    options: pin::Options::new(Scope::single(&self.root())),
                };
                let options = RunOptions { jobs: 2, integrate: true, export: None, unmount: false };
                api.runs().run(request, &options)?.ended
            }
            ["integrate"] => queue.drain(None, 2, false)?.ended,
            ["integrate", verb @ ("pause" | "resume")] => queue.set_paused(verb == "pause"),
            ["integrate", "defer", id] => queue.defer(id).map(drop),
            ["integrate", "retry", id] => queue.retry(id, None).map(drop),
            ["integrate", "undo", id] => queue.undo(id, true, None).map(drop),
            ["gc"] => queue.gc(KEPT_FOR, false).map(drop),
            ["task", "mount", id] => tasks.mount(id).map(drop),
            ["task", "submit", id] => {
                let view = tasks.mount(id)?.1;
                let _ = fs::remove_file(view.join("bad"));
                fs::write(view.join(id), "once\n")?;
                if fs::read_to_string(view.join("shared")).is_ok_and(|it| it.contains("<<<")) {
                    fs::write(view.join("shared"), id)?;
                }
                tasks.submit(id).map(drop)
            }
            ["task", "approve", id] => tasks.approve(id, "model", None, None).map(drop),
            ["task", "reject", id] => tasks.reject(id, "model", "no").map(drop),
            ["task", "sync", id] => tasks.sync(id).map(drop),
            ["task", "stop", id] => tasks.stop(id).map(drop),
            ["task", "pick", id, number] => tasks.pick(id, number.parse()?).map(drop),
            ["task", "discard", id] => tasks.discard(id).map(drop),
            _ => panic!("the model cannot do {words:?}"),
        }
    }

    fn call_and_crash(&self, words: &str, events: u32) {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--ignored", "--exact", "one_call"]);
        let output = child
            .env(CALL, format!("{}\n{}\n{events}\n{words}", self.dir.display(), self.plan.0))
            .output();
        let output = output.unwrap();
        assert!(
            output.status.code().is_none_or(|it| it == 0),
            "{}",
            String::from_utf8_lossy(&output.stdout)
        );
    }

    fn check_promises(&self) {
        let api = self.open(0);
        let (situation, mut ordinals) =
            (api.reports().situation(Selection::All).unwrap(), BTreeSet::new());
        assert!(!self.root().join("bad").exists(), "what failed verify has landed");
        for task in situation.tasks() {
            let timeline = api.reports().details(task).unwrap().timeline;
            assert_eq!(
                &Task::replay(&timeline).unwrap(),
                task,
                "its state follows from its events"
            );
            assert!(!task.is_in_line() || ordinals.insert(task.ordinal), "two tasks share a place");
            assert!(
                !task.is_queued()
                    || task.is_in_line() && task.is_approved(task.revision().unwrap().change_set)
            );
            let (file, stage) =
                (fs::read_to_string(self.root().join(task.id())).ok(), situation.stage(task));
            let count =
                |is: fn(&TaskEvent) -> bool| timeline.iter().filter(|it| is(&it.event)).count();
            let landings = count(|it| matches!(it, TaskEvent::Landed { .. }));
            let undone = count(|it| matches!(it, TaskEvent::Undone { .. }));
            let mut later = timeline
                .iter()
                .map(|it| &it.event)
                .skip_while(|it| !matches!(it, TaskEvent::Landed { .. }));
            // A person may open a landed task again, to add to it.
            if later.any(|it| matches!(it, TaskEvent::Synced { .. } | TaskEvent::Submitted)) {
                continue;
            }
            assert!(landings <= undone + 1, "{} has landed twice", task.id());
            assert_eq!(file.is_some(), landings > undone, "{} is {stage}", task.id());
            assert_eq!(stage == Stage::Landed, file.is_some(), "{} is {stage}", task.id());
        }
        self.check_order(&api, situation.tasks());
    }

    /// A landing is of the lowest ordinal in line, so the ordinals of first landings only rise.
    fn check_order(&self, api: &Api, tasks: &[Task]) {
        let mut landings = Vec::new();
        for task in tasks {
            let timeline = api.reports().details(task).unwrap().timeline;
            if let Some(at) =
                timeline.iter().position(|it| matches!(it.event, TaskEvent::Landed { .. }))
            {
                let then = Task::replay(&timeline[..at]).unwrap();
                assert!(then.is_queued());
                landings.push((timeline[at].version, then.ordinal));
            }
        }
        landings.sort();
        assert!(landings.is_sorted_by_key(|it| it.1), "out of order: {landings:?}");
    }
}

#[test]
#[ignore = "the model test runs it"]
fn one_call() {
    let Ok(call) = std::env::var(CALL) else { return };
    let [dir, seed, events, words] = call.lines().collect::<Vec<_>>()[..] else { panic!() };
    let world = ModelWorld { dir: dir.into(), plan: SeededPlan(seed.parse().unwrap()) };
    if let Err(error) = world.call(&world.open(events.parse().unwrap()), words) {
        let is_expected = error.is_usage() || error.message.contains("voids an approval");
        assert!(is_expected, "{words}: {error}");
    }
}

fn live(seed: u64) {
    let dir = tempfile::tempdir().unwrap();
    let world = ModelWorld { dir: dir.path().canonicalize().unwrap(), plan: SeededPlan(seed) };
    let start = "touch plan; git init -q --template= repo; cd repo; echo > shared; git add .
        git -c user.name=t -c user.email=t@example.com -c commit.gpgSign=false commit -qm start";
    assert!(
        Command::new("sh").args(["-ec", start]).current_dir(&world.dir).status().unwrap().success()
    );
    let mut rng = fastrand::Rng::with_seed(!seed);
    for _ in 0..24 {
        let task = ["submit", "approve", "reject", "sync", "stop", "discard"]
            .map(|it| format!("task {it}"));
        let queue = ["defer", "retry", "undo"].map(|it| format!("integrate {it}"));
        let words = match rng.u8(..10) {
            ..3 => "run".into(),
            3 => {
                (*rng.choice(&["integrate", "integrate pause", "integrate resume", "gc"]).unwrap())
                    .into()
            }
            _ => format!(
                "{} t{}",
                rng.choice([&task[..], &queue].concat()).unwrap(),
                rng.usize(..TASKS)
            ),
        };
        println!("seed {seed}: {words}");
        world.call_and_crash(&words, if rng.bool() { rng.u32(1..14) } else { 0 });
        world.check_promises();
    }
    for _ in 0..20 * TASKS {
        let api = world.open(0);
        let Some(step) = api.reports().next(&world.dir.join("plan")).unwrap() else {
            let all = api.reports().situation(Selection::All).unwrap();
            assert!(all.tasks().len() >= TASKS && all.tasks().iter().all(|it| it.is_finished()));
            return;
        };
        let words = step.action.command.trim_start_matches("iop-agent ");
        println!("seed {seed}, as next says: {words} ({})", step.action.reason);
        // The supervisor of a killed call may still be ending.
        if !step.action.is_wait() {
            world.call_and_crash(words, 0);
        }
        world.check_promises();
    }
    panic!("seed {seed}: `next` leads to no end");
}

#[test]
fn random_commands_and_crashes_keep_the_promises() {
    let seeds = std::env::var("SEEDS").map_or(6, |it| it.parse().unwrap());
    (0..seeds).for_each(live);
}
