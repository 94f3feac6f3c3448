//! Reports in files, and runs that leave nothing behind.

use std::fs;
use std::process::Stdio;

use pulldown_cmark::{Event, Options, Parser, Tag};
use rustix::process::{Pid, Signal, kill_process};

use crate::project::{BINARY, Project, eventually};
use crate::shards::{checkout, task};

const REPORTS: [&str; 4] = ["--junit", "../reports/junit.xml", "--summary", "../summary.md"];

/// The processes that have this project's environment.
fn processes(project: &Project) -> Vec<String> {
    let mark = format!("ROOT={}\0", project.root.display());
    let all = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let text = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    all.filter(|it| text(it.join("environ")).contains(&mark))
        .map(|it| text(it.join("cmdline")))
        .collect()
}

#[track_caller]
fn assert_nothing_is_left(project: &Project) {
    assert_eq!((project.mounts(), processes(project)), (vec![], vec![]));
}

/// The report's elements in order, each with its `name` or `type`.
fn junit(project: &Project) -> String {
    let text = project.read(REPORTS[1]);
    let (mut reader, mut found) = (quick_xml::Reader::from_str(&text), Vec::new());
    loop {
        match reader.read_event().unwrap() {
            quick_xml::events::Event::Start(element) => {
                let words: Vec<_> = element.split(' ').collect();
                let label =
                    words.iter().find(|it| it.starts_with("name=") || it.starts_with("type="));
                found.push(label.map_or(words[0].into(), |it| format!("{} {it}", words[0])));
            }
            quick_xml::events::Event::Eof => {
                return found[2..].join(", ").replace(", system-out", "");
            }
            _ => {}
        }
    }
}

#[test]
fn reports_keep_output_as_text_and_blocked_tasks_leave_no_mount() {
    let noise = "</failure><b>]]>&\n```\n# [x](y) | \x1b[31m\x01\u{ffff}\n````\n";
    let project = checkout(&[
        task("good_one_", "touch good; setsid sleep 600 &", ""),
        task("loud", "cat $ROOT/noise; exit 1", ""),
        task("wide", "touch '<i>|*x*`'", "paths = ['a']"),
        task("later", "true", "after = ['loud']"),
    ]);
    fs::write(project.root.join("noise"), noise).unwrap();
    project.write(REPORTS[3], "earlier");
    project.iop(&[&["run"], &REPORTS[..]].concat()).exits(1);
    assert_nothing_is_left(&project);

    let cases = r#"testcase name="good_one_", testcase name="loud", failure type="worker", testcase name="wide", failure type="scope", testcase name="later", skipped"#;
    assert_eq!(junit(&project), cases);
    let xml = project.read(REPORTS[1]);
    assert!(xml.contains(r#"tests="4" failures="2" errors="0" skipped="1""#), "{xml}");
    assert!(xml.contains("&lt;/failure&gt;") && !xml.contains(['\x1b', '\x01', '\u{ffff}']));

    let (markdown, mut text, mut cells) = (project.read(REPORTS[3]), String::new(), 0);
    for event in Parser::new_ext(&markdown, Options::all()) {
        match event {
            Event::Text(part) => text += &part,
            Event::Start(Tag::TableCell) => cells += 1,
            Event::Start(Tag::Paragraph | Tag::Heading { .. } | Tag::CodeBlock(_)) => {}
            Event::Start(Tag::Table(_) | Tag::TableHead | Tag::TableRow) | Event::End(_) => {}
            other => panic!("{other:?} in {markdown}"),
        }
    }
    assert_eq!(cells, 15);
    assert!(text.starts_with("earlier") && text.contains("1 landed; 2 blocked; 1 waiting"));
    assert!(text.contains("<i>|*x*`") && text.contains("</failure><b>]]>&\n```\n# [x](y) |"));
}

/// Sends SIGTERM once a command has made `$ROOT/started`.
fn terminate(project: &Project, arguments: &[&str]) {
    let mut command = project.command(BINARY);
    command.args(arguments).args(REPORTS).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    eventually("the command starts", || project.root.join("started").exists());
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(3));
    assert_nothing_is_left(project);
    assert!(project.read(REPORTS[3]).contains("| x |"));
    project.sh("rm ../started ../summary.md");
}

const HANG: &str = "setsid sleep 600 & touch $ROOT/started; sleep 600";

#[test]
fn sigterm_during_a_worker_writes_the_reports_and_leaves_nothing() {
    let project = checkout(&[task("y", "touch y", ""), task("x", HANG, "after = ['y']")]);
    terminate(&project, &["run", "--export", "../out"]);
    assert_eq!(junit(&project), r#"testcase name="y", testcase name="x", error"#);
    assert_eq!(project.sh("ls ../out"), "y.iop-export\n");
}

#[test]
fn sigterm_during_a_verify_writes_the_reports_and_leaves_nothing() {
    let project = checkout(&[task("x", "touch x", "")]);
    for command in ["run", "integrate"] {
        terminate(&project, &[command, "--verify", HANG]);
        assert_eq!(junit(&project), r#"testcase name="x", skipped"#);
        project.iop(&["task", "mount", "x"]).exits(0);
    }
    project.iop(&[&["integrate", "--verify", "true"], &REPORTS[..]].concat()).exits(0);
    assert_eq!(junit(&project), r#"testcase name="x""#);
    assert_nothing_is_left(&project);
}

#[test]
fn a_report_that_cannot_be_written_is_refused_before_any_work() {
    let project = checkout(&[task("x", "touch x", "")]);
    project.iop(&["run", "--junit", "dir"]).exits(2).says("Is a directory");
    project.iop(&["run", "--summary", "a/summary.md"]).exits(2).says("Not a directory");
    assert!(!project.has("x"));
}

#[test]
fn a_view_whose_maker_was_killed_before_its_record_is_swept() {
    let project = checkout(&[]);
    let (half, whole) = (project.task("half"), project.task("whole"));
    fs::remove_file(half.with_file_name(".iop-view")).unwrap();
    project.iop(&["gc"]).exits(0);
    assert!(!half.parent().unwrap().exists());
    assert_eq!(project.mounts(), [whole]);
    eventually("its server ends", || processes(&project).len() == 1);
}
