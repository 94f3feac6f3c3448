#[allow(dead_code, unused_imports)]
mod plan;

fn main() {}
