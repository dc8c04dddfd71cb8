//! Names the linker scripts. `link.x` includes the `memory.x` of the board.

fn main() {
    let is_arm = std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "arm");
    let board = if is_arm { "." } else { "../virt" };
    println!("cargo::rustc-link-search={}/{board}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rustc-link-arg=-Tlink.x");
    if cfg!(feature = "logs") {
        println!("cargo::rustc-link-arg=-Tdefmt.x");
    }
    println!("cargo::rerun-if-changed={board}/memory.x");
}
