//! Dead servers, full disks and power cuts.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rustix::process::{Pid, Signal};

use crate::project::{Project, eventually};
use crate::semantics::remount;

fn end_server(project: &Project, id: &str, signal: Signal) {
    let server = project.status(id)["server_pid"].as_i64().expect("a server");
    rustix::process::kill_process(Pid::from_raw(server as i32).unwrap(), signal).unwrap();
    // A zombie has no open files left, once its other threads are gone too.
    eventually("the server ends", || {
        let status = fs::read_to_string(format!("/proc/{server}/status"));
        status.map_or(true, |it| it.contains("State:\tZ") && it.contains("Threads:\t1\n"))
    });
}

pub fn kill_server(project: &Project, id: &str) {
    end_server(project, id, Signal::KILL);
}

/// The content of a numbered file. Every fifth is too large for the journal.
fn content(number: usize) -> Vec<u8> {
    format!("{number:9}\n").repeat(if number.is_multiple_of(5) { 40_000 } else { 300 }).into()
}

fn put(view: &Path, number: usize) -> io::Result<()> {
    fs::write(view.join("unfinished"), content(number))?;
    fs::rename(view.join("unfinished"), view.join(number.to_string()))
}

#[track_caller]
fn assert_whole(view: &Path, numbers: impl IntoIterator<Item = usize>) {
    for number in numbers {
        assert!(fs::read(view.join(number.to_string())).unwrap() == content(number), "{number}");
    }
}

#[test]
fn every_closed_file_survives_a_server_killed_amid_writes() {
    let project = Project::new(&[]);
    let (view, closed) = (project.task("t"), AtomicUsize::new(0));
    for round in 0..8 {
        let (server, enough) =
            (project.status("t")["server_pid"].clone(), closed.load(SeqCst) + 3 + round);
        let server = Pid::from_raw(server.as_i64().unwrap() as i32).unwrap();
        std::thread::scope(|threads| {
            threads.spawn(|| {
                while put(&view, closed.load(SeqCst)).is_ok() {
                    closed.fetch_add(1, SeqCst);
                }
            });
            eventually("some files are written", || closed.load(SeqCst) >= enough);
            rustix::process::kill_process(server, Signal::KILL).unwrap();
        });
        project.iop(&["task", "mount", "t"]).exits(0);
        assert_whole(&view, 0..closed.load(SeqCst));
    }
}

#[test]
fn a_worker_whose_server_dies_is_blocked_whatever_its_exit_status() {
    let project = Project::new(&[]);
    let worker = "echo kept >file; cd /; touch $ROOT/started
        until [ -e $ROOT/killed ]; do sleep 0.02; done; exit 0";
    std::thread::scope(|threads| {
        let run = threads.spawn(|| project.iop(&["run", "-t", worker]));
        eventually("the worker starts", || project.root.join("started").exists());
        kill_server(&project, "t1");
        project.sh("touch $ROOT/killed");
        run.join().unwrap().exits(1);
    });
    assert_eq!(project.status("t1")["blocker"]["kind"], "worker");
    assert!(!project.has("file"));
    project.exec("t1", "cat file").exits(0).says("kept");
}

#[test]
fn the_next_command_repairs_a_dead_mount_and_takes_it_for_no_deletion() {
    let project = Project::new(&[("kept", "kept\n")]);
    let view = project.task("t");
    fs::write(view.join("new"), "new\n").unwrap();
    kill_server(&project, "t");
    assert_eq!(fs::write(view.join("late"), "").unwrap_err().kind(), io::ErrorKind::NotConnected);
    assert_eq!(project.exec("t", "cat kept new").exits(0).stdout, "kept\nnew\n");
    assert_eq!(project.mounts(), [view]);
    kill_server(&project, "t");
    project.iop(&["task", "submit", "t"]).exits(0);
    project.iop(&["integrate"]).exits(0);
    assert_eq!(project.read("kept") + &project.read("new"), "kept\nnew\n");
}

#[test]
fn a_view_unmounted_from_outside_is_not_taken_for_an_empty_one() {
    let project = Project::new(&[("kept", "kept\n")]);
    let view = project.task("t");
    project.sh(&format!("echo new >{0}/new; fusermount3 -u {0}", view.display()));
    project.iop(&["task", "submit", "t"]).exits(0);
    project.iop(&["integrate"]).exits(0);
    assert_eq!(project.read("kept") + &project.read("new"), "kept\nnew\n");
}

#[test]
fn sigterm_unmounts_a_view_even_in_use_and_keeps_its_writes() {
    let project = Project::new(&[]);
    let view = project.task("t");
    for in_use in [false, true] {
        put(&view, in_use.into()).unwrap();
        let _user = in_use.then(|| File::open(&view).unwrap());
        end_server(&project, "t", Signal::TERM);
        assert!(project.mounts().is_empty() && !view.exists());
        project.iop(&["task", "mount", "t"]).exits(0);
    }
    assert_whole(&view, 0..2);
}

/// A project whose state is on an ext4 of its own, which commits nothing unless it is told to.
struct Disk {
    project: Project,
    view: PathBuf,
}

const MOUNT: &str = "mount -o loop,commit=600,noauto_da_alloc $ROOT/image $ROOT/state";

impl Disk {
    fn new() -> Self {
        let project = Project::new(&[("pinned", "pinned\n"), ("doomed", "")]);
        project.sh(
            "mkdir $ROOT/state; truncate -s 24M $ROOT/image; mkfs.ext4 -qm0 -b4096 $ROOT/image",
        );
        project.sh(MOUNT);
        Self { view: project.task("t"), project }
    }

