//! Taking the terminal over, and giving it back however the process ends.

use std::io::{BufWriter, IsTerminal, PipeWriter, Read, Stdout, Write, pipe, stdin, stdout};
use std::process::Command;

use iop_overlay::{Context, Error, Result};
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::terminal::{disable_raw_mode, enable_raw_mode};
use ratatui::style::Color;
use ratatui::{Frame, Terminal};
use signal_hook::consts::SIGTSTP;

/// The alternate screen, bracketed paste, and reports of focus.
const ENTER: &str = "\x1b[?1049h\x1b[?2004h\x1b[?1004h\x1b[2J";
/// Also plain text, and a cursor.
const LEAVE: &str = "\x1b[0m\x1b[?1004l\x1b[?2004l\x1b[?1049l\x1b[?25h";

/// Nothing of ours runs after SIGKILL or a stack overflow. So this waits for the end of a pipe, and
/// mends the terminal if the last line that it got says that we had it.
const KEEPER: &str = r#"trap '' HUP INT QUIT TERM TSTP TTOU
modes=$(stty -g 2>/dev/null </dev/tty); echo >&2
while read -r line; do taken=$line; done
[ -z "$taken" ] || { stty "$modes" </dev/tty; printf %s "$1"; } 2>/dev/null"#;

pub fn require(json: bool) -> Result<()> {
    let is_dumb = std::env::var_os("TERM").is_some_and(|it| it == "dumb");
    match stdin().is_terminal() && stdout().is_terminal() && !is_dumb && !json {
        true => Ok(()),
        false => Err(Error::usage("the dashboard needs a terminal")
            .hint("`iop-agent status --watch` prints plain lines, or JSON with --json")),
    }
}

pub struct FullScreen {
    /// While the terminal is ours.
    terminal: Option<Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    keeper: PipeWriter,
    has_colour: bool,
}

fn restore() {
    let _ = stdout().write_all(LEAVE.as_bytes()).and_then(|()| stdout().flush());
    let _ = disable_raw_mode();
}

impl FullScreen {
    pub fn prepare() -> Result<Self> {
        let ((lines, keeper), (mut ready, said)) = (pipe()?, pipe()?);
        let mut sh = Command::new("sh");
        sh.args(["-c", KEEPER, "sh", LEAVE]).current_dir("/").stdin(lines).stderr(said);
        sh.spawn().context(|| "cannot start sh")?;
        drop(sh);
        // It prints a line once it has read the terminal's modes.
        ready.read_exact(&mut [0])?;
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
        let (last_word, report) = (keeper.try_clone()?, std::panic::take_hook());
        // The message must outlast the alternate screen, and no thread may draw after it.
        std::panic::set_hook(Box::new(move |panic| {
            let _held = stdout().lock();
            restore();
            let _ = (&last_word).write_all(b"\n");
            report(panic);
            std::process::abort();
        }));
        Ok(Self { terminal: None, keeper, has_colour })
    }

    /// Also repaints a screen that something else has written on.
    pub fn enter(&mut self) -> Result<()> {
        self.leave();
        let _ = self.keeper.write_all(b"taken\n");
        self.terminal = Some(Terminal::new(CrosstermBackend::new(BufWriter::new(stdout())))?);
        enable_raw_mode()?;
        Ok(stdout().write_all(ENTER.as_bytes())?)
    }

    pub fn leave(&mut self) {
        if let Some(mut terminal) = self.terminal.take() {
            // Dropping it with a hidden cursor would print, and panic, on a terminal that has gone.
            if terminal.show_cursor().is_err() {
                std::mem::forget(terminal);
            }
            restore();
            let _ = self.keeper.write_all(b"\n");
        }
    }

    /// As Ctrl-Z stops any program.
    pub fn suspend(&mut self) -> Result<()> {
        self.leave();
        signal_hook::low_level::emulate_default_handler(SIGTSTP)?;
        self.enter()
    }

    pub fn draw(&mut self, paint: impl FnOnce(&mut Frame)) -> Result<()> {
        let Some(terminal) = &mut self.terminal else { return Ok(()) };
        terminal.draw(|frame| {
            paint(frame);
            // crossterm's own NO_COLOR would also reset bold and reverse.
            for cell in frame.buffer_mut().content.iter_mut().filter(|_| !self.has_colour) {
                cell.set_fg(Color::Reset).set_bg(Color::Reset);
            }
        })?;
        Ok(())
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        self.leave();
    }
}

/// It runs itself again on a terminal, where another thread panics.
#[test]
fn a_panic_leaves_the_screen_before_it_speaks() {
    if std::env::var_os("PANIC_HERE").is_some() {
        let mut screen = FullScreen::prepare().unwrap();
        screen.enter().unwrap();
        let _ = std::thread::spawn(|| panic!("the cause")).join();
    }
    let again = r#"ulimit -c 0; stty -g; "$PANIC_HERE" --nocapture a_panic_leaves; stty -g"#;
    let mut script = Command::new("script");
    script.args(["-qc", again, "/dev/null"]).env("SHELL", "/bin/sh");
    let shown = script.env("PANIC_HERE", std::env::current_exe().unwrap()).output().unwrap().stdout;
    let shown = String::from_utf8_lossy(&shown);
    let (during, after) = shown.split_once(LEAVE).expect(&shown);
    assert!(during.contains(ENTER) && after.contains("the cause"), "{shown}");
    assert_eq!(shown.lines().next(), shown.lines().last());
}
