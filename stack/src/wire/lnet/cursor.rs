//! Reading and writing fields in a byte order that is known only at run time.

use super::ProtocolError;

/// The order in which a sender writes its numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Order {
    /// The least significant byte first.
    Little,
    /// The most significant byte first.
    Big,
}

impl Order {
    /// Turns little-endian bytes into this order, and back.
    fn arrange<const N: usize>(self, mut bytes: [u8; N]) -> [u8; N] {
        if self == Self::Big {
            bytes.reverse();
        }
        bytes
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Reader<'a> {
    pub(super) rest: &'a [u8],
    pub(super) order: Order,
}

impl<'a> Reader<'a> {
    /// Reads on from `magic`, in the order in which that is written.
    pub(super) fn after(magic: u32, bytes: &'a [u8]) -> Result<Self, ProtocolError> {
        let (first, rest) = bytes.split_first_chunk().ok_or(ProtocolError::Short)?;
        let orders = [Order::Little, Order::Big];
        let order = orders.into_iter().find(|order| order.arrange(*first) == magic.to_le_bytes());
        Ok(Self { rest, order: order.ok_or(ProtocolError::Magic)? })
    }

    pub(super) fn bytes<const N: usize>(&mut self) -> Result<[u8; N], ProtocolError> {
        let (first, rest) = self.rest.split_first_chunk().ok_or(ProtocolError::Short)?;
        self.rest = rest;
        Ok(*first)
    }

    /// The next `count` records of `size` bytes, if they are all there.
    pub(super) fn records(&mut self, count: u32, size: usize) -> Option<Self> {
        let (records, rest) = self.rest.split_at_checked((count as usize).checked_mul(size)?)?;
        self.rest = rest;
        Some(Self { rest: records, order: self.order })
    }
}

pub(super) struct Writer<'a> {
    pub(super) rest: &'a mut [u8],
    pub(super) order: Order,
}

impl Writer<'_> {
    pub(super) fn bytes<const N: usize>(&mut self, bytes: [u8; N]) -> Option<()> {
        crate::wire::put(&mut self.rest, bytes)
    }
}

macro_rules! numbers {
    ($($number:ident),*) => {
        impl Reader<'_> {$(
            pub(super) fn $number(&mut self) -> Result<$number, ProtocolError> {
                self.bytes().map(|bytes| $number::from_le_bytes(self.order.arrange(bytes)))
            }
        )*}

        impl Writer<'_> {$(
            pub(super) fn $number(&mut self, value: $number) -> Option<()> {
                self.bytes(self.order.arrange(value.to_le_bytes()))
            }
        )*}
    };
}
numbers!(u8, u16, u32, i32, u64);
