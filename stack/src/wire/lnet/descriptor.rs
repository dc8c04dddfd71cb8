//! Descriptions of scattered memory.

use super::cursor::{Order, Reader, Writer};
use super::{MAX_FRAGMENTS, ProtocolError};
use crate::wire::Rkey;

/// A run of bytes that ends within the address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Fragment {
    address: u64,
    size: u32,
}

impl Fragment {
    /// The bytes that one takes in a message.
    #[doc(hidden)]
    pub const WIRE_LEN: usize = 12;

    /// `size` bytes from `address` on, unless their end overflows.
    pub const fn new(address: u64, size: u32) -> Option<Self> {
        match address.checked_add(size as u64) {
            Some(_) => Some(Self { address, size }),
            None => None,
        }
    }

    /// The address of the first byte.
    pub const fn address(self) -> u64 {
        self.address
    }

    /// The number of bytes.
    pub const fn size(self) -> u32 {
        self.size
    }

    fn parse(reader: &mut Reader<'_>) -> Result<Self, ProtocolError> {
        match reader.u32()? {
            0 => Err(ProtocolError::EmptyFragment),
            size => Self::new(reader.u64()?, size).ok_or(ProtocolError::Overflow),
        }
    }

    fn emit(self, writer: &mut Writer<'_>) -> Option<()> {
        writer.u32(self.size)?;
        writer.u64(self.address)
    }
}

/// A peer's memory: a key, and from 1 to 257 fragments, none empty, of less than 2 GiB in all.
///
/// There is no way to make one that breaks those rules. The count's limits are `kiblnd_unpack_rd`'s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor<'a> {
    rkey: Rkey,
    size: u32,
    records: Reader<'a>,
}

impl<'a> Descriptor<'a> {
    /// Describes `fragments`, in [`Fragment::WIRE_LEN`] bytes of `room` for each.
    pub fn new(
        rkey: Rkey,
        fragments: impl IntoIterator<Item = Fragment>,
        room: &'a mut [u8],
    ) -> Result<Self, ProtocolError> {
        let (mut writer, mut count) = (Writer { rest: room, order: Order::Little }, 0u32);
        for fragment in fragments {
            fragment.emit(&mut writer).ok_or(ProtocolError::FragmentCount)?;
            count = count.saturating_add(1);
        }
        Self::check(rkey, count, &mut Reader { rest: room, order: Order::Little })
    }

    /// The key of all the fragments.
    pub const fn rkey(&self) -> Rkey {
        self.rkey
    }

    /// The bytes in all the fragments.
    pub const fn size(&self) -> u32 {
        self.size
    }

    /// The fragments, in order.
    pub fn fragments(&self) -> impl Iterator<Item = Fragment> + use<'a> {
        let mut records = self.records;
        core::iter::from_fn(move || Fragment::parse(&mut records).ok())
    }

    pub(super) fn parse(reader: &mut Reader<'a>) -> Result<Self, ProtocolError> {
        Self::check(Rkey(reader.u32()?), reader.u32()?, reader)
    }

    fn check(rkey: Rkey, count: u32, reader: &mut Reader<'a>) -> Result<Self, ProtocolError> {
        let possible = (1..=MAX_FRAGMENTS.into()).contains(&count);
        let records = reader.records(count, Fragment::WIRE_LEN).filter(|_| possible);
        let records = records.ok_or(ProtocolError::FragmentCount)?;
        // A transfer's length comes back in a signed status.
        let (mut unread, mut size) = (records, 0i32);
        for _ in 0..count {
            let more = Fragment::parse(&mut unread)?.size;
            size = size.checked_add_unsigned(more).ok_or(ProtocolError::Overflow)?;
        }
        Ok(Self { rkey, size: size.unsigned_abs(), records })
    }

    pub(super) fn emit(&self, writer: &mut Writer<'_>) -> Option<()> {
        writer.u32(self.rkey.0)?;
        writer.u32(u32::try_from(self.records.rest.len() / Fragment::WIRE_LEN).ok()?)?;
        self.fragments().try_for_each(|fragment| fragment.emit(writer))
    }
}
