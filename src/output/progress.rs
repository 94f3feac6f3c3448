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
use iop_integrator::api::Update;
use iop_integrator::task::{Stage, TaskKey};
use iop_overlay::{Snapshot, pin};
use parking_lot::Mutex;
use serde_json::json;

use super::{count, plain, rows, to_stderr};

/// Beyond this many lines, a blocked task waits for the summary to be shown.
const LIVE_LINES: usize = 20;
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
    logs: PathBuf,
    bars: MultiProgress,
    shown: Mutex<Shown>,
}

#[derive(Default)]
struct Shown {
    show: Show,
    /// Each task's state when it was last shown, and whether its command had started.
    states: HashMap<TaskKey, (Stage, bool)>,
    spinners: HashMap<TaskKey, ProgressBar>,
    /// Dropping it ends the pin's bar.
    pinning: Option<Sender<()>>,
    pins: u32,
}

impl Reporter {
    /// `logs` holds a directory for each task.
    pub fn new(logs: PathBuf) -> Self {
        Self { logs, bars: super::live_lines(), shown: Mutex::default() }
    }

    pub fn show(&self, show: Show) {
        self.shown.lock().show = show;
    }

    /// Takes the live lines down, before a result is printed.
    pub fn clear(&self) {
        self.shown.lock().spinners.drain().for_each(|(_, spinner)| spinner.finish_and_clear());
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
            Update::Changed(_) | Update::Agent(..) => {}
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
        shown.spinners.remove(id).inspect(ProgressBar::finish_and_clear);
        let at_work = match task.stage() {
            Stage::Running => task.has_started(),
            Stage::Checking => task.spec.selfcheck.is_some(),
            Stage::Verifying => true,
            _ => task.is_automatic(),
        };
        if self.bars.is_hidden()
            && (at_work || matches!(task.stage(), Stage::Landed | Stage::Blocked))
        {
            to_stderr(format!("{id}: {}  {}", task.stage(), rows::outcome(task)).trim_end());
        } else if at_work {
            shown.spinners.insert(id.clone(), self.spinner(task));
        } else if task.stage() == Stage::Blocked && shown.spinners.len() < LIVE_LINES {
            let (state, outcome) = (rows::state(task.stage()).for_stderr(), rows::outcome(task));
            let look = ProgressStyle::with_template("  {wide_msg}").expect("valid");
            let line = self.bars.add(ProgressBar::new_spinner().with_style(look));
            line.set_message(format!("{id}  {state} {outcome}"));
            shown.spinners.insert(id.clone(), line);
        }
    }

    fn spinner(&self, task: &Task) -> ProgressBar {
        let log = (task.stage() != Stage::Verifying)
            .then(|| self.logs.join(task.key.as_str()).join("log"));
        let width =
            usize::from(console::Term::stderr().size().1).saturating_sub(task.id().len() + 24);
        let last_line = move |_: &ProgressState, out: &mut dyn Write| {
            let text = log.as_deref().map(rows::last_line).unwrap_or_default();
            let _ = out.write_str(&console::truncate_str(&text, width, "…"));
        };
        let look = ProgressStyle::with_template("{spinner} {prefix} {elapsed:>4}  {last:.dim}")
            .expect("valid");
        let prefix = format!("{}  {}", task.id(), rows::state(task.stage()).for_stderr());
        let spinner = ProgressBar::new_spinner()
            .with_style(look.with_key("last", last_line))
            .with_prefix(prefix);
        let spinner = self.bars.add(spinner);
        spinner.enable_steady_tick(REDRAW);
        spinner
    }
}
