//! State that a release wrote opens in every later one.
//!
//! A fixture is `/mnt` as `write_a_fixture` leaves it. State names its workspace by path, so it is
//! unpacked there again, in a private namespace. Never replace a fixture: add one for a new format.

use crate::project::{Project, Ran};

const FIXTURES: [&[u8]; 1] = [include_bytes!("../fixtures/state-0.1.0.tar.gz")];

fn in_mnt(project: &Project, script: &str) -> Ran {
    let end = "for view in /mnt/state/*/views/*/repo; do umount -l $view 2>/dev/null || true; done";
    // Other tests have the same paths, so each needs its own short names for them.
    let links = "mkdir -pm 700 /tmp/iop-0; mount -t tmpfs -o mode=700 tmpfs /tmp/iop-0";
    let script =
        format!("{links}; mount -t tmpfs tmpfs /mnt; cd /mnt; trap '{end}' EXIT; {script}");
    let mut unshare = project.command("unshare");
    Ran::of(unshare.env("IOP_STATE_DIR", "/mnt/state").args(["-Urm", "sh", "-ec", &script]))
}

fn with_fixture(fixture: &[u8], script: &str) -> Ran {
    let project = Project::bare();
    std::fs::write(project.root.join("fixture.tar.gz"), fixture).unwrap();
    in_mnt(&project, &format!("tar -xzpf $ROOT/fixture.tar.gz; cd repo; {script}"))
}

#[test]
#[ignore = "writes tests/fixtures/new.tar.gz"]
fn write_a_fixture() {
    let script = r#"git init -q --template= repo; cd repo; seq 30 > a; echo old > gone; echo '*.log' > .gitignore
        git add .; git commit -qm start; echo warm > cache.log; echo dirty > dirty
        cat > ../plan.toml <<END
verify = 'test -e cache.log'
task = [
  {id = 'landed', run = 'sed -i 1clanded a'},
  {id = 'conflict', run = 'sed -i 1cconflict a'},
  {id = 'reviewed', run = 'sed -i 10creviewed a', review = 'manual'},
  {id = 'waiting', run = 'cp a copy', after = 'reviewed'},
]
END
        iop-agent run ../plan.toml || true
        iop-agent task new open; iop-agent task new --isolation clone cloned
        iop-agent task exec open -- sh -ec 'mkdir d; mv gone d/moved; ln -s a link; yes | head -c 300000 > d/large
            sed -i 20copen a; setfattr -n user.x -v y a'
        iop-agent task exec cloned -- sh -c 'echo cloned > cloned'
        for id in conflict reviewed open; do iop-agent task unmount $id; done
        tar -czSf "$OUT" --format=posix -C /mnt ."#;
    let mut project = Project::bare();
    project.env.push((
        "OUT".into(),
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/new.tar.gz").into(),
    ));
    in_mnt(&project, script).exits(0);
}

#[test]
fn released_state_opens_whole() {
    let script = r#"{ iop-agent task show landed | grep 'verify exited 0'
        iop-agent task diff conflict | grep +conflict
        iop-agent task exec open -- sh -ec 'grep warm cache.log; getfattr -n user.x a; git status --short | grep "D gone"'
        iop-agent task approve reviewed; iop-agent task submit open; iop-agent task submit cloned
        iop-agent run ../plan.toml || test $? = 1
        iop-agent task sync conflict; iop-agent task exec conflict -- grep '>>>>>>> conflict' a
        iop-agent task discard conflict --yes; iop-agent gc; iop-agent integrate undo landed; } >&2
        sed -n '1p;10p;20p' a; head -1 copy; cat d/moved cloned dirty; readlink link; wc -c < d/large"#;
    for fixture in FIXTURES {
        let left = with_fixture(fixture, script).exits(0).stdout;
        assert_eq!(left, "1\nreviewed\nopen\nlanded\nold\ncloned\ndirty\na\n300000\n");
    }
}

#[test]
#[ignore = "writes tests/fixtures/new.tar.gz"]
fn write_a_fixture_of_every_state() {
    let dir = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
    let script =
        format!("{dir}/every-state.sh; tar -czSf {dir}/new.tar.gz --format=posix -C /mnt .");
    in_mnt(&Project::bare(), &script).exits(0);
}

#[test]
fn a_released_task_in_any_state_carries_on_to_its_end() {
    let script = r#"touch ../go; { iop-agent status 2>&1 | grep 'rolled back the interrupted landing'
        iop-agent task diff synced --revision 1 | grep +synced; iop-agent task diff synced | grep +both
        iop-agent task submit open; iop-agent task submit edited; iop-agent task approve manual
        iop-agent integrate retry failed
        iop-agent run ../second.toml | grep 'checking.*the machine restarted'
        iop-agent task submit checking; iop-agent run ../second.toml
        iop-agent task sync conflict; iop-agent task exec conflict -- sh -c 'seq 9 | sed 1csettled >b'
        iop-agent task submit conflict; iop-agent run ../first.toml; iop-agent integrate retry undone
        iop-agent task show running | grep 'taken over from an earlier release as running'; } >&2
        iop-agent next; grep -h '[a-z]' * | xargs"#;
    let left =
        with_fixture(include_bytes!("../fixtures/every-state-0.1.0.tar.gz"), script).exits(0);
    assert_eq!(
        left.stdout,
        "COMPLETE\nboth settled landed resolving checking first second failed landing landing landing \
         landing manual open queued resolved reviewing running undone unstarted verifying queued\n"
    );
}

#[test]
fn newer_state_is_refused_by_name() {
    let bump = |files: &str| {
        format!(
            "for file in {files}; do printf '\\011' | dd of=$file bs=1 seek=12 conv=notrunc; done"
        )
    };
    let ledger = "python3 -c 'import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute(\"PRAGMA user_version = 9\")'";
    for (change, command) in [
        (format!("{ledger} ledger.sqlite"), "status"),
        (bump("snapshots/*"), "task diff cloned"),
        (bump("layers/*/journal"), "task path open"),
        (bump("changes/*"), "task diff landed"),
        ("echo '{\"format\":9}' > views/open/.iop-view".into(), "task path open"),
    ] {
        let script = format!("(cd /mnt/state/*; {change}); iop-agent {command}");
        with_fixture(FIXTURES[0], &script).exits(3).says("has format 9");
    }
}
