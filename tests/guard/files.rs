//! What a task can see and write.

use std::fs;
use std::process::{Command, Stdio};

use iop_guard::{self as guard, Guard, SETUP_FAILED};

use crate::host::*;

#[test]
fn a_write_to_the_workspace_path_goes_to_the_view() {
    as_each_user(|| {
        let host = Host::new();
        let _server = host.mount("a");
        let script = r#"echo task > "$IOP_W/file"; cat file"#;
        assert_eq!(stdout(&mut host.sh(&host.sandbox(Guard::Namespace, "a"), script)), "task\n");
        assert_eq!(read(host.workspace.join("file")), "workspace\n");
        assert_eq!(read(host.view("a").join("file")), "task\n");
    });
}

#[test]
fn landlock_denies_the_workspace_and_grants_its_neighbours() {
    as_each_user(|| {
        let host = Host::new();
        let _server = host.mount("a");
        write(host.root.join("code/other/file"), "");
        std::os::unix::fs::symlink(&host.workspace, host.root.join("code/link")).unwrap();
        let script = r#"
            no 'cat "$IOP_W/file"'; no 'echo x > "$IOP_W/file"'; no 'touch "$IOP_W/new"'
            no 'rm "$IOP_W/file"'; no 'mv "$IOP_W" "$IOP_W.old"'; no 'cat "$IOP_R/code/link/file"'
            mkdir d; echo task > d/new; ln d/new linked; cat linked; ls / "$IOP_R" > /dev/null
            echo x > "$IOP_R/code/other/file"; mkdir "$HOME/.cache""#;
        assert_eq!(stdout(&mut host.sh(&host.sandbox(Guard::Landlock, "a"), script)), "task\n");
        assert_eq!(read(host.workspace.join("file")), "workspace\n");
    });
}

#[test]
fn the_state_is_read_only_and_other_tasks_are_out_of_sight() {
    as_each_user(|| {
        for guard in GUARDS {
            let host = Host::new();
            let _server = host.mount("b");
            write(host.root.join("main/.git/HEAD"), "head\n");
            let mut sandbox = host.sandbox(guard, "a");
            sandbox.read_only.push(host.root.join("main/.git"));
            let script = r#"cd "$IOP_S"; cat ledger views/a/app/file "$IOP_R/main/.git/HEAD"
                no 'echo x >> ledger'; no mkdir new; no mkdir views/c; no touch views/b/app/new
                no cat views/b/app/file; no cat layers/b/file; no 'rm "$IOP_R/main/.git/HEAD"'
                touch views/a/new tmp/a/new"#;
            assert_eq!(stdout(&mut host.sh(&sandbox, script)), "ledger\na\nhead\n");
            assert!(sandbox.scratch.join("new").exists());
        }
    });
}

#[test]
fn a_log_is_never_truncated_and_keeps_its_order() {
    as_each_user(|| {
        for guard in ALL {
            let host = Host::new();
            let path = host.state.join("log");
            write(&path, "0\n");
            let log = fs::File::options().append(true).open(&path).unwrap();
            let script = "echo 1; echo 2 > /dev/stderr; echo 3 >&2; seq 4 99999 > /dev/stdout";
            let mut command = host.sh(&host.sandbox(guard, "a"), script);
            stdout(command.stdout(log.try_clone().unwrap()).stderr(log));
            assert!(read(path).lines().eq((0..100_000).map(|it| it.to_string())));
        }
    });
}

#[test]
fn a_directory_among_the_hidden_can_be_left_to_read() {
    as_each_user(|| {
        for guard in GUARDS {
            let host = Host::new();
            let mut sandbox = host.sandbox(guard, "a");
            write(host.view("a").join("../record"), "record\n");
            sandbox.read_only.push(std::mem::replace(&mut sandbox.own[0], host.view("a")));
            let script = "cat ../record; no touch ../new; no rm ../record; touch new";
            assert_eq!(stdout(&mut host.sh(&sandbox, script)), "record\n");
        }
    });
}

