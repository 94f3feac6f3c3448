//! `iop-agent ui`: the dashboard. `board` and `pane` read, `screen` takes keys, `draw` paints, and
//! this file joins them to the terminal.

mod board;
mod dialog;
mod draw;
mod keys;
mod pane;
mod screen;
mod terminal;
#[cfg(test)]
mod tests;
mod text;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use iop_integrator::Api;
use iop_integrator::api::Goal;
use iop_integrator::task::now;
use iop_overlay::{Error, Result};
use parking_lot::Mutex;
use ratatui::crossterm::event::Event;
use ratatui::text::Line;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;

use crate::output;
use crate::pilot::{Message, Overview, Pilot};
use crate::session::{DONE, Exit, Global, Intent};
use board::TaskBoard;
use pane::PaneRequest;
use screen::{Effect, Screen, Visit};
use terminal::FullScreen;

/// How long events that come in a burst are taken before the screen is drawn.
const FRAME: Duration = Duration::from_millis(30);

/// Show a live dashboard, with the tasks that need you first; while no `run` moves tasks on, it does
#[derive(clap::Args)]
pub struct UiCommand {
    /// Start and land nothing by itself
    #[arg(long)]
    no_run: bool,
    /// The agent for new tasks [default: the `agent` setting]
    #[arg(long, value_name = "NAME", value_parser = ["claude", "codex", "opencode"])]
    agent: Option<String>,
}

enum UiEvent {
    Input(Event),
    /// The terminal has gone.
    HungUp,
    Signal(i32),
    /// Holds only the newest, so that none pile up while a shell has the terminal.
    TaskBoard(Arc<Mutex<Option<TaskBoard>>>),
    Pane(PaneRequest, Vec<Line<'static>>),
    Said(Message),
}

impl UiCommand {
    pub fn run(self, global: &Global) -> Result<Exit> {
        terminal::require(global.json)?;
        let (sender, events) = channel();
        let (said, shown, signalled) = (sender.clone(), sender.clone(), sender.clone());
        let say = move |message| _ = said.send(UiEvent::Said(message));
        let (latest, is_visiting) = (Arc::new(Mutex::new(None)), Arc::<AtomicBool>::default());
        let show = move |api: &Api, overview: Result<Overview>| match overview {
            Ok(overview) => {
                let board = TaskBoard::new(api, &overview);
                if latest.lock().replace(board).is_none() {
                    let _ = shown.send(UiEvent::TaskBoard(latest.clone()));
                }
            }
            Err(error) => _ = shown.send(UiEvent::Said(Message::error(&error))),
        };
        // Ctrl-Z in a program that has the terminal must stop this one too, or no shell takes over.
        signal_hook::flag::register_conditional_default(SIGTSTP, is_visiting.clone())?;
        let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP])?;
        std::thread::spawn(move || {
            signals.forever().try_for_each(|signal| signalled.send(UiEvent::Signal(signal)))
        });
        let terminal = FullScreen::prepare()?;
        let pilot = Pilot::start(global, (!self.no_run).then_some(Goal::Land), true, say, show)?;
        let panes = load_panes(pilot.clone(), sender.clone());
        let (screen, may_read) = (Screen::new(self.agent), read_input(sender.clone()));
        let mut dashboard = Dashboard {
            pilot: pilot.clone(),
            terminal,
            screen,
            sender,
            panes,
            may_read,
            is_visiting,
        };
        let ended = dashboard.run(&events);
        drop(dashboard);

        // As in a run, a second signal does not wait for the tasks to stop.
        std::thread::spawn(move || {
            if events.iter().any(|it| matches!(it, UiEvent::Signal(SIGINT | SIGTERM))) {
                std::process::exit(3);
            }
        });
        if pilot.stop() {
            output::to_stderr(
                "stopped the tasks at work; `iop-agent run` or `iop-agent ui` resumes",
            );
        }
        ended.map(|()| DONE)
    }
}

/// Reads one event for each permission, so that it takes no key from a shell that has the terminal.
fn read_input(events: Sender<UiEvent>) -> Sender<()> {
    let (may_read, permissions) = channel();
    std::thread::spawn(move || {
        permissions.iter().try_for_each(|()| {
            events.send(ratatui::crossterm::event::read().map_or(UiEvent::HungUp, UiEvent::Input))
        })
    });
    may_read
}

