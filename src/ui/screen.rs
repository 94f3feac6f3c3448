//! What is chosen, and what each key does to that. Nothing here reads or writes anything.

use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui::text::Line;

use super::board::{TaskBoard, TaskRow, Urgency};
use super::dialog::{Answered, Dialog, Question};
use super::keys::Verb;
use super::pane::{Pane, PaneRequest};
use crate::pilot::{Message, NewWork, Order, TaskOrder};
use crate::session::user_name;

/// A program that gets the terminal for a while.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Visit {
    Shell,
    Agent,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    Order(Order),
    Visit(String, Visit),
    Refresh,
    GoOn,
    Suspend,
    Quit,
}

#[derive(Default)]
pub struct Screen {
    /// `None` until the first has been read.
    pub board: Option<TaskBoard>,
    /// The chosen task's full name. It stays chosen as the rows move, so no key hits another.
    chosen: Option<String>,
    pub filter: String,
    /// The first row of the list that is in sight.
    pub top: usize,
    pub pane: Pane,
    pub pane_lines: Vec<Line<'static>>,
    /// Its width and height when it was last drawn.
    pub pane_size: (usize, usize),
    /// `None`: at its start or, if it grows, following its end.
    scroll: Option<usize>,
    requested: Option<PaneRequest>,
    is_stale: bool,
    pub is_enlarged: bool,
    pub shows_help: bool,
    pub dialog: Option<Dialog>,
    pub message: Option<Message>,
    agent: Option<String>,
}

impl Screen {
    pub fn new(agent: Option<String>) -> Self {
        Self { agent, ..Self::default() }
    }

    pub fn rows(&self) -> Vec<&TaskRow> {
        let filter = self.filter.to_lowercase();
        let fits = |it: &&TaskRow| {
            let text = || format!("{} {} {}", it.name, it.stage, it.detail).to_lowercase();
            filter.is_empty() || text().contains(&filter)
        };
        self.board.iter().flat_map(|it| &it.rows).filter(fits).collect()
    }

    /// The chosen task, and its place in the list.
    pub fn chosen(&self) -> Option<(usize, &TaskRow)> {
        let mut rows = self.rows().into_iter().enumerate();
        rows.find(|(_, row)| Some(&row.full_name) == self.chosen.as_ref())
    }

    fn choose(&mut self, at: usize) {
        let rows = self.rows();
        let chosen = rows.get(at).or(rows.last()).map(|it| it.full_name.clone());
        if chosen != self.chosen {
            self.chosen = chosen;
            self.open(self.pane);
        }
    }

    fn open(&mut self, pane: Pane) {
        (self.pane, self.scroll, self.requested) = (pane, None, None);
        self.pane_lines.clear();
    }

    pub fn show(&mut self, board: TaskBoard) {
        (self.board, self.is_stale) = (Some(board), true);
        if self.chosen().is_none() {
            self.choose(0);
        }
    }

    /// An error stays until a key has been pressed, whatever else is said.
    pub fn say(&mut self, message: Message) {
        if message.is_error || self.message.as_ref().is_none_or(|it| !it.is_error) {
            self.message = Some(message);
        }
    }

    /// What the pane should show, if it may not show that yet.
    pub fn pane_to_load(&mut self) -> Option<PaneRequest> {
        let ((_, row), (width, height)) = (self.chosen()?, self.pane_size);
        let request = PaneRequest { row: row.clone().into(), pane: self.pane, width, height };
        let facts = |it: &PaneRequest| (it.row.stage, it.row.change_set, it.width);
        let is_due = match &self.requested {
            None => true,
            Some(last) if facts(last) != facts(&request) => true,
            // A diff reads the whole view, and a log that is being read must hold still.
            Some(_) if self.pane == Pane::Diff || self.pane.grows() && self.scroll.is_some() => {
                false
            }
            Some(last) => self.is_stale || last.height != height,
        };
        self.is_stale = false;
        is_due.then(|| self.requested.insert(request).clone())
    }

    pub fn fill_pane(&mut self, request: &PaneRequest, lines: Vec<Line<'static>>) {
        if request.pane == self.pane && Some(&request.row.full_name) == self.chosen.as_ref() {
            self.pane_lines = lines;
        }
    }

    /// The first line of the pane that is in sight.
    pub fn pane_top(&self) -> usize {
        let end = self.pane_lines.len().saturating_sub(self.pane_size.1);
        self.scroll.unwrap_or(if self.pane.grows() { end } else { 0 }).min(end)
    }

    fn scroll_by(&mut self, lines: isize) {
        let top = self.pane_top().saturating_add_signed(lines);
        let is_at_end = top.saturating_add(self.pane_size.1) >= self.pane_lines.len();
        self.scroll = (!(is_at_end && self.pane.grows())).then_some(top);
        self.is_stale |= self.scroll.is_none();
    }