#[test]
fn ssh_reads_the_files_that_roots_settings_include() {
    if is_root() {
        let prepare = r#"mount -t tmpfs -o mode=755 test /etc/ssh; cd /etc/ssh; umask 022; mkdir 'a b'
            echo 'Include "a b/*.conf"' > ssh_config; echo 'include=/etc/ssh/deep' > 'a b/site.conf'
            echo 'Port 2222' > deep"#;
        return again_as(1, "private", prepare);
    }
    let host = Host::new();
    let script = "ssh -G example.invalid | grep ^port";
    let outside = stdout(Command::new("sh").args(["-c", script]));
    assert_eq!(stdout(&mut host.sh(&host.at_home("a"), script)), outside);
}

#[test]
fn shares_are_live_and_read_only() {
    as_each_user(|| {
        for guard in GUARDS {
            let host = Host::new();
            let mut sandbox = host.sandbox(guard, "a");
            for (name, file) in [("data", "data/set"), ("model", "model")] {
                let (real, placeholder) = (host.workspace.join(name), host.view("a").join(name));
                write(host.workspace.join(file), "real\n");
                match guard {
                    Guard::Namespace => write(host.view("a").join(file), "placeholder\n"),
                    _ => std::os::unix::fs::symlink(&real, &placeholder).unwrap(),
                }
                sandbox.shares.push((real, placeholder));
            }
            let script = r#"for top in . "$IOP_W"; do cd "$top"; cat data/set model
                no 'echo x > model'; no touch data/new; no rm data/set; done"#;
            assert_eq!(stdout(&mut host.sh(&sandbox, script)), "real\n".repeat(4));
        }
    });
}

