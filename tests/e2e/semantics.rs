//! What programs rely on in a filesystem, tried on pinned files in a real view.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, XattrFlags, inotify};

use crate::project::Project;

/// The view of a task `t`, on a workspace that a script has made.
fn pinned(script: &str) -> (Project, PathBuf) {
    let project = Project::new(&[("README", "hello\n")]);
    project.sh(script);
    let view = project.task("t");
    (project, view)
}

/// Afterwards the kernel has nothing cached, and the server has only what it stored.
pub fn remount(project: &Project) {
    project.iop(&["task", "unmount", "t"]).exits(0);
    project.iop(&["task", "mount", "t"]).exits(0);
}

/// Writes through a shared mapping, within the file's size, and returns the mapping.
pub fn write_mapped(file: &File, offset: u64, bytes: &[u8]) -> io::Result<memmap2::MmapRaw> {
    let map = memmap2::MmapOptions::new().offset(offset).len(bytes.len()).map_raw(file)?;
    // The kernel stores to the mapping as this process would, which spares the tests `unsafe`.
    let memory = File::options().write(true).open("/proc/self/mem")?;
    memory.write_all_at(bytes, map.as_ptr() as u64).map(|()| map)
}

fn text(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

fn open_rw(path: impl AsRef<Path>) -> File {
    File::options().read(true).write(true).open(path).unwrap()
}

#[test]
fn a_pinned_directory_renames_with_its_contents() {
    let (project, view) = pinned("mkdir -p old/sub; echo deep >old/sub/file");
    fs::rename(view.join("old"), view.join("new")).unwrap();
    remount(&project);
    assert_eq!(text(view.join("new/sub/file")), "deep\n");
    assert!(!view.join("old").exists());
}

#[test]
fn a_hard_link_to_a_pinned_file_is_the_same_inode_throughout() {
    let (project, view) = pinned("");
    let inode = view.join("README").metadata().unwrap().ino();
    project.sh_in(&view, "ln README link; echo more >>link; chmod 600 link");
    for _ in 0..2 {
        for path in ["README", "link"].map(|name| view.join(name)) {
            let it = path.metadata().unwrap();
            assert_eq!((it.ino(), it.nlink(), it.mode() & 0o777), (inode, 2, 0o600));
            assert_eq!(text(path), "hello\nmore\n");
        }
        remount(&project);
    }
}

#[test]
fn a_pinned_script_still_runs_when_linked_or_touched() {
    let (project, view) = pinned("printf '#!/bin/sh\\necho ran\\n' | tee a >b; chmod 755 a b");
    let said = project.sh_in(&view, "ln a c; touch b; ./a; ./b; ./c; stat -c %a a b c");
    assert_eq!(said, "ran\nran\nran\n755\n755\n755\n");
}

#[test]
fn a_directory_made_again_has_none_of_its_old_children() {
    let (project, view) =
        pinned("mkdir -p d/x; echo >d/old; echo >d/x/old; git add -A; git commit -qm d");
    project.sh_in(&view, "rm -r d; mkdir -p d/x; echo >d/x/new");
    remount(&project);
    assert_eq!(project.sh_in(&view, "find d -type f"), "d/x/new\n");
    project.iop(&["task", "submit", "t"]).exits(0);
    project.iop(&["integrate"]).exits(0);
    assert_eq!(project.sh("find d -type f"), "d/x/new\n");
}

#[test]
fn one_pass_empties_a_directory_that_another_reader_lists() {
    let (project, view) = pinned("mkdir d; cd d; seq 3000 | xargs touch");
    let dir = view.join("d");
    project.sh_in(&dir, "seq 3001 6000 | xargs touch");
    let mut removed = 0;
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 6000);
    let mut slow_reader = fs::read_dir(&dir).unwrap();
    for entry in fs::read_dir(&dir).unwrap() {
        fs::remove_file(entry.unwrap().path()).unwrap();
        removed += 1;
        slow_reader.next();
        if removed % 500 == 0 {
            assert_eq!(fs::read_dir(&dir).unwrap().count(), 6000 - removed);
        }
    }
    assert_eq!(removed, 6000);
    fs::remove_dir(dir).unwrap();
}

