//! `iop-agent ui`, in a real terminal: a tmux server of the test's own.

use rustix::process::{Pid, Signal, kill_process};

use crate::project::{Project, Ran, eventually};

const HELD: &str = "echo began; until test -e $ROOT/go; do sleep 0.05; done";

/// With its socket's name. A server that is ending would refuse the next session.
struct Tmux<'a>(&'a Project, String);

impl<'a> Tmux<'a> {
    /// Its shell has no job control, and so mends nothing that the dashboard leaves broken.
    fn open(project: &'a Project, command: &str) -> Self {
        let script = format!(
            "stty -g >$ROOT/before; sh -c 'echo $$ >$ROOT/pid; exec {command}'; echo ended $?; exec cat"
        );
        let tmux = Self(project, format!("tmux-{}", fastrand::u32(..)));
        tmux.call(&["-f", "/dev/null", "new", "-d", "-x", "80", "-y", "24", "sh", "-c", &script]);
        tmux.sees("? help");
        tmux
    }

    fn call(&self, arguments: &[&str]) -> String {
        let mut tmux = self.0.command("tmux");
        tmux.env("SHELL", "/bin/sh").arg("-S").arg(self.0.root.join(&self.1));
        Ran::of(tmux.args(arguments)).stdout
    }

    fn screen(&self) -> String {
        self.call(&["capture-pane", "-p"])
    }

    /// In a line of the screen, with runs of spaces counted as one.
    #[track_caller]
    fn sees(&self, text: &str) {
        let fits =
            |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ").contains(text);
        eventually(text, || self.screen().lines().any(fits));
    }

    fn press(&self, keys: &[&str]) {
        self.call(&[&["send-keys"], keys].concat());
    }

    fn choose(&self, id: &str) {
        self.press(&["/", id, "Enter"]);
        self.sees(&format!("/{id} (Esc clears)"));
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.0.sh("cat $ROOT/pid").trim().parse().unwrap()).unwrap()
    }

    #[track_caller]
    fn is_restored(&self) {
        eventually("the terminal is restored", || {
            let tty = self.call(&["display", "-p", "#{pane_tty}"]);
            self.call(&["display", "-p", "#{alternate_on} #{cursor_flag}"]) == "0 1\n"
                && self.0.sh(&format!("stty -g <{tty}")) == self.0.sh("cat $ROOT/before")
        });
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.screen());
        }
        let process = format!("/proc/{}/exe", self.pid().as_raw_nonzero());
        self.call(&["kill-server"]);
        eventually("it ends with its terminal", || std::fs::read_link(&process).is_err());
    }
}

#[test]
fn keys_take_tasks_from_their_start_to_their_landing_and_back() {
    let project = Project::new(&[("a", "0\n"), ("iop.toml", "review = 'manual'")]);
    let ui = Tmux::open(&project, "iop-agent ui");
    ui.sees("no tasks yet");
    ui.press(&["n", "!echo 1 >a", "Enter"]);
    ui.sees("echo-1 reviewing");
    ui.press(&["n", "!echo 2 >a", "Enter"]);
    ui.sees("echo-2 reviewing");
    ui.press(&["3"]);
    ui.sees("+1");
    ui.press(&["a", "1"]);
    ui.sees("echo-1 landed");
    assert_eq!(project.read("a"), "1\n");

    ui.choose("echo-2");
    ui.press(&["x", "not so", "Enter"]);
    ui.sees("echo-2 blocked");
    ui.press(&["a"]);
    ui.sees("conflict with echo-1 in a");
    ui.press(&["y"]);
    ui.sees("echo-2 is open");
    ui.press(&["o"]);
    ui.sees("in the view of echo-2");
    ui.press(&["echo 3 >a; exit", "Enter"]);
    ui.sees("if you changed echo-2");
    ui.press(&["m"]);
    ui.sees("echo-2 is reviewing");
    ui.sees("echo-2 reviewing");
    ui.press(&["a"]);
    ui.sees("echo-2 landed");
    assert_eq!(project.read("a"), "3\n");

    ui.press(&["d", "n", "u"]);
    ui.sees("Take the changes of echo-2 out");
    ui.press(&["y"]);
    ui.sees("echo-2 discarded");
    assert_eq!(project.read("a"), "1\n");
}

