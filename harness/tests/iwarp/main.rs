//! The iWARP engine, against itself and against a peer whose bytes are written out by hand.

mod cuts;
mod defaults;
mod delivery;
mod depths;
mod faults;
mod host;
mod liveness;
mod placement;
mod script;
mod sleeping;
mod startup;
mod support;
mod transfers;
