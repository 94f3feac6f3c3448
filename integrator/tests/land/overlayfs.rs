//! A workspace on the kernel's overlayfs, as in a container, where an old directory cannot move.

use std::fs;

use iop_integrator::land::Outcome;

use crate::world::*;

#[test]
fn every_kind_lands_or_rolls_back_after_a_kill_at_any_step() {
    under(&["unshare", "--map-root-user", "--mount"], || {
        let mut world = LandingWorld::new(&ONE, every_kind(ONE));
        let (scratch, lower) = (world.scratch.path().to_owned(), world.roots[0].1.clone());
        for step in 0.. {
            let [upper, work] = ["upper", "work"].map(|it| scratch.join(format!("{it}{step}")));
            [&upper, &work].into_iter().for_each(|it| fs::create_dir(it).unwrap());
            let [lower, upper, work] = [&lower, &upper, &work].map(|it| it.display());
            let options = format!("-olowerdir={lower},upperdir={upper},workdir={work},userxattr");
            let mount = TestMount::new(&["-toverlay", &options], "overlay", scratch.join("merged"));
            world.roots[0].1 = mount.0.clone();
            if let Some(landing) = killed_at(step, |steps| world.land_with(steps)) {
                assert_eq!(finish(landing), Outcome::Landed);
                assert_eq!(world.list(), world.new);
                break;
            }
            world.assert_recovers(&format!("killed at {step}"));
        }
    });
}
