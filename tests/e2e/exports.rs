//! `integrate import` of damaged and ill-made files.

use std::fs;
use std::path::Path;

use iop_integrator::shard::{Export, ExportHeader};
use iop_overlay::{ChangeSet, Hash, Kind, Operation, RepoPath, Version};

use crate::project::{Project, source};
use crate::shards::{checkout, sharded, task};

fn read(path: &Path) -> Export {
    Export::read_all(&[path.into()]).unwrap().remove(0)
}

/// A file with a right length and checksum around any bytes.
fn sealed(header: &ExportHeader, change_set: &[u8]) -> Vec<u8> {
    let header = ExportHeader { length: change_set.len() as u64, ..header.clone() };
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    Export::write(&dir.path().join("export"), &header, &change_set.to_vec().into()).unwrap();
    fs::read(dir.path().join("export")).unwrap()
}

/// An export like `model` that adds these files. All its hashes are right.
fn adding(model: &Export, places: &[(&str, &str)]) -> Vec<u8> {
    let (new, base) = (Some(Version::of(Kind::File, b"new")), model.change_set.base);
    let add = |&(repository, path)| Operation::new(RepoPath::new(repository, path), None, new);
    let operations: Vec<_> = places.iter().map(add).collect();
    let dir = tempfile::tempdir().unwrap();
    // It is written before it is read back, which may refuse it.
    let _ = ChangeSet::create(dir.path(), base, operations.clone(), &|_| Ok(b"new".to_vec()));
    let change_set = ChangeSet::name(base, &operations);
    let bytes = fs::read(ChangeSet::path(dir.path(), change_set)).unwrap();
    sealed(&ExportHeader { change_set, ..model.header.clone() }, &bytes)
}

#[track_caller]
fn assert_refused(project: &Project, cause: &str) {
    let before = source(&project.workspace);
    project.iop(&["integrate", "import", "../out"]).exits(3).says("y.iop-export").says(cause);
    assert_eq!(source(&project.workspace), before);
    assert_eq!(project.iop(&["status", "--json"]).json()["tasks"], serde_json::json!([]));
    assert_eq!(project.sh("find $ROOT -path '*/state/*/changes/*'"), "");
}

#[test]
fn one_bad_file_keeps_all_out() {
    let project = sharded(&[task("x", "touch x", ""), task("y", "echo text > y", "")], 1);
    let path = project.root.join("out/1/y.iop-export");
    let (model, sound) = (read(&path), fs::read(&path).unwrap());
    let changed =
        |bytes: &[u8], at: usize| [&bytes[..at], &[bytes[at] ^ 2], &bytes[at + 1..]].concat();
    let body = &model.change_set.file().bytes().unwrap();
    let cases = [
        (Vec::new(), "not an export"),
        (sound[..sound.len() - 1].into(), "not as long as it says"),
        (changed(&sound, 12), "upgrade iop-agent"),
        (changed(&sound, sound.len() - 50), "checksum"),
        (sealed(&model.header, &changed(body, 16)), "does not match its hash"),
        (
            sealed(&ExportHeader { change_set: Hash::default(), ..model.header.clone() }, body),
            "another change set",
        ),
        (
            sealed(&ExportHeader { task: "../y".into(), ..model.header.clone() }, body),
            "cannot be an id",
        ),
        (adding(&model, &[(".", "../outside")]), "leaves its repository"),
        (adding(&model, &[(".", "/absolute")]), "leaves its repository"),
        (adding(&model, &[(".", "dir/.Git/hooks/x")]), "enters .git"),
        (adding(&model, &[(".", &["d"; 3000].join("/"))]), "more than 4096 bytes"),
        (adding(&model, &[("other", "y")]), "not declared"),
        (adding(&model, &[(".", "n"), (".", "n.c"), (".", "n/x")]), "both a file and a directory"),
        (adding(&model, &[(".", "a/x")]), "both a file and a directory"),
        (adding(&model, &[(".", "dir")]), "both a file and a directory"),
        (adding(&model, &[(".", "a")]), "starts from another a"),
    ];
    for (bytes, cause) in cases {
        fs::write(&path, bytes).unwrap();
        assert_refused(&project, cause);
    }
    fs::write(&path, &sound).unwrap();
    fs::File::options().write(true).open(&path).unwrap().set_len(1 << 40).unwrap();
    assert_refused(&project, "limit of 64 GiB");
    project.sh("rm ../out/1/y.iop-export; mkfifo ../out/1/y.iop-export");
    assert_refused(&project, "not a regular file");
}

