//! The hardware random number generator.

use core::convert::Infallible;

use rand_core::{TryRng, utils};
use virtio_drivers::device::rng::VirtIORng;
use virtio_drivers::transport::DeviceType;

use super::virtio::{self, Memory, Transport};

/// Unpredictable numbers, for keys and sequence numbers.
pub struct Entropy(VirtIORng<Memory, Transport>);

impl Entropy {
    pub(super) fn start() -> Self {
        let (transport, _) = virtio::find(DeviceType::EntropySource);
        Self(VirtIORng::new(transport).expect("virtio-rng starts"))
    }
}

impl TryRng for Entropy {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        utils::next_word_via_fill(self)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        utils::next_word_via_fill(self)
    }

    fn try_fill_bytes(&mut self, mut bytes: &mut [u8]) -> Result<(), Infallible> {
        while !bytes.is_empty() {
            let filled = self.0.request_entropy(bytes).expect("virtio-rng answers");
            bytes = &mut bytes[filled..];
        }
        Ok(())
    }
}
