//! The data path does not allocate.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use keyway::roce::Integrity;
use keyway::{Access, Instant, Piece, Rc, Work};

use crate::support::rig::{Rig, US, WIRING};
use crate::support::{Wiring, zeros};

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the ones that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `block` came from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn posting_sending_resending_and_polling_allocate_nothing() {
    let mut rig = Rig::new();
    let (qp, qpn) = (rig.open::<Rc>(Access::ALL), rig.qpn);
    let qp = Wiring { receive_psn: WIRING.send_psn, ..WIRING }.connect(rig.nic(), qp, US, qpn);
    let region = rig.grant(zeros(4096), Access::ALL);
    let (nic, mut link) = (&mut rig.net[rig.host], [0; 1100]);
    let (inbox, outbox) = (zeros(2000), zeros(2000));
    let before = ALLOCATIONS.get();
    assert_ne!(before, 0, "the allocator counts");

    nic.post(&qp, Work::recv(inbox)).unwrap();
    nic.post(&qp, Work::send(outbox)).unwrap();
    nic.post(&qp, Work::write(Piece::region(&region, 2048..), region.remote())).unwrap();
    nic.post(&qp, Work::read(Piece::region(&region, 2048..), region.remote())).unwrap();
    nic.post(&qp, Work::fetch_add(region.remote(), 1)).unwrap();
    let (mut now, mut packets) = (Instant::ZERO, 0);
    while let Some(deadline) = nic.deadline() {
        now = now.max(deadline);
        let Some(outgoing) = nic.transmit(now, &mut link).unwrap() else { continue };
        let envelope = outgoing.envelope;
        packets += 1;
        if packets % 7 != 0 {
            let _ = nic.ingest(now, &envelope, Integrity::Check, outgoing.seal());
        }
    }
    let succeeded =
        std::iter::from_fn(|| nic.poll(&rig.cq)).filter(|done| done.result.is_ok()).count();

    assert_eq!((ALLOCATIONS.get() - before, succeeded), (0, 5));
    assert_ne!(nic.backend().counters().retransmits, 0);
}