#[test]
fn a_file_renamed_over_another_is_read_at_once() {
    let (_project, view) = pinned("echo old >cfg");
    for round in (0..200).map(|round: u32| round.to_string()) {
        fs::write(view.join("cfg.lock"), &round).unwrap();
        fs::rename(view.join("cfg.lock"), view.join("cfg")).unwrap();
        assert_eq!(text(view.join("cfg")), round);
    }
}

#[test]
fn the_current_directory_can_be_renamed() {
    let (project, view) = pinned("mkdir -p a/b; echo here >a/b/file");
    let said =
        project.sh_in(&view, "cd a/b; mv ../b ../../c; cat file; echo >new; ls . ../a; pwd -P");
    assert_eq!(said, format!("here\n.:\nfile\nnew\n\n../a:\n{}/c\n", view.display()));
}

#[test]
fn read_only_files_are_copied_and_cloned_whole() {
    let (project, view) = pinned("seq 99999 >big; chmod 444 big; git add -A; git commit -qm big");
    project.sh_in(&view, "cp big copy; git clone -q --no-local $ROOT/repo clone");
    remount(&project);
    project.sh_in(&view, "cmp copy $ROOT/repo/big; cmp clone/big copy; git -C clone fsck --strict");
    assert_eq!(view.join("copy").metadata().unwrap().mode() & 0o777, 0o444);
}

#[test]
fn sqlite_works_in_wal_mode_with_two_connections() {
    let project = Project::new(&[]);
    let open = |dir: &Path| rusqlite::Connection::open(dir.join("db")).unwrap();
    let start = "pragma journal_mode = wal; create table t (x); insert into t values (1)";
    open(&project.workspace).execute_batch(start).unwrap();
    let view = project.task("t");
    let count = |db: &rusqlite::Connection| -> i64 {
        db.query_row("select count(*) from t", [], |row| row.get(0)).unwrap()
    };
    let (writer, reader) = (open(&view), open(&view));
    for rows in 2..20 {
        writer.execute_batch("insert into t values (randomblob(50000))").unwrap();
        assert_eq!(count(&reader), rows);
    }
    assert!(view.join("db-shm").exists());
    drop((writer, reader));
    remount(&project);
    let check = open(&view).query_row("pragma integrity_check", [], |row| row.get(0));
    assert_eq!((check, count(&open(&view))), (Ok("ok".to_owned()), 19));
}

#[test]
fn a_write_through_a_shared_mapping_is_seen_and_kept() {
    let (project, view) = pinned("");
    write_mapped(&open_rw(view.join("README")), 1, b"ipp").unwrap();
    assert_eq!(text(view.join("README")), "hippo\n");
    remount(&project);
    assert_eq!(
        (text(view.join("README")), project.read("README")),
        ("hippo\n".into(), "hello\n".into())
    );
}

#[test]
fn writes_to_mappings_that_are_still_open_are_submitted() {
    let (project, view) = pinned("for n in $(seq 300); do echo old >$n; done");
    let files: Vec<_> = (1..=300).map(|name| open_rw(view.join(name.to_string()))).collect();
    // Started first, because a child flushes each file that it inherits and closes.
    let mut submit = project.command("sh");
    submit.args(["-c", "echo; read go; iop-agent task submit t"]);
    let mut submit = submit.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    submit.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let maps: Vec<_> = files.iter().map(|file| write_mapped(file, 0, b"new").unwrap()).collect();
    assert!(submit.wait_with_output().unwrap().status.success());
    drop((maps, files));
    project.iop(&["integrate"]).exits(0);
    assert_eq!(project.sh("cat $(seq 300)"), "new\n".repeat(300));
}