#[test]
fn a_candidate_shows_at_the_view_path_of_its_task() {
    as_each_user(|| {
        for task in ["b", "unmounted"] {
            let host = Host::new();
            let mut sandbox = host.sandbox(Guard::Namespace, "a");
            sandbox.shows.push((host.view("a"), host.view(task)));
            sandbox.cwd = host.view(task);
            let script = r#"cat file "$IOP_W/file"; test "$CARGO_TARGET_DIR" = "$(pwd -P)/target""#;
            let target = host.workspace.join("target");
            let run = |sandbox: &_, script| {
                stdout(host.sh(sandbox, script).env("CARGO_TARGET_DIR", &target))
            };
            assert_eq!(run(&sandbox, script), "a\na\n");
            sandbox.guard = Guard::Landlock;
            assert_eq!(run(&sandbox, &script.replace(r#""$IOP_W/file""#, "")), "a\n");
            assert!(!host.view("unmounted").exists());
        }
    });
}

#[test]
fn a_sibling_of_the_workspace_resolves_from_the_view() {
    as_each_user(|| {
        let host = Host::new();
        write(host.root.join("code/lib/file"), "sibling\n");
        write(host.root.join("code/.git/HEAD"), "");
        for guard in ALL {
            iop_overlay::view::link_siblings(
                &host.view("a"),
                &host.workspace,
                &host.state.join("siblings"),
            )
            .unwrap();
            let script = "cat ../lib/file ../app/file; no test -e ../.git";
            assert_eq!(stdout(&mut host.sh(&host.sandbox(guard, "a"), script)), "sibling\na\n");
        }
    });
}

#[test]
fn the_user_keeps_their_ids_and_only_root_has_powers() {
    as_each_user(|| {
        let script = "id -u; id -g; grep -E 'Cap(Eff|Prm|Amb)' /proc/self/status";
        let outside = stdout(Command::new("sh").args(["-c", script]));
        for guard in GUARDS {
            let host = Host::new();
            let sandbox = host.sandbox(guard, "a");
            assert_eq!(stdout(&mut host.sh(&sandbox, script)), outside);
            let output = host.sh(&sandbox, "chmod 0 file; chown 7:7 file; cat file").output();
            assert_eq!(output.unwrap().status.success(), is_root());
        }
    });
}

#[test]
fn bubblewrap_works_inside_the_namespace() {
    as_each_user(|| {
        let host = Host::new();
        let _servers = [host.mount("a"), host.mount("b")];
        let script = r#"bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc \
            --bind "$IOP_W" "$IOP_W" --bind "$TMPDIR" "$TMPDIR" \
            sh -ec 'mktemp > /dev/null; echo nested > "$IOP_W/file"'; cat file"#;
        assert_eq!(stdout(&mut host.sh(&host.sandbox(Guard::Namespace, "a"), script)), "nested\n");
        assert_eq!(read(host.workspace.join("file")), "workspace\n");
    });
}

#[test]
fn a_running_task_keeps_no_other_view_alive() {
    let host = Host::new();
    let _own = host.mount("a");
    let earlier = host.mount("b");
    let mut sandbox = host.sandbox(Guard::Namespace, "a");
    sandbox.interactive = true;
    let (mut task, _) = started(host.sh(&sandbox, "echo; read _; cat file").stdin(Stdio::piped()));
    let later = host.mount("c");
    let mounts = read_lossy("/proc/self/mountinfo");
    let shared = mounts.lines().any(|it| it.contains("/views/b/app") && it.contains(" shared:"));
    for mut server in [earlier, later] {
        assert!(server.unmount());
        if is_root() || shared {
            eventually(|| server.has_exited());
        }
        fs::remove_dir(&server.point).unwrap();
        eventually(|| server.has_exited());
        assert!(!server.point.exists());
    }
    std::io::Write::write_all(task.stdin.as_mut().unwrap(), b"\n").unwrap();
    assert_eq!(task.wait_with_output().unwrap().stdout, b"workspace\n");
    if is_root() {
        again_as_nobody("private");
        again_as_nobody("shared");
    }
}

fn read_lossy(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into()
}

#[test]
fn a_guard_that_cannot_be_set_up_runs_nothing() {
    as_each_user(|| {
        for guard in [Guard::Namespace, Guard::Landlock, Guard::Auto] {
            let host = Host::new();
            let mut sandbox = host.sandbox(guard, "a");
            sandbox.own.push(host.state.join("views/missing"));
            let output = host.sh(&sandbox, "echo ran").output().unwrap();
            assert_eq!((output.status.code(), &*output.stdout), (Some(SETUP_FAILED), &b""[..]));
            let cause = if guard == Guard::Auto { "no guard" } else { "views/missing" };
            assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
        }
    });
}

#[test]
fn a_state_inside_the_workspace_is_refused() {
    let host = Host::new();
    let mut sandbox = host.sandbox(Guard::Namespace, "a");
    sandbox.state = host.workspace.join("state");
    let error = sandbox.command(&["true".into()]).unwrap_err();
    assert!(error.hint.unwrap().contains("IOP_STATE_DIR"));
}

#[test]
fn a_trial_chooses_the_guard_and_names_why_a_better_one_failed() {
    as_each_user(|| {
        for (wanted, expected) in ALL.map(|it| (it, it)).into_iter().chain([(Guard::Auto, ALL[0])])
        {
            let choice = guard::choose_with(&program(), wanted).unwrap();
            assert_eq!((choice.guard, choice.refused.len()), (expected, 0));
        }
        // The limit is that of a new user namespace, and holds for nothing else.
        let host = Host::new();
        let denied = host.root.join("denied");
        let limited = r#"echo 0 > /proc/sys/user/max_mnt_namespaces; exec "$0" "$@""#;
        let program = program().display().to_string();
        write_program(&denied, &format!("exec unshare -r sh -c '{limited}' '{program}' \"$@\""));

        let choice = guard::choose_with(&denied, Guard::Auto).unwrap();
        let [(Guard::Namespace, cause)] = &choice.refused[..] else { panic!("{choice:?}") };
        assert_eq!(choice.guard, Guard::Landlock);
        assert!(cause.message.contains("cannot make a namespace") && cause.hint.is_some());
        let error = guard::choose_with(&denied, Guard::Namespace).unwrap_err();
        assert_eq!(error.message, cause.message);
    });
}
