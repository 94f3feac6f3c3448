//! A power cut at every step: a copy of a loop device's image holds only what reached the device.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use iop_integrator::land::{Landing, Outcome, StepHook};
use iop_overlay::Hash;

use crate::world::*;

/// No commit by the clock, and none of ext4's flushes on behalf of programs that forget theirs.
const OPTIONS: [&str; 2] = ["-o", "loop,commit=600,noauto_da_alloc,noatime"];
const DISKS: [&str; 3] = ["state-disk", "first-disk", "second-disk"];

/// The images of all disks at one moment.
struct Cut {
    step: String,
    images: Vec<Hash>,
}

struct Machine {
    world: LandingWorld,
    disks: usize,
    cuts: RefCell<Vec<Cut>>,
}

impl Machine {
    /// The state is on the first disk, and the repositories share the others, if there are any.
    fn new(disks: usize) -> Self {
        let mut world = LandingWorld::new(&THREE, every_kind(THREE));
        let disk = |number: usize| world.scratch.path().join(DISKS[number.min(disks - 1)]);
        let roots = [disk(1), disk(2), disk(1)];
        world.state = disk(0).join("landing");
        for ((id, root), disk) in world.roots.iter_mut().zip(roots) {
            *root = disk.join(id);
        }
        Self { world, disks, cuts: RefCell::default() }
    }

    fn file(&self, name: impl ToString) -> PathBuf {
        self.world.scratch.path().join(name.to_string()).with_extension("image")
    }

    fn mount(&self, make: impl Fn(usize, &Path)) -> Vec<TestMount> {
        let mount = |(number, name): (usize, &&str)| {
            let image = self.file(name);
            let _ = fs::remove_file(&image);
            make(number, &image);
            TestMount::new(&OPTIONS, image, self.world.scratch.path().join(name))
        };
        DISKS[..self.disks].iter().enumerate().map(mount).collect()
    }

    /// Notes what a power cut would leave now, unless that is what the last one left.
    fn cut(&self, step: String) {
        let copy = |name: &&str| {
            let bytes = fs::read(self.file(name)).unwrap();
            let hash = Hash::of(&bytes);
            fs::write(self.file(hash), bytes).unwrap();
            hash
        };
        let images: Vec<_> = DISKS[..self.disks].iter().map(copy).collect();
        let mut cuts = self.cuts.borrow_mut();
        if cuts.last().is_none_or(|last| last.images != images) {
            cuts.push(Cut { step, images });
        }
    }

    /// Runs `work` with a cut at every step, then recovers from each. On the disk `eager`, another
    /// program's `fsync` commits the filesystem's journal before each step, but no data of ours.
    fn check(&self, eager: Option<usize>, work: impl Fn(&LandingWorld, StepHook) -> Landing) {
        let mounts = self.mount(|_, image| make_ext4(image));
        self.world.reset();
        mounts.iter().for_each(|it| rustix::fs::syncfs(File::open(&it.0).unwrap()).unwrap());
        let count = Cell::new(0);
        let hook = |step| {
            let number = count.replace(count.get() + 1);
            if let Some(disk) = eager {
                let path = mounts[disk].0.join("unrelated");
                File::create(&path).unwrap().sync_all().unwrap();
                fs::remove_file(path).unwrap();
            }
            self.cut(format!("step {number}, {step}"));
        };
        let landing = work(&self.world, StepHook(&hook));
        let landed = finish(landing) == Outcome::Landed;
        let steps = self.cuts.take();
        iop_overlay::durable::sync(&self.world.state).unwrap();
        self.cut("finished".into());
        drop(mounts);

        let mut verdicts = Vec::new();
        for cut in &steps {
            let _mounts = self.boot(cut);
            verdicts.push(self.world.assert_recovers(&format!("{}, eager {eager:?}", cut.step)));
        }
        assert!(verdicts.len() > 1 && verdicts.is_sorted(), "{verdicts:?}");
        assert_eq!(verdicts.last(), Some(&landed), "the outcome was given before it was durable");

        let _mounts = self.boot(&self.cuts.take()[0]);
        assert!(self.world.recover().is_none());
        assert_eq!(&self.world.list(), if landed { &self.world.new } else { &self.world.old });
    }

    fn boot(&self, cut: &Cut) -> Vec<TestMount> {
        self.mount(|number, image| {
            fs::copy(self.file(cut.images[number]), image).unwrap();
        })
    }
}

fn survives_a_power_cut(disks: usize, work: impl Fn(&LandingWorld, StepHook) -> Landing) {
    under(&["unshare", "--mount"], || {
        for eager in [None].into_iter().chain((0..disks).map(Some)) {
            Machine::new(disks).check(eager, &work);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn root_a_landing_on_one_disk_survives_a_power_cut_at_every_step() {
    survives_a_power_cut(1, LandingWorld::land_with);
}

#[test]
#[ignore = "needs root"]
fn root_a_landing_over_three_disks_survives_a_power_cut_at_every_step() {
    survives_a_power_cut(3, LandingWorld::land_with);
}

#[test]
#[ignore = "needs root"]
fn root_a_rollback_over_three_disks_survives_a_power_cut_at_every_step() {
    survives_a_power_cut(3, |world, steps| {
        world.crash_at_the_brink();
        // This old version has to be written anew.
        let spare = world.list().into_keys().find(|path| path.starts_with(b"c/src/.iop-"));
        fs::remove_file(world.path(spare.unwrap())).unwrap();
        steps.recover(&world.state).unwrap().unwrap()
    });
}
