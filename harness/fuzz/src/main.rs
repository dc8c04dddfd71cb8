//! Gives libFuzzer the target that `KEYWAY_TARGET` names.
#![no_main]

use std::sync::LazyLock;

use keyway_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("KEYWAY_TARGET").expect("harness/fuzz/run sets KEYWAY_TARGET");
    TARGETS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&wanted)).expect("a known target").1
});

libfuzzer_sys::fuzz_target!(init: TARGET.sow(), |input| TARGET.run(input));