    pub fn take(&mut self, event: &Event) -> Option<Effect> {
        let key = match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => Some(*key),
            // Git may have taken landed work out of the workspace meanwhile.
            Event::FocusGained => return Some(Effect::Refresh),
            Event::Paste(_) => None,
            _ => return None,
        };
        self.message = None;
        if let Some(mut dialog) = self.dialog.take() {
            let answered = dialog.take(event);
            if dialog.question == Question::Filter {
                self.filter = if answered == Answered::No { String::new() } else { dialog.text() };
                self.choose(self.chosen().map_or(0, |it| it.0));
            }
            match answered {
                Answered::NotYet => self.dialog = Some(dialog),
                Answered::No => {}
                Answered::Yes => return self.conclude(dialog),
            }
            return None;
        } else if std::mem::take(&mut self.shows_help) {
            return None;
        }
        self.press(key?)
    }

    fn press(&mut self, key: KeyEvent) -> Option<Effect> {
        use KeyCode::*;
        let (at, page) = (self.chosen().map_or(0, |it| it.0), self.pane_size.1.max(2) as isize - 1);
        let pane = |step: usize| Pane::ALL[(self.pane as usize + step) % Pane::ALL.len()];
        match key.code {
            code if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) => {
                return match code {
                    _ if key.modifiers != KeyModifiers::CONTROL => None,
                    Char('c') => self.quit(),
                    Char('z') => Some(Effect::Suspend),
                    _ => None,
                };
            }
            Up | Char('k') if self.is_enlarged => self.scroll_by(-1),
            Down | Char('j') if self.is_enlarged => self.scroll_by(1),
            Up | Char('k') => self.choose(at.saturating_sub(1)),
            Down | Char('j') => self.choose(at + 1),
            Char('g') if !self.is_enlarged => self.choose(0),
            Char('G') if !self.is_enlarged => self.choose(usize::MAX),
            Right | Tab | Char('l') => self.open(pane(1)),
            Left | BackTab | Char('h') => self.open(pane(Pane::ALL.len() - 1)),
            Char(digit @ '1'..='5') => self.open(Pane::ALL[digit as usize - '1' as usize]),
            PageUp | Char('K') => self.scroll_by(-page),
            PageDown | Char('J' | ' ') => self.scroll_by(page),
            Home | Char('g') => self.scroll_by(isize::MIN),
            End | Char('G') => self.scroll_by(isize::MAX),
            Enter => self.is_enlarged = !self.is_enlarged && self.chosen.is_some(),
            Esc | Char('q') if self.is_enlarged => self.is_enlarged = false,
            Esc => self.filter.clear(),
            Char('q') => return self.quit(),
            Char('?') => self.shows_help = true,
            Char('/') => self.ask(Question::Filter),
            Char('n') => self.ask(Question::NewTask),
            Char('R') => return Some(Effect::GoOn),
            Char('P') => return Some(Effect::Order(Order::Pause(!self.board.as_ref()?.paused))),
            Char(key) => return self.apply(Verb::of_key(key)?),
            _ => {}
        }
        None
    }

    fn ask(&mut self, question: Question) {
        self.dialog = Some(Dialog::new(question));
    }

    fn quit(&mut self) -> Option<Effect> {
        let Some(board) = self.board.as_ref().filter(|it| it.is_working) else {
            return Some(Effect::Quit);
        };
        let at_work = board.rows.iter().filter(|it| it.urgency == Urgency::AtWork).count();
        self.ask(Question::Quit { at_work });
        None
    }

    fn apply(&mut self, verb: Verb) -> Option<Effect> {
        let row = self.chosen()?.1.clone();
        let order = match verb {
            Verb::Approve => {
                let seen = row.change_set.map(|it| it.to_string());
                TaskOrder::Approve { by: user_name(), reason: None, seen }
            }
            Verb::Retry => TaskOrder::Retry,
            Verb::Sync => TaskOrder::Sync,
            Verb::Submit => TaskOrder::Submit,
            Verb::Defer => TaskOrder::Defer,
            Verb::Shell | Verb::Attach => {
                self.requested = None;
                let visit = if verb == Verb::Shell { Visit::Shell } else { Visit::Agent };
                return Some(Effect::Visit(row.name, visit));
            }
            _ => {
                self.ask(Question::About(verb, row.into()));
                return None;
            }
        };
        self.order(verb, &row, order)
    }

    fn order(&mut self, verb: Verb, row: &TaskRow, order: TaskOrder) -> Option<Effect> {
        self.say(Message::note(format!("{}: {}…", row.name, verb.key_and_word().1)));
        Some(Effect::Order(Order::Task(row.full_name.clone(), order)))
    }

    fn pick(&mut self, row: TaskRow, typed: &str) -> Option<Effect> {
        let typed = typed.parse().ok().map(|number| (row.full_name.clone(), number));
        let Some((full_name, number)) = row.try_of.clone().or(typed) else {
            self.say(Message::note(format!("nothing was picked: type 2 for {}+2", row.name)));
            return None;
        };
        self.order(Verb::Pick, &TaskRow { full_name, ..row }, TaskOrder::Pick(number))
    }

    fn conclude(&mut self, dialog: Dialog) -> Option<Effect> {
        let text = dialog.text();
        match dialog.question {
            Question::Filter => None,
            Question::Quit { .. } => Some(Effect::Quit),
            Question::NewTask => {
                let work = match text.strip_prefix('!') {
                    Some(command) => {
                        NewWork { command: Some(command.into()), ..NewWork::default() }
                    }
                    None => NewWork {
                        prompt: Some(text),
                        agent: self.agent.clone(),
                        ..NewWork::default()
                    },
                };
                self.say(Message::note("starting…"));
                Some(Effect::Order(Order::Start(vec![work])))
            }
            Question::About(verb, row) => {
                let order = match verb {
                    Verb::Reject => TaskOrder::Reject { by: user_name(), reason: text },
                    Verb::Tell => TaskOrder::Tell(text),
                    Verb::Stop => TaskOrder::Stop,
                    Verb::Pick => return self.pick(*row, &text),
                    Verb::Undo => TaskOrder::Undo,
                    Verb::Discard => TaskOrder::Discard,
                    _ => return None,
                };
                self.order(verb, &row, order)
            }
        }
    }
}