#[test]
fn sockets_and_fifos_carry_data() {
    let (project, view) = pinned("");
    assert_eq!(project.sh_in(&view, "mkfifo fifo; echo through >fifo & cat fifo"), "through\n");
    // The view's own path may be too long for a socket's address.
    let dir = File::open(&view).unwrap();
    let address = format!("/proc/self/fd/{}/socket", dir.as_raw_fd());
    let listener = UnixListener::bind(&address).unwrap();
    UnixStream::connect(&address).unwrap().write_all(b"over").unwrap();
    assert_eq!(io::read_to_string(listener.accept().unwrap().0).unwrap(), "over");
}

#[test]
fn a_file_made_without_a_name_can_be_given_one() {
    let (project, view) = pinned("");
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::open(&view, flags, Mode::from(0o600)).unwrap());
    file.write_all(b"early").unwrap();
    assert_eq!(file.metadata().unwrap().nlink(), 0);
    let own = format!("/proc/self/fd/{}", file.as_raw_fd());
    rustix::fs::linkat(CWD, own, CWD, view.join("named"), AtFlags::SYMLINK_FOLLOW).unwrap();
    assert_eq!(file.metadata().unwrap().nlink(), 1);
    drop(file);
    remount(&project);
    assert_eq!(text(view.join("named")), "early");
}

#[test]
fn names_may_have_255_bytes_and_no_more() {
    let (project, view) = pinned(&format!("echo long >{}", "p".repeat(255)));
    fs::rename(view.join("p".repeat(255)), view.join("n".repeat(255))).unwrap();
    remount(&project);
    assert_eq!(text(view.join("n".repeat(255))), "long\n");
    let error = fs::write(view.join("n".repeat(256)), "").unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::InvalidFilename);
}

#[test]
fn a_binary_runs_as_soon_as_it_is_copied() {
    let (project, view) = pinned("cp /bin/echo echo");
    let said = project.sh_in(&view, "for n in $(seq 300); do cp echo copy; ./copy $n; done");
    assert_eq!(said, project.sh("seq 300"));
}

#[test]
fn a_pinned_file_keeps_its_xattrs_when_written_and_copied() {
    let project = Project::new(&[("file", "old\n")]);
    rustix::fs::setxattr(project.workspace.join("file"), "user.k", b"v", XattrFlags::empty())
        .unwrap();
    let view = project.task("t");
    project.sh_in(&view, "echo new >>file; cp -a file copy");
    remount(&project);
    for path in ["file", "copy"].map(|name| view.join(name)) {
        let mut value = [0; 1];
        rustix::fs::getxattr(&path, "user.k", &mut value).unwrap();
        assert_eq!((&value, text(path).as_str()), (b"v", "old\nnew\n"));
    }
}

#[test]
fn inotify_tells_of_another_process_s_edit() {
    let (project, view) = pinned("");
    let watcher =
        inotify::init(inotify::CreateFlags::NONBLOCK | inotify::CreateFlags::CLOEXEC).unwrap();
    inotify::add_watch(&watcher, view.join("README"), inotify::WatchFlags::MODIFY).unwrap();
    let mut events = File::from(watcher);
    assert!(events.read(&mut [0; 256]).is_err());
    project.exec("t", "echo more >>README").exits(0);
    assert!(events.read(&mut [0; 256]).unwrap() > 0);
}

#[test]
fn a_server_with_256_descriptors_serves_50_000_files() {
    let project = Project::new(&[(".gitignore", "many\n")]);
    // Holes, because some disks take a minute to free as many blocks.
    project.sh("mkdir many; cd many; seq 50000 | xargs truncate -s 1");
    let view = project.sh("ulimit -n 256; iop-agent task new t");
    // Each large file is a file of its own in the layer.
    let script = "ulimit -n 256; find many -type f | xargs cat | wc -c
        head -c 81000000 /dev/zero | split -b 270000; cat x?? | wc -c";
    assert_eq!(project.sh_in(view.trim_end().as_ref(), script), "50000\n81000000\n");
}

