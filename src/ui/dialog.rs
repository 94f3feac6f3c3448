//! A question at the foot of the screen: yes or no, or a line of text.

use ratatui::crossterm::event::{Event, KeyCode, KeyModifiers};
use tui_input::{Input, InputRequest};

use super::board::TaskRow;
use super::keys::Verb;
use crate::output::{count, plain};

#[derive(Debug, Clone, PartialEq)]
pub enum Question {
    Filter,
    NewTask,
    Quit {
        at_work: usize,
    },
    /// For the task that was chosen when it was asked.
    About(Verb, Box<TaskRow>),
}

#[derive(Debug, PartialEq)]
pub enum Answered {
    NotYet,
    Yes,
    No,
}

pub struct Dialog {
    pub question: Question,
    /// `None` for yes or no.
    pub input: Option<Input>,
}

impl Dialog {
    pub fn new(question: Question) -> Self {
        let is_yes_or_no = match &question {
            Question::Filter
            | Question::NewTask
            | Question::About(Verb::Reject | Verb::Tell, _) => false,
            Question::About(Verb::Pick, row) => row.try_of.is_some(),
            _ => true,
        };
        Self { question, input: (!is_yes_or_no).then(Input::default) }
    }

    pub fn words(&self) -> String {
        match &self.question {
            Question::Filter => "Show only tasks with this in their row".into(),
            Question::NewTask => {
                "New task: a prompt for the agent, or ! and a shell command".into()
            }
            Question::Quit { at_work } => {
                format!(
                    "Quit, and stop {} at work? `iop-agent run` resumes.",
                    count(*at_work as u64, "task")
                )
            }
            Question::About(verb, row) => {
                let name = &row.name;
                match verb {
                    Verb::Reject => format!("Reject {name}: what must change?"),
                    Verb::Tell => format!("Tell the agent of {name}:"),
                    Verb::Stop => format!("Stop {name}? It keeps its work."),
                    Verb::Pick if row.try_of.is_some() => {
                        format!("Pick {name}, and drop the other tries?")
                    }
                    Verb::Pick => {
                        format!("Pick which try of {name}? The others are dropped. Its number:")
                    }
                    Verb::Undo => format!("Take the changes of {name} out of the workspace?"),
                    _ => format!("Discard {name}, and all its unlanded work?"),
                }
            }
        }
    }

    pub fn text(&self) -> String {
        self.input.as_ref().map_or("", |it| it.value().trim()).into()
    }

    pub fn take(&mut self, event: &Event) -> Answered {
        use InputRequest::*;
        use KeyCode::*;
        let (input, key) = match (&mut self.input, event) {
            (Some(input), Event::Key(key)) => (input, key),
            (Some(input), Event::Paste(text)) => {
                // Terminals send a pasted line end as a carriage return.
                let text = plain(&text.replace("\r\n", "\n").replace('\r', "\n"));
                let mut characters: Vec<_> = input.value().chars().collect();
                let at = input.cursor();
                characters.splice(at..at, text.chars());
                *input =
                    Input::new(characters.iter().collect()).with_cursor(at + text.chars().count());
                return Answered::NotYet;
            }
            (None, Event::Key(key)) if key.code == Char('y') && key.modifiers.is_empty() => {
                return Answered::Yes;
            }
            _ => return Answered::No,
        };
        let request = match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (Enter, _) if input.value().trim().is_empty() => return Answered::No,
            (Enter, _) => return Answered::Yes,
            (Esc, _) | (Char('c'), true) => return Answered::No,
            (Char(character), false) => InsertChar(character),
            (Backspace, _) | (Char('h'), true) => DeletePrevChar,
            (Delete, _) | (Char('d'), true) => DeleteNextChar,
            (Left, false) | (Char('b'), true) => GoToPrevChar,
            (Right, false) | (Char('f'), true) => GoToNextChar,
            (Left, true) => GoToPrevWord,
            (Right, true) => GoToNextWord,
            (Home, _) | (Char('a'), true) => GoToStart,
            (End, _) | (Char('e'), true) => GoToEnd,
            (Char('w'), true) => DeletePrevWord,
            (Char('u'), true) => DeleteFromStart,
            (Char('k'), true) => DeleteTillEnd,
            _ => return Answered::NotYet,
        };
        input.handle(request);
        Answered::NotYet
    }
}
