//! `notify = "CMD"`. Commands run one at a time on a thread of their own, so they hold up no task.

use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use iop_agents::one_line;
use iop_integrator::api::Alert;
use iop_integrator::task::TaskState;
use iop_overlay::Result;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use crate::output::{json, plain, rows};

const TIMEOUT: Duration = Duration::from_secs(10);

struct Notification {
    command: String,
    event: Value,
}

/// Dropping it waits for the commands that are due.
pub struct Notifier {
    workspace: PathBuf,
    complain: Arc<dyn Fn(&str) + Send + Sync>,
    worker: OnceLock<(Sender<Notification>, JoinHandle<()>)>,
}

impl Notifier {
    pub fn new(workspace: &Path, complain: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { workspace: workspace.into(), complain: Arc::new(complain), worker: OnceLock::new() }
    }

    pub fn send(&self, alert: &Alert) {
        let tasks = match alert {
            Alert::NeedsUser(task) => std::slice::from_ref(*task),
            Alert::RunEnded { tasks, .. } => tasks,
        };
        // The task that changed last has the latest settings.
        let heard = tasks.iter().filter(|it| it.spec.notify.is_some()).max_by_key(|it| it.since);
        let Some(command) = heard.and_then(|it| it.spec.notify.clone()) else { return };
        let (sender, _) = self.worker.get_or_init(|| {
            let (workspace, complain) = (self.workspace.clone(), self.complain.clone());
            let (sender, due) = channel();
            (sender, std::thread::spawn(move || deliver_all(&workspace, &due, &*complain)))
        });
        let mut event = describe(alert);
        (event["schema"], event["workspace"]) =
            (json::SCHEMA.into(), json::path(&self.workspace).into());
        let _ = sender.send(Notification { command, event });
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.worker.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

fn describe(alert: &Alert) -> Value {
    let line = |text: String| one_line(&plain(&text), 300);
    match alert {
        Alert::NeedsUser(task) => {
            let what = match task.state {
                TaskState::Blocked(_) => format!("is blocked: {}", rows::outcome(task)),
                TaskState::Picking => "waits for you to pick a try".into(),
                TaskState::Open => "is open, and waits for its work".into(),
                _ => "waits for your review".into(),
            };
            let message = line(format!("{} {what}", task.id()));
            json!({"event": "needs-user", "message": message, "task": json::facts(task)})
        }
        Alert::RunEnded { tasks, error } => {
            let (run, tally) =
                (tasks[0].run, rows::tally(tasks.iter().map(|it| it.stage()), false));
            let why = error.map(|error| format!("; {error}")).unwrap_or_default();
            json!({
                "event": "run-ended",
                "message": line(format!("run {run} ended: {tally}{why}")),
                "run": run,
                "finished": tasks.iter().all(|it| it.is_finished()),
                "error": error.map(|it| &it.message),
                "tasks": tasks.iter().map(json::facts).collect::<Vec<_>>(),
            })
        }
    }
}

fn deliver_all(workspace: &Path, due: &Receiver<Notification>, complain: &dyn Fn(&str)) {
    let (mut next, mut last_complaint) = (None, None);
    while let Some(notification) = next.take().or_else(|| due.recv().ok()) {
        let start = Instant::now();
        let failure =
            deliver(workspace, &notification).unwrap_or_else(|it| Some(format!("failed: {it}")));
        if let Some(failure) = failure.filter(|it| last_complaint.as_ref() != Some(it)) {
            complain(&format!("`notify` {failure}"));
            last_complaint = Some(failure);
        }
        // A command that hangs must not cost that time again for each task that is blocked meanwhile.
        if start.elapsed() >= TIMEOUT {
            next = due.try_iter().last();
        }
    }
}

/// Says what went wrong, if anything did.
fn deliver(
    workspace: &Path,
    Notification { command, event }: &Notification,
) -> Result<Option<String>> {
    tracing::debug!(command, event = %event["event"], "notifying");
    // Files, so that a command may leave its input unread, and leave a child running.
    let (mut input, mut errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
    input.write_all(format!("{event}\n").as_bytes()).and_then(|()| input.rewind())?;
    let mut sh = Command::new("sh");
    sh.args(["-c", command]).current_dir(workspace).process_group(0);
    sh.env("IOP_MESSAGE", event["message"].as_str().unwrap_or_default());
    let mut child = sh.stdin(input).stdout(Stdio::null()).stderr(errors.try_clone()?).spawn()?;
    let deadline = Instant::now() + TIMEOUT;
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(5)),
            None => {
                kill_process_group(Pid::from_child(&child), Signal::KILL)?;
                child.wait()?;
                return Ok(Some(format!(
                    "was ended after {TIMEOUT:?}; a final `&` lets it run on"
                )));
            }
        }
    };
    let mut said = Vec::new();
    errors.rewind().and_then(|()| errors.take(1000).read_to_end(&mut said))?;
    let said = one_line(&String::from_utf8_lossy(&said), 200);
    Ok((!status.success()).then(|| format!("failed ({status}) {said}").trim_end().into()))
}