#[test]
fn an_append_in_the_workspace_after_the_pin_does_not_show() {
    let (project, view) = pinned("seq 500000 >large; cp large $ROOT/before");
    project.sh("echo later >>README; echo later >>large");
    assert_eq!(text(view.join("README")), "hello\n");
    project.sh_in(&view, "cmp large $ROOT/before");
}

#[test]
fn changing_one_byte_of_a_large_pinned_file_stores_one_write() {
    let (project, view) = pinned("seq 3000000 >large");
    let stored = || -> u64 {
        let sizes = project.sh("find $ROOT/state/*/layers -type f -printf '%s\\n'");
        sizes.lines().map(|size| size.parse::<u64>().unwrap()).sum()
    };
    let before = stored();
    open_rw(view.join("large")).write_all_at(b"x", 9_999_999).unwrap();
    assert!((1..200).contains(&(stored() - before)), "{before} to {}", stored());
    remount(&project);
    let differing = project.sh_in(&view, "cmp -l large $ROOT/repo/large | awk '{ print $1 }'");
    assert_eq!(differing, "10000000\n");
}

#[test]
fn a_listing_gives_the_inode_numbers_that_stat_gives() {
    let (project, view) = pinned("mkdir d; ln README link");
    project.sh_in(&view, "touch new");
    for entry in fs::read_dir(view).unwrap().map(Result::unwrap) {
        assert_eq!(entry.ino(), entry.metadata().unwrap().ino());
    }
}

#[test]
fn extreme_offsets_and_times_leave_the_server_running() {
    let (project, view) = pinned("");
    let (file, server) = (open_rw(view.join("README")), project.status("t")["server_pid"].clone());
    let too_large = Err(io::ErrorKind::FileTooLarge);
    assert_eq!(file.write_all_at(b"x", i64::MAX as u64 - 1).map_err(|it| it.kind()), too_large);
    assert_eq!(file.set_len(i64::MAX as u64).map_err(|it| it.kind()), too_large);
    file.write_all_at(b"x", 1 << 43).unwrap();
    assert_eq!(file.metadata().unwrap().len(), (1 << 43) + 1);
    file.set_len(2).unwrap();
    for (seconds, kept) in [(i64::MAX, 9_223_372_036), (i64::MIN, -9_223_372_037)] {
        let time = rustix::fs::Timespec { tv_sec: seconds, tv_nsec: 0 };
        let times = rustix::fs::Timestamps { last_access: time, last_modification: time };
        rustix::fs::futimens(&file, &times).unwrap();
        assert_eq!(file.metadata().unwrap().mtime(), kept);
    }
    assert_eq!(text(view.join("README")), "he");
    assert_eq!(project.status("t")["server_pid"], server);
}

#[test]
fn one_pass_with_a_small_buffer_empties_a_small_directory_that_another_reader_lists() {
    let (_project, view) = pinned("mkdir d; cd d; seq 40 | xargs touch");
    let (dir, mut buffer) = (view.join("d"), [std::mem::MaybeUninit::uninit(); 256]);
    let mut reader = rustix::fs::RawDir::new(File::open(&dir).unwrap(), &mut buffer);
    while let Some(entry) = reader.next() {
        let name = entry.unwrap().file_name().to_str().unwrap().to_owned();
        if !name.starts_with('.') {
            fs::remove_file(dir.join(name)).unwrap();
            fs::read_dir(&dir).unwrap().for_each(drop);
        }
    }
    fs::remove_dir(dir).unwrap();
}

#[test]
fn an_idle_server_sleeps() {
    let (project, view) = pinned("");
    let server = project.status("t")["server_pid"].clone();
    fs::write(view.join("new"), "new").unwrap();
    let states = format!("cut -d' ' -f3 /proc/{server}/task/*/stat | sort -u");
    crate::project::eventually("every thread sleeps", || project.sh(&states) == "S\n");
}

