//! LNet on the simulator: against itself, and against a peer whose bytes are laid out by hand.

mod bad_input;
mod dialling;
mod lustre;
mod peers;
mod saturation;
mod script;
mod transfers;
mod world;
