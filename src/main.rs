#[allow(dead_code, unused_imports)]
mod plan;

fn main() {
    iop_overlay::guard::helper();
    iop_overlay::fuse::helper();
}