/// A diff can take long, and keys must not wait for it.
fn load_panes(pilot: Arc<Pilot>, events: Sender<UiEvent>) -> Sender<PaneRequest> {
    let (panes, requests) = channel::<PaneRequest>();
    std::thread::spawn(move || {
        requests.iter().try_for_each(|first| {
            let request = requests.try_iter().last().unwrap_or(first);
            let lines = pane::load(&pilot.api, &request);
            events.send(UiEvent::Pane(request, lines))
        })
    });
    panes
}

struct Dashboard {
    pilot: Arc<Pilot>,
    terminal: FullScreen,
    screen: Screen,
    sender: Sender<UiEvent>,
    panes: Sender<PaneRequest>,
    may_read: Sender<()>,
    is_visiting: Arc<AtomicBool>,
}

impl Dashboard {
    fn run(&mut self, events: &Receiver<UiEvent>) -> Result<()> {
        self.terminal.enter()?;
        self.may_read.send(())?;
        loop {
            self.terminal.draw(|frame| draw::screen(frame, &mut self.screen, now()))?;
            self.screen.pane_to_load().into_iter().try_for_each(|it| self.panes.send(it))?;
            // Idle, only the ages on the screen change, and those count in minutes.
            let mut next = events.recv_timeout(Duration::from_secs(60)).ok();
            let start = Instant::now();
            while let Some(event) = next {
                if !self.take(event, events)? {
                    return Ok(());
                }
                next = (start.elapsed() < FRAME)
                    .then(|| events.recv_timeout(FRAME / 15).ok())
                    .flatten();
            }
        }
    }

    /// Returns whether to go on.
    fn take(&mut self, event: UiEvent, events: &Receiver<UiEvent>) -> Result<bool> {
        match event {
            UiEvent::TaskBoard(latest) => {
                latest.lock().take().into_iter().for_each(|it| self.screen.show(it))
            }
            UiEvent::Pane(request, lines) => self.screen.fill_pane(&request, lines),
            UiEvent::Said(message) => self.screen.say(message),
            UiEvent::Signal(SIGTSTP) => self.terminal.suspend()?,
            UiEvent::Signal(_) | UiEvent::HungUp => return Ok(false),
            UiEvent::Input(input) => {
                let effect = self.screen.take(&input);
                if !effect.map_or(Ok(true), |effect| self.act(effect, events))? {
                    return Ok(false);
                }
                self.may_read.send(())?;
            }
        }
        Ok(true)
    }

    fn act(&mut self, effect: Effect, events: &Receiver<UiEvent>) -> Result<bool> {
        match effect {
            Effect::Quit => return Ok(false),
            Effect::Suspend => self.terminal.suspend()?,
            Effect::Refresh => self.pilot.refresh(),
            Effect::GoOn => {
                self.terminal.enter()?;
                self.pilot.go_on();
            }
            Effect::Order(order) => {
                let sender = self.sender.clone();
                self.pilot.order(order, move |it| _ = sender.send(UiEvent::Said(Message::of(it))));
            }
            Effect::Visit(name, visit) => {
                self.terminal.leave();
                self.is_visiting.store(true, Relaxed);
                self.screen.say(Message::of(self.visit(&name, visit)));
                self.is_visiting.store(false, Relaxed);
                // The keys that sent these were meant for the program that had the terminal.
                let is_ours = |it: &_| !matches!(it, UiEvent::Signal(SIGINT | SIGQUIT | SIGTSTP));
                let missed: Vec<_> = events.try_iter().filter(is_ours).collect();
                missed.into_iter().try_for_each(|event| self.sender.send(event))?;
                self.terminal.enter()?;
                self.pilot.refresh();
            }
        }
        Ok(true)
    }

    fn visit(&self, name: &str, visit: Visit) -> Result<String> {
        let api = self.pilot.open(Intent::Change)?.api;
        let status = match visit {
            Visit::Agent => api.agents().attach(name)?,
            Visit::Shell => {
                output::to_stderr(format!(
                    "in the view of {name}; `exit` goes back to the dashboard"
                ));
                output::drain();
                api.tasks().exec(name, &[std::env::var_os("SHELL").unwrap_or("sh".into())])?
            }
        };
        if visit == Visit::Agent && status != 0 {
            return Err(Error::new(format!("the agent of {name} exited {status}"))
                .hint("Ctrl-Z shows what it printed, and `fg` comes back"));
        }
        Ok(format!("if you changed {name}, `m` submits it"))
    }
}
