//! Verified means that it works for you: a candidate behaves as the workspace does for a user who
//! runs `setup` and `verify` after each landing.

use crate::project::{Project, Ran};

/// Installs what the manifests name, and removes what they do not.
const SETUP: &str = "mkdir -p vendor; cat deps/* | sort -u > vendor/.wanted
for have in $(ls vendor); do grep -qx $have vendor/.wanted || rm vendor/$have; done
for want in $(cat vendor/.wanted); do test -e vendor/$want || echo $want > vendor/$want; done";
/// Builds by mtime, notes all that it sees, and fails if a built file names something missing.
const VERIFY: &str = "make -s $(ls src | sed 's|^|out/|')
grep -r '' src deps vendor out $(ls -d local 2>/dev/null) | sort > $SEEN
for name in $(ls src); do test -e $(cat out/$name) || exit 1; done";

fn random_edit(rng: &mut fastrand::Rng) -> String {
    let (file, name) = (rng.u8(..3), rng.u8(..3));
    match rng.u8(..9) {
        0 | 1 => format!("echo p{name} > deps/{file}; sh setup; echo vendor/p{name} > src/{file}"),
        2 => format!("echo p{name} > deps/{file}"),
        3 => format!("echo vendor/p{name} > src/{file}"),
        4 => format!("mkdir -p local; echo x > local/l{name}; echo local/l{name} > src/{file}"),
        5 => format!("mkdir -p out; echo forged > out/{file}; echo Makefile > src/{name}"),
        6 => format!("rm -f src/{file} deps/{name}"),
        7 => format!("echo Makefile > src/{file}; touch -d 2001-01-01 src/{file}"),
        _ => format!("rm -rf vendor; echo setup > src/{file}"),
    }
}

fn check(seed: u64) -> [usize; 2] {
    let mut rng = fastrand::Rng::with_seed(seed);
    let inputs = if seed.is_multiple_of(2) { "setup_inputs = ['deps', 'setup']" } else { "" };
    let settings = format!(
        "setup = 'sh setup'\nverify = 'SEEN=$ROOT/seen sh verify; status=$?; cp -n $ROOT/seen $ROOT/first; exit $status'\n{inputs}"
    );
    let project = Project::new(&[
        ("iop.toml", &settings),
        ("setup", SETUP),
        ("verify", VERIFY),
        ("Makefile", "out/%: src/%\n\tmkdir -p out; cp $< $@\n"),
        ("src/main", "Makefile\n"),
        ("deps/main", "base\n"),
        (".gitignore", "vendor/\nout/\nlocal/\n"),
    ]);
    // The user's tree: a plain copy, whose ignored files come only from running the two commands.
    project.sh("sh setup; SEEN=/dev/null sh verify; cp -a . $ROOT/plain");
    let mut outcomes = [0, 0];
    for step in 0..8 {
        match rng.u8(..6) {
            0 => _ = project.sh(
                "for tree in . $ROOT/plain; do mkdir -p $tree/local; echo y > $tree/local/l0; done",
            ),
            1 => _ = project.sh("for tree in . $ROOT/plain; do echo verify > $tree/src/main; done; git commit -qam mine --allow-empty"),
            _ => {}
        }
        let edit =
            format!("{}; {}; echo {step} > step", random_edit(&mut rng), random_edit(&mut rng));
        project.sh("rm -rf $ROOT/first $ROOT/trial; cp -a $ROOT/plain $ROOT/trial");
        let id = format!("s{step}");
        project.task(&id);
        project.exec(&id, &edit).exits(0);
        let patch = project.iop(&["task", "diff", &id]).exits(0).stdout;
        project.iop(&["task", "submit", &id]).exits(0);
        project.iop(&["integrate"]);
        let landed = project.status(&id)["state"] == "landed";

        std::fs::write(project.root.join("patch"), patch).unwrap();
        let by_hand = "sleep 0.02; git apply ../patch && sh setup && SEEN=../expected sh verify";
        let mut command = project.command("sh");
        let ran = Ran::of(command.args(["-c", by_hand]).current_dir(project.root.join("trial")));
        let context = format!("seed {seed}, step {step}: {edit}\n{ran:?}");
        assert_eq!(landed, ran.code == 0, "{context}");
        assert_eq!(project.sh("cat $ROOT/first"), project.sh("cat $ROOT/expected"), "{context}");
        if landed {
            project
                .sh("rm -r $ROOT/plain; mv $ROOT/trial $ROOT/plain; diff -r src $ROOT/plain/src");
            project.sh("git add -A; git commit -qm landed");
        }
        outcomes[usize::from(landed)] += 1;
    }
    outcomes
}

#[test]
fn a_candidate_gives_what_a_plain_copy_of_the_workspace_gives() {
    let outcomes: Vec<_> = (0..4).map(check).collect();
    let [blocked, landed] = [0, 1].map(|kind| outcomes.iter().map(|it| it[kind]).sum::<usize>());
    assert!(blocked >= 3 && landed >= 10, "{outcomes:?}");
}
