//! What users rely on that no signature shows.

use keyway::state::{Rts, Up};
use keyway::storage::Borrowed;
use keyway::{Conn, Nic, Qp, Rc, Refused, ethernet, iwarp, lnet, rds, roce};
use rand::rngs::StdRng;

#[cfg(feature = "defmt")]
use defmt::Format;
#[cfg(not(feature = "defmt"))]
use std::any::Any as Format;

const fn is_error<T: core::error::Error + Format + Copy + Eq + Send + Sync + 'static>() {}
const fn can_be_logged<T: core::fmt::Display + Format>() {}
const fn crosses_threads<T: Send + Sync>() {}

type Static = Borrowed<'static, &'static mut [u8]>;

const _: () = {
    is_error::<keyway::CloseReason>();
    is_error::<keyway::Error>();
    is_error::<keyway::Failure>();
    is_error::<keyway::RejectReason>();
    is_error::<ethernet::BadMac>();
    is_error::<ethernet::DropReason>();
    is_error::<iwarp::Cause>();
    is_error::<iwarp::Ended>();
    is_error::<lnet::Errno>();
    is_error::<lnet::Failure>();
    is_error::<lnet::ProtocolError>();
    is_error::<lnet::Reason>();
    is_error::<lnet::RejectReason>();
    is_error::<rds::Reason>();
    is_error::<roce::DropReason>();
    can_be_logged::<Refused<Qp<Rc, Rts>>>();

    crosses_threads::<(Qp<Rc, Rts>, Conn<Up>, keyway::Grant, keyway::Cq, keyway::Listener)>();
    crosses_threads::<Nic<roce::Engine<Static, StdRng>>>();
    crosses_threads::<Nic<iwarp::Engine<Static, (), StdRng>>>();
    crosses_threads::<(ethernet::Interface, rds::Rds<Static>, lnet::Lnet<Static>)>();
};

#[test]
fn a_numbered_reason_gives_its_words_and_its_number() {
    let errno = |code| lnet::Errno(core::num::NonZeroU16::new(code).unwrap()).to_string();
    assert_eq!(errno(28), "its storage is full (error 28)");
    assert_eq!(errno(1), "it failed (error 1)");
    assert_eq!(keyway::RejectReason(8).to_string(), "nothing listens on that port (reason 8)");
    // Linux sends this too when the port's listener is bound to another of its addresses.
    assert!(
        keyway::RejectReason(28).to_string().ends_with("listens on another address (reason 28)")
    );
    assert_eq!(lnet::RejectReason(99).to_string(), "of a reason unknown here (LNet reason 99)");
    assert_eq!(iwarp::Cause(0x2002).to_string(), "a bad CRC (Terminate 2/0/2)");
}
