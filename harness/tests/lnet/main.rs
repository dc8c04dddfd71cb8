//! LNet on the simulator and on loopback: against itself, and against a peer whose bytes are laid out by hand.

mod bad_input;
mod captured;
mod dialling;
mod lustre;
mod outages;
mod peers;
mod quirks;
mod reach;
mod saturation;
mod script;
mod sharing;
#[path = "../common/lustre/mod.rs"]
mod stand_in;
mod transfers;
mod world;
