//! Memory does not follow a file's size, and private modes survive the whole way.

use std::sync::LazyLock;

use crate::project::Project;

/// Larger than any file that is merged or shown line by line.
const FILE_MIB: u64 = 33;

/// Runs a command of the binary. Returns the most memory, in MiB, that it or a process that it
/// waited for had resident.
#[track_caller]
fn peak_memory(project: &Project, arguments: &str, status: i32) -> u64 {
    let report = project.sh(&format!(
        "/usr/bin/time -q -o $ROOT/used -f '%x %M' iop-agent {arguments} > $ROOT/out 2>&1 || true
         cat $ROOT/used"
    ));
    let (code, kib) = report.trim().split_once(' ').unwrap();
    assert_eq!(code, status.to_string(), "{arguments}: {}", project.sh("tail -c 2000 $ROOT/out"));
    kib.parse::<u64>().unwrap() >> 10
}

/// Checks that a command takes well under one more copy of the file than a tiny job does.
#[track_caller]
fn within_limit(project: &Project, arguments: &str, status: i32) {
    static TINY_JOB: LazyLock<u64> = LazyLock::new(|| {
        peak_memory(&Project::new(&[("f", "")]), "run --verify true -t 'echo 1 > f'", 0)
    });
    let mib = peak_memory(project, arguments, status);
    assert!(mib < *TINY_JOB + FILE_MIB * 2 / 3, "{arguments} took {mib} MiB");
}

fn with_large_file() -> Project {
    let project = Project::new(&[("small", "1\n")]);
    project.sh(&format!("truncate -s {FILE_MIB}M large; git add large; git commit -qm large"));
    project
}

#[test]
fn a_large_file_goes_from_pin_to_landing_to_undo_in_little_memory() {
    let project = with_large_file();
    project.sh("cp large $ROOT/before");
    within_limit(&project, "task new a b", 0);
    project.exec("a", "echo a >> large; cp large copy").exits(0);
    project.exec("b", "echo b >> large").exits(0);
    for arguments in
        ["status", "task diff a", "task diff a --stat", "task submit a", "task submit b"]
    {
        within_limit(&project, arguments, 0);
    }
    within_limit(&project, "integrate --verify 'cmp large copy'", 1);
    assert_eq!(project.status("b")["blocker"]["kind"], "conflict");
    assert_eq!(project.sh("cmp large copy; tail -c 2 large"), "a\n");
    within_limit(&project, "task sync b", 0);
    within_limit(&project, "branch work", 0);
    within_limit(&project, "integrate undo a", 0);
    project.sh("cmp large $ROOT/before; test ! -e copy");
}

#[test]
fn a_large_file_is_exported_and_imported_in_little_memory() {
    let mut project = with_large_file();
    project.env.push(("IOP_STATE_DIR".into(), format!("{}/shard", project.root.display())));
    within_limit(&project, "run --export ../exports -t 'echo a >> large'", 0);
    project.env.clear();
    within_limit(&project, "integrate import ../exports", 0);
    within_limit(&project, "integrate", 0);
    assert_eq!(project.sh("tail -c 2 large"), "a\n");
}

#[test]
fn private_modes_survive_a_merge_a_rename_an_undo_and_a_redo() {
    let project = Project::new(&[("keys/k", "key\n"), ("token", "token\n"), ("f", "0\n")]);
    project.sh("chmod 700 keys");
    project.task("a");
    project
        .exec("a", "umask 022; mv keys vault; rm token; mkdir -m 750 made; touch made/new")
        .exits(0);
    // After the pin, so only the landing can know.
    project.sh("chmod 600 token");
    project.sh("iop-agent task submit a; iop-agent integrate");
    assert_eq!(project.sh("stat -c %a vault made"), "700\n750\n");
    project.iop(&["integrate", "undo", "a"]).exits(0);
    assert_eq!(project.sh("stat -c %a keys token"), "700\n600\n");
    project.iop(&["integrate", "retry", "a"]).exits(0);
    assert_eq!(project.sh("stat -c %a vault made"), "700\n750\n");
}

#[test]
fn a_rename_is_shown_as_a_rename() {
    let project = Project::new(&[("old", &crate::project::lines(20))]);
    project.task("a");
    project.exec("a", "mv old new; echo more >> new").exits(0);
    project.iop(&["task", "diff", "a"]).exits(0).says("rename from old\nrename to new\n");
    project.iop(&["task", "diff", "a", "--stat"]).exits(0).says("rename  old -> new  +1 -0");
    project.sh("iop-agent task diff a | git apply; test ! -e old; grep -q more new");
}
