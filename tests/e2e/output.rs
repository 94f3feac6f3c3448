//! Output: a failed write fails, a stalled reader stops nothing, and a task's output is only text.

use std::io::{Read, Write};

use crate::project::{BINARY, Project, Ran, eventually};

#[test]
fn a_failed_write_to_stdout_is_a_failure_and_a_reader_that_left_is_none() {
    let project = Project::new(&[("f", "0\n")]);
    project.sh("iop-agent run --no-integrate -t 'seq 100000 | tee f'");
    for arguments in
        ["task diff t1", "task log t1", "status", "status --json", "completions bash", "--help"]
    {
        let script = format!("iop-agent {arguments} > /dev/full");
        Ran::of(project.command("sh").args(["-c", &script])).exits(3).says("standard output");

        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = Ran::of(project.command(BINARY).args(arguments.split(' ')).stdout(writer));
        assert_eq!(ran.exits(0).stderr, "", "{arguments}");
    }
}

#[test]
fn a_reader_that_stalls_holds_up_no_work_and_then_gets_everything() {
    for format in [&[][..], &["--json"]] {
        let project = Project::new(&[]);
        let (mut reader, mut writer) = std::io::pipe().unwrap();
        let room = rustix::pipe::fcntl_getpipe_size(&writer).unwrap();
        writer.write_all(&vec![b'.'; room]).unwrap();
        let mut command = project.command(BINARY);
        command.args(["run", "-t", "touch made"]).args(format);
        let mut run = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        drop(command);

        eventually("the task lands", || project.has("made"));
        project.sh("timeout 60 iop-agent run -t 'touch other'");
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        assert!(run.wait().unwrap().success());
        assert!(text.find("pinned").unwrap() < text.rfind("landed").unwrap(), "{}", &text[room..]);
    }
}

#[test]
fn a_diff_that_waits_for_its_pager_holds_up_no_landing() {
    let project = Project::new(&[]);
    project.task("a");
    project.exec("a", "seq 100000 > f; seq 5 > g").exits(0);
    let (mut reader, writer) = std::io::pipe().unwrap();
    let mut diff =
        project.command(BINARY).args(["task", "diff", "a"]).stdout(writer).spawn().unwrap();
    reader.read_exact(&mut [0]).unwrap();
    project.sh("timeout 60 iop-agent task submit a; timeout 60 iop-agent integrate; test -f g");
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    assert!(diff.wait().unwrap().success() && text.ends_with("+4\n+5\n"));
}

#[test]
fn a_tasks_output_is_only_text_and_is_named_as_its_own() {
    let mut project = Project::new(&[]);
    project.env.push(("GITHUB_ACTIONS".into(), "true".into()));
    let script = r#"printf '\033]0;cut short\n::error::made up\n ::stop-commands::x\n'
        printf 'a ##[error]b\nsection_start:1:s\r\033[0K\nthe real cause\n'; exit 1"#;
    std::fs::write(project.root.join("task"), script).unwrap();
    let reports = ["--junit", "../junit.xml", "--summary", "../summary.md"];
    let run = project.iop(&[&["run", "-t", "sh $ROOT/task"][..], &reports].concat());
    let others = ["task show t1", "task log t1", "task log t1 --json", "task show t1 --json"];
    let others = others.map(|it| project.iop(&it.split(' ').collect::<Vec<_>>()).exits(0));
    for ran in others.into_iter().chain([run.exits(1).says("output of t1")]) {
        let text = ran.stdout + &ran.stderr;
        assert!(text.contains("the real cause") && text.contains("made up"), "{text}");
        assert!(!text.contains("##[") && !text.contains(['\r', '\x1b']), "{text}");
        assert!(!text.lines().any(|line| line.trim_start().starts_with("::")), "{text}");
    }
    for report in ["../junit.xml", "../summary.md"] {
        assert!(project.read(report).contains("the real cause"));
    }
}
