//! `doctor`, and what `run` falls back to on the same machines.

use std::fs;

use serde_json::Value;

use crate::project::{BINARY, Project, Ran};

const NO_DEVICE: &str = r#"mkdir -p "$ROOT/dev"; mount -t tmpfs none "$ROOT/dev"
    for it in null urandom; do touch "$ROOT/dev/$it"; mount --bind /dev/$it "$ROOT/dev/$it"; done
    mount --rbind "$ROOT/dev" /dev"#;
const NO_HELPER: &str = r#"mount --bind /dev/null "$(command -v fusermount3)""#;
/// Setuid gives `fusermount3` no power in this user namespace.
const MOUNT_DENIED: &str = ":";
const ID_MAP_DENIED: &str = "mount --bind /proc /proc; mount -o remount,bind,ro /proc";

/// Runs iop-agent as an ordinary user, in private namespaces that `harm` has changed.
fn on_machine(project: &Project, harm: &str, arguments: &[&str]) -> Ran {
    let script = format!("{harm}\nexec setpriv --inh-caps=-all --ambient-caps=-all \"$@\"");
    let mut command = project.command("unshare");
    command.args(["--map-user=1000", "--map-group=1000", "--keep-caps", "--mount"]);
    Ran::of(command.args(["sh", "-ec", &script, "sh", BINARY]).args(arguments))
}

/// Both commands name the fallback and its cause, and the run lands. Returns doctor's fix.
#[track_caller]
fn falls_back(harm: &str, respect: &str, notice: &str, cause: &str) -> (Value, String) {
    let project = Project::new(&[("a", "old\n")]);
    let report = on_machine(&project, harm, &["doctor", "--json"]).exits(0).json();
    let (finding, problem) = (&report[respect], &report[respect]["problems"][0]);
    assert!(problem["cause"].as_str().unwrap().contains(cause), "{report}");
    let cost = finding["cost"].as_str().unwrap();
    on_machine(&project, harm, &["doctor"]).exits(0).says(cause).says(cost);

    let run = ["run", "-t", "echo new > a", "--verify", "grep new a"];
    on_machine(&project, harm, &run).exits(0).says(notice).says(cause);
    assert_eq!(project.read("a"), "new\n");
    (finding["value"].clone(), problem["fix"].as_str().unwrap().into())
}

#[track_caller]
fn falls_back_to_clones(harm: &str, cause: &str) -> String {
    let (value, fix) = falls_back(harm, "isolation", "falling back to clones", cause);
    assert_eq!(value, "clone");
    fix
}

#[test]
fn without_the_device_tasks_get_clones() {
    let fix = falls_back_to_clones(NO_DEVICE, "/dev/fuse");
    assert!(fix.contains("modprobe fuse") && fix.contains("--device /dev/fuse"), "{fix}");
}

#[test]
fn without_fusermount_tasks_get_clones() {
    assert!(falls_back_to_clones(NO_HELPER, "fusermount3").contains("apt install fuse3"));
}

#[test]
fn with_the_mount_denied_tasks_get_clones() {
    assert!(falls_back_to_clones(MOUNT_DENIED, "not permitted").contains("--cap-add SYS_ADMIN"));
}

#[test]
fn with_the_id_map_denied_tasks_get_another_guard() {
    let (guard, _) = falls_back(ID_MAP_DENIED, "guard", "falling back to guard", "/proc/self/");
    assert!(guard == "landlock" || guard == "off", "{guard}");
}

#[test]
fn doctor_works_outside_a_repository_and_leaves_nothing() {
    let project = Project::bare();
    let report = project.iop(&["doctor", "--json"]).exits(0).json();
    assert_eq!(report["workspace"], Value::Null);
    assert_eq!(report["isolation"]["value"], "overlay");
    assert_eq!(report["guard"]["value"], "namespace");
    assert!(project.sh("git version").contains(report["git"]["value"].as_str().unwrap()));
    assert!(report["free_bytes"].as_u64().unwrap() > 0);
    assert!(project.mounts().is_empty());
    assert_eq!(fs::read_dir(project.root.join("state")).unwrap().count(), 0);
}

