//! Progress: live lines on a terminal, plain lines elsewhere, or a stream of JSON events.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use console::style;
use indicatif::{MultiProgress, ProgressBar, ProgressState, ProgressStyle};
use iop_integrator::Task;
use iop_integrator::api::{AgentStatus, Situation, Update};
use iop_integrator::task::{Stage, TaskKey};
use iop_overlay::{Result, Snapshot, pin};
use parking_lot::Mutex;
use serde_json::json;

use super::board::{self, TaskLines};
use super::{count, plain, rows, to_stderr};

const REDRAW: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Show {
    /// Pins and notices only.
    #[default]
    Little,
    Tasks,
    /// As JSON on stdout.
    Events,
}

pub struct Reporter {
    board: Arc<Mutex<TaskLines>>,
    bars: MultiProgress,
    shown: Mutex<Shown>,
}

#[derive(Default)]
struct Shown {
    show: Show,
    /// Each task's state when it was last shown, and whether its command had started.
    states: HashMap<TaskKey, (Stage, bool)>,
    /// Draws the board.
    live: Option<ProgressBar>,
    /// Dropping it ends the pin's bar.
    pinning: Option<Sender<()>>,
    pins: u32,
}

impl Reporter {
    /// `logs` holds a directory for each task.
    pub fn new(logs: PathBuf) -> Self {
        Self {
            board: Arc::new(TaskLines::new(logs).into()),
            bars: super::live_lines(),
            shown: Mutex::default(),
        }
    }

    pub fn show(&self, show: Show) {
        self.shown.lock().show = show;
    }

    /// Takes the live lines down, before a result is printed.
    pub fn clear(&self) {
        self.shown.lock().live.take().inspect(ProgressBar::finish_and_clear);
    }

    fn say(&self, text: String) {
        self.bars.suspend(|| to_stderr(text));
    }

    pub fn observe(&self, update: Update) {
        let mut shown = self.shown.lock();
        let events = shown.show == Show::Events;
        match update {
            Update::Pinning(progress) if !self.bars.is_hidden() => {
                shown.pinning = Some(self.pin_bar(progress.clone()));
            }
            Update::Pinning(_) | Update::Alert(_) => {}
            Update::Pinned(snapshot, took) => {
                (shown.pinning, shown.pins) = (None, shown.pins + 1);
                snapshot.inspect(|snapshot| self.pinned(snapshot, took, events, shown.pins == 1));
            }
            Update::Notice(text) if events => {
                _ = super::json(&json!({"event": "notice", "text": text}))
            }
            Update::Notice(text) => {
                self.say(format!("{} {}", style("note:").for_stderr().yellow(), plain(text)))
            }
            Update::Changed(task) if shown.show != Show::Little => self.changed(task, &mut shown),
            Update::Agent(task, status) if events => {
                super::json(
                    &json!({"event": "agent", "id": task.id(), "run": task.run, "agent": status}),
                );
            }
            Update::Agent(task, status) => self.put(task, Some(status.clone()), &mut shown),
            Update::Changed(_) => {}
        }
    }

    /// Appears only if the pin is long.
    fn pin_bar(&self, progress: Arc<pin::Progress>) -> Sender<()> {
        let (bars, (pinning, ended)) = (self.bars.clone(), channel());
        std::thread::spawn(move || {
            let mut bar = None;
            while ended.recv_timeout(REDRAW) == Err(RecvTimeoutError::Timeout) {
                let look =
                    ProgressStyle::with_template("pinning {bar:30} {bytes} of {total_bytes}");
                let bar = bar.get_or_insert_with(|| {
                    bars.add(ProgressBar::new(0).with_style(look.expect("valid")))
                });
                bar.set_length(progress.total.load(Relaxed).max(progress.done.load(Relaxed)));
                bar.set_position(progress.done.load(Relaxed));
            }
            bar.inspect(ProgressBar::finish_and_clear);
        });
        pinning
    }

    fn pinned(&self, snapshot: &Snapshot, took: Duration, events: bool, first: bool) {
        let (fingerprint, about) = (snapshot.fingerprint(), &snapshot.about);
        if events {
            super::json(&json!({
                "event": "pinned",
                "fingerprint": fingerprint,
                "files": about.files,
                "left_out": about.left_out,
                "milliseconds": took.as_millis(),
            }));
        } else if first {
            let (files, seconds) = (count(about.files, "file"), took.as_secs_f64());
            self.say(format!("pinned {}  {files}  {seconds:.1}s", fingerprint.short()));
            let left_out = about.left_out.iter().map(|it| format!("  left out {it}"));
            if !about.left_out.is_empty() {
                self.say(super::list(left_out));
            }
        }
    }

    fn changed(&self, task: &Task, shown: &mut Shown) {
        self.put(task, AgentStatus::new(task, None), shown);
        let (id, now) = (&task.key, (task.stage(), task.has_started()));
        if shown.states.insert(id.clone(), now) == Some(now) {
            return;
        }
        if shown.show == Show::Events {
            let mut event = super::json::facts(task);
            (event["event"], event["started"]) = ("task".into(), task.has_started().into());
            super::json(&event);
            return;
        }
        let is_news =
            board::is_at_work(task) || matches!(task.stage(), Stage::Landed | Stage::Blocked);
        if self.bars.is_hidden() && is_news {
            to_stderr(format!("{id}: {}  {}", task.stage(), rows::outcome(task)).trim_end());
        }
    }

    /// Puts the unfinished tasks on the board, which otherwise learns of each at its first change.
    pub fn list(&self, situation: impl FnOnce() -> Result<Situation>) -> Result<()> {
        let mut shown = self.shown.lock();
        if self.is_live(&shown) {
            for task in situation()?.tasks().iter().filter(|task| !task.is_finished()) {
                self.put(task, AgentStatus::new(task, None), &mut shown);
            }
        }
        Ok(())
    }

    fn is_live(&self, shown: &Shown) -> bool {
        shown.show == Show::Tasks && !self.bars.is_hidden()
    }

    fn put(&self, task: &Task, agent: Option<AgentStatus>, shown: &mut Shown) {
        if !self.is_live(shown) {
            return;
        }
        self.board.lock().set(task, agent);
        shown.live.get_or_insert_with(|| {
            let board = self.board.clone();
            let draw = move |_: &ProgressState, out: &mut dyn Write| {
                let (height, width) = console::Term::stderr().size();
                let _ = out.write_str(&board.lock().draw(height.into(), width.into()));
            };
            let look = ProgressStyle::with_template("{board}").expect("valid");
            let bar =
                self.bars.add(ProgressBar::new_spinner().with_style(look.with_key("board", draw)));
            bar.enable_steady_tick(REDRAW);
            bar
        });
    }
}
