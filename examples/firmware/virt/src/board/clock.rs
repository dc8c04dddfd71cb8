//! The machine timer.

use keyway::Instant;

const NANOS_PER_TICK: u64 = 100;
const TIME_COMPARE: *mut [u32; 2] = 0x0200_4000 as _;

/// The time since reset.
pub fn now() -> Instant {
    Instant::from_nanos(riscv::register::time::read64() * NANOS_PER_TICK)
}

/// Makes the timer's interrupt pending from `time` on, and not before.
pub(super) fn set_alarm(time: Option<Instant>) {
    let ticks = time.map_or(u64::MAX, |time| time.as_nanos().div_ceil(NANOS_PER_TICK));
    // SAFETY: this is hart 0's `mtimecmp`. No handler runs, so a half-written value is harmless.
    unsafe { TIME_COMPARE.write_volatile([ticks as u32, (ticks >> 32) as u32]) }
}