#[test]
fn a_read_repository_is_reached_by_no_name() {
    let declared = "[[repository]]\nid = 'sdk'\npath = 'sdk'\nmode = 'read'\n".to_owned();
    let mut project = checkout(&[task("y", "touch y", ""), declared]);
    project.sh("git init -q sdk; touch sdk/file");
    project.env.push(("IOP_STATE_DIR".into(), format!("{}/shard", project.root.display())));
    project.iop(&["run", "--export", "../out"]).exits(0);
    project.env.clear();
    let path = project.root.join("out/y.iop-export");
    let model = read(&path);
    for (place, cause) in [(("sdk", "y"), "only read"), ((".", "sdk/y"), "into repository sdk")] {
        fs::write(&path, adding(&model, &[place])).unwrap();
        assert_refused(&project, cause);
    }
}

fn mutate(rng: &mut fastrand::Rng, sound: &[u8]) -> Vec<u8> {
    const WORDS: [&str; 12] = [
        "../",
        "/",
        ".git/",
        "\\u0000",
        "\\\"",
        "\\\\",
        "null",
        "0",
        "-1",
        "4294967295",
        "18446744073709551615",
        "[[[[",
    ];
    let mut bytes = sound.to_vec();
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=bytes.len());
        let end = (start + rng.usize(..3) * rng.usize(..9)).min(bytes.len());
        let new = match rng.u8(..16) {
            0 => return bytes[..start].into(),
            1..6 => rng.choice(WORDS).unwrap().into(),
            6..9 => {
                sound.iter().copied().skip(rng.usize(..sound.len())).take(end - start).collect()
            }
            9..13 => (start..end).map(|_| *rng.choice(b"./09afd\"").unwrap()).collect(),
            _ => (start..end).map(|_| rng.u8(..)).collect::<Vec<_>>(),
        };
        bytes.splice(start..end, new);
    }
    bytes
}

/// `IOP_FUZZ_ROUNDS` makes it longer.
#[test]
fn mutated_exports_are_refused_or_sound() {
    let run = "echo 1 > a; mv dir/b dir/c; ln -s a link; touch d d.git \"$(printf '\\377')\"";
    let project = sharded(&[task("y", run, "")], 1);
    let path = project.root.join("out/1/y.iop-export");
    let (model, sound) = (read(&path), fs::read(&path).unwrap());
    let whole = model.change_set.file().bytes().unwrap();
    let (body, length) = whole.split_last_chunk().unwrap();
    let (contents, footer) = body.split_at(body.len() - u64::from_le_bytes(*length) as usize);
    let rounds = std::env::var("IOP_FUZZ_ROUNDS").map_or(5000, |it| it.parse().unwrap());
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(8), 0);
    for _ in 0..rounds {
        let raw = mutate(&mut rng, &sound);
        assert_eq!(Export::parse(&path, raw.clone()).is_ok(), raw == sound);

        // With the lengths, the name and the checksum put right, the later checks are reached.
        let footer = mutate(&mut rng, footer);
        let body = [contents, &footer, &(footer.len() as u64).to_le_bytes()].concat();
        let change_set = ChangeSet::parse(body.clone()).map(|it| it.hash).unwrap_or_default();
        let bytes = sealed(&ExportHeader { change_set, ..model.header.clone() }, &body);
        let Ok(Export { change_set, .. }) = Export::parse(&path, bytes) else { continue };
        accepted += 1;
        for Operation { at, old, new, .. } in &change_set.operations {
            let mut names = at.path.split(|byte| *byte == b'/');
            assert!(names.all(|name| !matches!(name, b"" | b"." | b".." | b".git")), "{at}");
            for version in old.iter().chain(new) {
                assert_eq!(change_set.find(version.hash).unwrap().hash().unwrap(), version.hash);
            }
        }
    }
    assert!(accepted > rounds / 100 && accepted < rounds / 2, "{accepted} of {rounds}");
}
