//! An agent's process, as lines in and out. Neither side can block the other.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread;
use std::time::Duration;

use iop_base::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

/// An event can hold a whole file or image. A longer line is read in pieces, which are only logged.
const LONGEST_LINE: u64 = 64 << 20;
const TICK: Duration = Duration::from_millis(50);

pub enum ProcessOutput {
    Stdout(String),
    Stderr(String),
    /// Nothing came for a moment.
    Quiet,
    /// With its status as a shell gives it, after all of its output.
    Exited(i32),
}

pub struct AgentProcess {
    child: Child,
    input: Option<Sender<String>>,
    output: Receiver<ProcessOutput>,
}

impl AgentProcess {
    pub fn spawn(mut command: Command) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().context(|| "cannot start the agent")?;
        let (lines, output) = mpsc::sync_channel(64);
        forward(child.stdout.take().expect("piped"), ProcessOutput::Stdout, lines.clone());
        forward(child.stderr.take().expect("piped"), ProcessOutput::Stderr, lines);
        let (input, texts) = mpsc::channel::<String>();
        let mut stdin = child.stdin.take().expect("piped");
        thread::spawn(move || texts.iter().try_for_each(|it| stdin.write_all(it.as_bytes())));
        Ok(Self { child, input: Some(input), output })
    }

    /// An agent that no longer reads says why in its output.
    pub fn send(&self, text: String) {
        self.input.as_ref().filter(|_| !text.is_empty()).map(|input| input.send(text));
    }

    pub fn close_input(&mut self) {
        self.input = None;
    }

    pub fn next(&mut self) -> Result<ProcessOutput> {
        match self.output.recv_timeout(TICK) {
            Ok(line) => return Ok(line),
            Err(RecvTimeoutError::Timeout) => return Ok(ProcessOutput::Quiet),
            Err(RecvTimeoutError::Disconnected) => {}
        }
        let Some(status) = self.child.try_wait()? else {
            thread::sleep(TICK / 10);
            return Ok(ProcessOutput::Quiet);
        };
        Ok(ProcessOutput::Exited(status.code().unwrap_or(128 + status.signal().unwrap_or(0))))
    }
}

impl Drop for AgentProcess {
    /// The child is a supervisor, which ends all that it started when it gets SIGTERM.
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
            let _ = self.child.wait();
        }
    }
}

fn forward(
    pipe: impl Read + Send + 'static,
    wrap: fn(String) -> ProcessOutput,
    lines: SyncSender<ProcessOutput>,
) {
    thread::spawn(move || {
        let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
        while (&mut pipe).take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|it| it > 0) {
            // With nobody listening, still read: an agent that is stopping saves its conversation.
            let _ = lines.send(wrap(String::from_utf8_lossy(&line).trim_end().into()));
            line.clear();
        }
    });
}