    /// Comes back with only what had reached the device.
    fn cut_power(&self) {
        self.project.sh("cp $ROOT/image $ROOT/cut");
        self.project.iop(&["task", "unmount", "t"]).exits(0);
        self.project.sh(&format!("umount -l $ROOT/state; mv $ROOT/cut $ROOT/image; {MOUNT}"));
        self.project.iop(&["task", "mount", "t"]).exits(0);
    }

    /// Writes numbered files until the disk is full, and returns the ones that were accepted.
    fn fill(&self, numbers: impl Iterator<Item = usize>) -> Vec<usize> {
        let fits = |number: &usize| match put(&self.view, *number) {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => false,
            other => other.map(|()| true).unwrap(),
        };
        numbers.take_while(fits).collect()
    }

    fn gets_out_by_deleting(&self, written: &[usize]) {
        assert!(written.len() > 10);
        self.project.sh("cat /dev/zero >$ROOT/state/ballast || true");
        assert_whole(&self.view, written.iter().copied());
        let (kept, deleted) = written.split_at(3);
        deleted.iter().for_each(|it| fs::remove_file(self.view.join(it.to_string())).unwrap());
        eventually("there is room", || {
            deleted[..deleted.len() / 2].iter().all(|it| put(&self.view, *it).is_ok())
        });
        remount(&self.project);
        assert_whole(&self.view, kept.iter().chain(&deleted[..deleted.len() / 2]).copied());
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        for point in self.project.mounts() {
            let _ = self.project.command("umount").arg("-l").arg(point).output();
        }
    }
}

#[test]
#[ignore = "needs root"]
fn root_a_task_gets_out_of_a_full_disk_by_deleting_large_files() {
    let disk = Disk::new();
    disk.gets_out_by_deleting(&disk.fill((0..).step_by(5)));
}

#[test]
#[ignore = "needs root"]
fn root_a_task_gets_out_of_a_full_disk_by_deleting_small_files() {
    let disk = Disk::new();
    disk.gets_out_by_deleting(&disk.fill((1..).step_by(5)));
}

#[test]
#[ignore = "needs root"]
fn root_a_view_comes_back_while_the_disk_is_still_full() {
    let disk = Disk::new();
    let written = disk.fill(0..);
    disk.project.sh("cat /dev/zero >$ROOT/state/ballast || true");
    kill_server(&disk.project, "t");
    disk.project.iop(&["task", "mount", "t"]).exits(0);
    disk.gets_out_by_deleting(&written);
}

#[test]
#[ignore = "needs root"]
fn root_fsynced_files_survive_a_power_cut() {
    let disk = Disk::new();
    let view = &disk.view;
    disk.cut_power();
    assert_eq!(fs::read_to_string(view.join("pinned")).unwrap(), "pinned\n");
    for number in 4..7 {
        put(view, number).unwrap();
        File::open(view.join(number.to_string())).unwrap().sync_all().unwrap();
        put(view, 100 + 5 * number).unwrap();
        disk.cut_power();
        assert_whole(view, 4..=number);
    }
    let mut pinned = File::options().append(true).open(view.join("pinned")).unwrap();
    pinned.write_all(b"more\n").and_then(|()| pinned.sync_data()).unwrap();
    drop(pinned);
    fs::remove_file(view.join("doomed")).unwrap();
    File::open(view).unwrap().sync_all().unwrap();
    put(view, 7).unwrap();
    disk.cut_power();
    assert_eq!(fs::read_to_string(view.join("pinned")).unwrap(), "pinned\nmore\n");
    assert!(!view.join("doomed").exists());
    assert!(!view.join("7").exists(), "the cut lost nothing, so it proves nothing");
}

#[test]
#[ignore = "needs root"]
fn root_a_checkpoint_survives_a_power_cut() {
    let disk = Disk::new();
    let (view, iop) = (&disk.view, |line: &str| disk.project.sh(&format!("iop-agent {line}")));
    for round in 0..2 {
        (5 * round..5 * round + 5).for_each(|number| put(view, number).unwrap());
        iop(&format!("task checkpoint t c{round}"));
        put(view, 100).unwrap();
        disk.cut_power();
        assert_whole(view, 0..5 * round + 5);
        assert!(!view.join("100").exists(), "the cut lost nothing, so it proves nothing");
    }
    iop("task rewind t c0");
    disk.cut_power();
    assert_whole(view, 0..5);
    assert!(!view.join("5").exists());
    iop("gc");
    iop("task rewind t c1");
    assert_whole(view, 0..10);
}

#[test]
fn removing_a_view_that_was_exchanged_meanwhile_spares_its_layer() {
    let project = Project::new(&[]);
    let [mut old, mut new] = ["old", "new"].map(|id| crate::git::frozen(&project.task(id)).0);
    project.exec("new", "echo work >f").exits(0);
    let (state, _) = iop_overlay::State::holding(&new.root()).unwrap();
    let listed = iop_overlay::View::open(&state, "new").unwrap().unwrap();
    old.exchange(&mut new).unwrap();
    assert!(listed.remove().is_err());
    new.remove().unwrap();
    listed.remove().unwrap();
    project.exec("old", "grep work f").exits(0);
}

#[test]
fn a_view_whose_server_has_no_socket_can_be_synced() {
    let project = Project::new(&[]);
    project.task("a");
    project.exec("a", "echo work >f").exits(0);
    project.sh("rm $ROOT/state/*/layers/*/control; iop-agent task sync a");
    project.exec("a", "grep work f").exits(0);
}
