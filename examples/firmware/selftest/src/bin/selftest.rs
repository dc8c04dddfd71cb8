//! Runs every test on a Cortex-M4. The first failure ends QEMU with a status that is not zero.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use {cortex_m as _, defmt_semihosting as _};

#[cortex_m_rt::entry]
fn main() -> ! {
    for (name, test) in selftest::TESTS {
        test();
        defmt::info!("{=str} passed", name);
    }
    semihosting::process::exit(0)
}