/// The server works ahead of large writes at a file's end.
#[test]
fn a_large_file_is_right_after_streaming_rewriting_and_resizing() {
    const MIB: usize = 1 << 20;
    let project = Project::new(&[]);
    let path = project.task("t").join("stream");
    let (file, mut model) = (File::create(&path).unwrap(), Vec::new());
    let mut random = fastrand::Rng::with_seed(3);
    for step in 1..=60 {
        let (at, length) = match random.u8(..4) {
            _ if step <= 18 => (model.len(), MIB),
            0 => (model.len(), random.usize(MIB / 4..2 * MIB)),
            1 => (model.len() - MIB, MIB),
            2 => (random.usize(16 * MIB..model.len() + MIB), MIB / 2),
            _ => {
                model.resize(random.usize(17 * MIB..22 * MIB), 0);
                file.set_len(model.len() as u64).unwrap();
                continue;
            }
        };
        model.resize(model.len().max(at + length), 0);
        model[at..at + length].fill(step);
        file.write_all_at(&model[at..at + length], at as u64).unwrap();
    }
    drop(file);
    remount(&project);
    assert!(fs::read(&path).unwrap() == model);
}

#[test]
fn an_mtime_holds_against_earlier_stores_to_a_mapping_but_not_against_later_ones() {
    let (project, view) = pinned("");
    let (file, set) = (open_rw(view.join("README")), UNIX_EPOCH + Duration::from_secs(1 << 29));
    let mtime = || fs::metadata(view.join("README")).unwrap().modified().unwrap();
    let map = write_mapped(&file, 0, b"j").unwrap();
    file.set_modified(set).unwrap();
    drop((map, file));
    remount(&project);
    assert_eq!((text(view.join("README")), mtime()), ("jello\n".into(), set));
    write_mapped(&open_rw(view.join("README")), 0, b"c").unwrap();
    remount(&project);
    assert!(mtime() > set);
}

#[test]
fn nothing_is_written_unseen_where_a_view_is_not_mounted() {
    let (project, view) = pinned("");
    project.iop(&["task", "unmount", "t"]).exits(0);
    assert!(fs::create_dir_all(view.join("src")).is_err() && fs::write(&view, "").is_err());
    project.iop(&["task", "mount", "t"]).exits(0);

    // As after a reboot. Only root can write there.
    project.sh(&format!("fusermount3 -u {}", view.display()));
    if fs::write(view.join("saved"), "work").is_ok() {
        project.iop(&["task", "submit", "t"]).says("while the view was not mounted").says("saved");
        project.iop(&["task", "discard", "t", "--yes"]);
        fs::rename(view.join("saved"), project.root.join("saved")).unwrap();
    }
    assert_eq!(project.exec("t", "ls").exits(0).stdout, "README\n");
}

#[test]
fn stray_files_in_the_state_stop_nothing() {
    let (project, view) = pinned("");
    fs::write(view.join("new"), "new\n").unwrap();
    project.sh(
        "cd $ROOT/state/*/; mkdir checkpoints; for dir in */ layers/*/ ..; do touch $dir/.DS_Store $dir/0; done",
    );
    for command in ["status", "task new u", "task submit t", "integrate", "gc --older-than 0s"] {
        project.iop(&Vec::from_iter(command.split(' '))).exits(0);
    }
    assert_eq!(project.read("new"), "new\n");
}

#[test]
fn a_servers_log_outlives_its_view() {
    let (project, _) = pinned("");
    project.iop(&["task", "discard", "t"]).exits(0);
    let log = project.sh("cat $ROOT/state/*/logs/*");
    assert!(log.contains("starting") && log.contains("unmounted"), "{log}");
}

/// Cargo, for one, takes the first of several equally new files for a directory's newest.
#[test]
fn a_directory_is_listed_in_the_workspaces_order() {
    let (project, view) = pinned("mkdir many; cd many; seq 300 | xargs touch");
    assert_eq!(project.sh_in(&view, "ls -U many"), project.sh("ls -U many"));
}
