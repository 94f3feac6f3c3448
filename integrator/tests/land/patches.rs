//! A patch says what its change set does: git applies it to the same result.

use std::fs;
use std::process::Command;

use iop_integrator::patch::{Patch, Totals};
use iop_overlay::{ChangeSet, Scope};

use crate::world::*;

fn patch(world: &LandingWorld) -> (String, Totals) {
    let set = ChangeSet::open(&world.change_set).unwrap();
    let mut scope = Scope::single(&world.roots[0].1);
    scope.repositories[0].id = "r".into();
    let mut patch = Patch::new(&scope, &set.operations, &set);
    patch.binary = true;
    (String::from_utf8(patch.bytes().unwrap()).unwrap(), Totals::of(&set.operations, &set).unwrap())
}

fn numbers(count: usize) -> String {
    (0..count).map(|it| format!("line {it}\n")).collect()
}

#[test]
fn a_rename_is_shown_as_one_also_with_an_edit() {
    let old = [("r/a/x", "same\n".into()), ("r/b", numbers(9)), ("r/gone", "unlike\n".into())];
    let new = [("r/z/x", "same\n".into()), ("r/c", numbers(10)), ("r/made", "other\n".into())];
    let [old, new] = [old, new].map(|side| listing(side.map(|(path, text)| (path, file(text)))));
    let (text, totals) = patch(&LandingWorld::single(old, new));
    assert!(text.contains("a/a/x b/z/x\nsimilarity index 100%\nrename from a/x\nrename to z/x\n"));
    assert!(text.contains("similarity index 90%\nrename from b\nrename to c\n--- a/b\n+++ b/c\n"));
    assert_eq!(totals, Totals { files: 4, added: 2, removed: 1 });
}

#[test]
fn git_applies_random_patches() {
    let mut rng = fastrand::Rng::with_seed(5);
    let noise: Vec<u8> = [0].into_iter().chain((0..3000).map(|_| rng.u8(..))).collect();
    let texts =
        [numbers(8).into(), numbers(9).into(), b"a".into(), vec![], vec![0; 300_000], noise];
    let mut tree = || {
        let names = ["r/a", "r/b c", "r/d/\"e", "r/d/f", "r/é"].into_iter();
        let nodes = names.filter_map(|name| {
            let text = rng.choice(&texts).unwrap();
            rng.choice([
                Some(file(text)),
                Some(with_mode(0o755, text)),
                Some(link("a")),
                None,
                None,
            ])?
            .map(|node| (name, node))
        });
        listing(nodes.collect::<Vec<_>>())
    };
    for _ in 0..60 {
        let world = LandingWorld::single(tree(), tree());
        let (text, file) = (patch(&world).0, world.scratch.path().join("patch"));
        fs::write(&file, &text).unwrap();
        let mut git = Command::new("git");
        run(git.args(["apply", "--allow-empty"]).arg(file).current_dir(&world.roots[0].1));
        assert!(world.list() == world.new, "{text}");
    }
}