#[test]
fn doctor_fails_where_tasks_cannot_run() {
    let mut project = Project::new(&[("iop.toml", "isolation = \"overlay\"\n")]);
    let report = on_machine(&project, NO_DEVICE, &["doctor", "--json"]).exits(3).json();
    assert_eq!((&report["ok"], &report["isolation"]["value"]), (&false.into(), &Value::Null));

    project.env = vec![("PATH".into(), "/nowhere".into())];
    project.iop(&["doctor"]).exits(3).says("install git");
    project.env = vec![("IOP_STATE_DIR".into(), "/dev/null/state".into())];
    project.iop(&["doctor"]).exits(3).says("set IOP_STATE_DIR");
    project.env = vec![("IOP_STATE_DIR".into(), "inside".into())];
    project.iop(&["doctor"]).exits(3).says("IOP_STATE_DIR");
    assert!(!project.has("inside"));
}

#[test]
fn the_apparmor_profile_names_this_binary() {
    let binary = fs::canonicalize(BINARY).unwrap();
    let line = format!("\nprofile iop-agent {binary:?} flags=(unconfined) {{\n  userns,");
    Project::bare().iop(&["doctor", "--apparmor-profile"]).exits(0).says(&line);
}

/// Each way in which a filesystem or a kernel falls short, as strace feigns it, and its name.
const SHORTCOMINGS: [(&str, &str); 3] = [
    ("renameat2:error=EINVAL", "RENAME_EXCHANGE fails"),
    ("renameat2:retval=0", "does not exchange"),
    ("openat2:error=ENOSYS", "openat2 fails"),
];

fn with_fault(project: &Project, fault: &str, arguments: &[&str]) -> Ran {
    let mut command = project.command("strace");
    command.args(["-o", "/dev/null", "-e", &format!("inject={fault}"), BINARY]);
    Ran::of(command.args(arguments))
}

#[test]
fn doctor_tries_what_a_landing_relies_on() {
    let project = Project::new(&[("a", "old\n")]);
    let before = project.sh("ls -A . .git");
    for (fault, cause) in SHORTCOMINGS {
        with_fault(&project, fault, &["doctor"]).exits(3).says(cause).says("ext4");
    }
    assert_eq!(
        project.iop(&["doctor", "--json"]).exits(0).json()["filesystems"]["value"],
        "usable"
    );
    assert_eq!(project.sh("ls -A . .git"), before);
}

#[test]
fn the_deb_installs_the_profile_where_apparmor_can_read_it() {
    let project = Project::bare();
    project.write("postinst", include_str!("../../packaging/apparmor/postinst"));
    project.write("postrm", include_str!("../../packaging/apparmor/postrm"));
    let shipped = include_str!("../../packaging/apparmor/iop-agent");
    project.write("usr/share/iop-agent/apparmor/iop-agent", shipped);
    let (installed, dpkg) = ("etc/apparmor.d/usr.bin.iop-agent", "DPKG_ROOT=$PWD sh");
    for abi in ["3.0", "4.0"] {
        project.write(&format!("etc/apparmor.d/abi/{abi}"), "");
        project.sh(&format!("{dpkg} postinst configure; {dpkg} postrm upgrade"));
        assert_eq!(project.has(installed), abi == "4.0");
    }
    assert!(project.read(installed).contains("-deb /usr/bin/iop-agent flags=(unconfined) {\n"));
    project.sh(&format!("{dpkg} postrm remove"));
    assert!(!project.has(installed));
}

#[test]
fn a_run_is_refused_before_any_task_starts_where_nothing_could_land() {
    let project = Project::new(&[]);
    for (fault, cause) in SHORTCOMINGS {
        with_fault(&project, fault, &["run", "-t", "touch $ROOT/ran"]).exits(3).says(cause);
    }
    assert!(!project.has("../ran"));
}
