//! Finding virtio devices, and the memory that they share.

use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering};

use virtio_drivers::transport::mmio::MmioTransport;
use virtio_drivers::transport::{DeviceType, Transport as _};
use virtio_drivers::{BufferDirection, Hal, PAGE_SIZE, PhysAddr};

pub(super) type Transport = MmioTransport<'static>;

/// The first device of this kind, and its interrupt number.
pub(super) fn find(kind: DeviceType) -> (Transport, usize) {
    const SLOT_LEN: usize = 0x1000;

    let found = (1..=8).find_map(|slot| {
        let registers = NonNull::new((0x1000_0000 + slot * SLOT_LEN) as *mut _)?;
        // SAFETY: the board has a virtio slot here. Making a transport only reads its identity.
        let transport = unsafe { MmioTransport::new(registers, SLOT_LEN) }.ok()?;
        if transport.device_type() == kind {
            return Some((transport, slot));
        }
        // Dropping it would reset a device that may be running.
        core::mem::forget(transport);
        None
    });
    found.expect("QEMU was given the device")
}

/// Devices see memory at the CPU's addresses, and through its caches.
pub(super) struct Memory;

/// Two for each of three queues.
const PAGES: usize = 6;

#[repr(align(4096))]
struct Page(#[expect(dead_code, reason = "reached through pointers")] [u8; PAGE_SIZE]);

static mut RINGS: [Page; PAGES] = [const { Page([0; PAGE_SIZE]) }; PAGES];
static PAGES_USED: AtomicUsize = AtomicUsize::new(0);

// SAFETY: each page is aligned, zero and handed out once, and addresses need no translation.
unsafe impl Hal for Memory {
    fn dma_alloc(pages: usize, _: BufferDirection) -> (PhysAddr, NonNull<u8>) {
        let first = PAGES_USED.fetch_add(pages, Ordering::Relaxed);
        assert!(first + pages <= PAGES, "no page is left for a virtio queue");
        let start = (&raw mut RINGS).cast::<Page>().wrapping_add(first);
        (start as PhysAddr, NonNull::new(start.cast()).expect("a static has an address"))
    }

    unsafe fn dma_dealloc(_: PhysAddr, _: NonNull<u8>, _: usize) -> i32 {
        0
    }

    unsafe fn mmio_phys_to_virt(address: PhysAddr, _: usize) -> NonNull<u8> {
        NonNull::new(address as *mut u8).expect("no device is at zero")
    }

    unsafe fn share(buffer: NonNull<[u8]>, _: BufferDirection) -> PhysAddr {
        buffer.as_ptr().cast::<u8>() as PhysAddr
    }

    unsafe fn unshare(_: PhysAddr, _: NonNull<[u8]>, _: BufferDirection) {}
}