#[test]
fn it_watches_a_run_takes_over_when_that_dies_and_asks_before_it_stops() {
    let project = Project::new(&[]);
    let ui = Tmux::open(&project, "iop-agent ui");
    let mut run = project.command("iop-agent");
    let mut run = run.args(["run", "-t", &format!("{HELD}; echo 1 >a")]).spawn().unwrap();
    ui.sees("a run is under way");
    ui.sees("1 at work");
    eventually("it began", || project.iop(&["task", "log", "t1"]).stdout.contains("\nbegan"));
    run.kill().and_then(|()| run.wait()).unwrap();
    ui.sees("t1 was interrupted");
    ui.press(&["q"]);
    ui.sees("Quit, and stop");
    ui.press(&["y"]);
    ui.sees("ended 0");
    ui.is_restored();
    project.iop(&["status"]).says("interrupted");
    drop(ui);

    project.sh("touch $ROOT/go");
    let ui = Tmux::open(&project, "iop-agent ui --no-run");
    ui.sees("interrupted");
    ui.press(&["q"]);
    ui.sees("ended 0");
    assert!(!project.has("a"));
    drop(ui);
    Tmux::open(&project, "iop-agent ui").sees("t1 landed");
}

#[test]
fn a_try_is_picked_and_a_task_is_stopped() {
    let plan = "[[task]]\nid = 'pair'\ntries = 2\npick = 'manual'\nrun = 'echo $IOP_TRY >a'\n";
    let project = Project::new(&[("iop.toml", plan)]);
    project.iop(&["run"]).exits(1);
    let ui = Tmux::open(&project, "iop-agent ui");
    ui.sees("pair+2");
    ui.choose("pair+2");
    ui.press(&["p", "y", "Escape"]);
    ui.sees("pair landed");
    assert_eq!(project.read("a"), "2\n");

    ui.press(&["n", &format!("!: slow; {HELD}"), "Enter"]);
    ui.sees("1 at work");
    ui.choose("slow-echo");
    ui.press(&["s", "y"]);
    ui.sees("slow-echo-began blocked");
}

#[test]
fn the_terminal_is_restored_after_any_signal() {
    let project = Project::new(&[]);
    for signal in
        [Signal::TERM, Signal::INT, Signal::QUIT, Signal::HUP, Signal::ABORT, Signal::KILL]
    {
        let ui = Tmux::open(&project, "iop-agent ui");
        assert_eq!(ui.call(&["display", "-p", "#{alternate_on}"]), "1\n");
        kill_process(ui.pid(), signal).unwrap();
        ui.is_restored();
    }
    project.iop(&["ui"]).exits(2).says("needs a terminal");
}

#[test]
fn a_task_cannot_steer_the_terminal_and_no_color_leaves_no_colour() {
    let noise =
        r"printf '\033]2;mine\007\033[?1049l\033[2J\033[31m\302\2332J\033[6n\342\200\256seen\n'";
    let project = Project::new(&[]);
    project.iop(&["run", "-t", &format!("{noise} | tee \"$({noise})\"; exit 1")]).exits(1);
    let ui = Tmux::open(&project, "env NO_COLOR=1 iop-agent ui");
    for (pane, text) in
        [("1", "evidence"), ("2", "seen"), ("3", r"+\u{1b}]2;mine\u{7}"), ("4", "blocked")]
    {
        ui.press(&[pane]);
        ui.sees(&format!("[{pane} "));
        ui.sees(text);
        ui.sees("t1 blocked");
        let styled = ui.call(&["capture-pane", "-pe"]);
        let codes =
            styled.split("\x1b[").skip(1).flat_map(|it| it.split('m').next().unwrap().split(';'));
        let colours: Vec<_> =
            codes.filter(|it| it.len() > 1 && !["39", "49"].contains(it)).collect();
        assert!(colours.is_empty() && !styled.contains('\u{202e}'), "{styled:?}");
    }
    let state = ui.call(&["display", "-p", "#{alternate_on} #{pane_title}"]);
    assert!(state.starts_with("1 ") && !state.contains("mine"), "{state}");
}

#[test]
fn at_rest_no_thread_wakes() {
    let project = Project::new(&[]);
    project.iop(&["run", "-t", "echo 1 >a", "-t", "false"]).exits(1);
    let ui = Tmux::open(&project, "iop-agent ui");
    ui.sees("t2 blocked");
    let wakes = format!("cat /proc/{}/task/*/status | grep ctxt", ui.pid().as_raw_nonzero());
    eventually("two seconds pass without a wake", || {
        project.sh(&wakes) == project.sh(&format!("sleep 2; {wakes}"))
    });
}
