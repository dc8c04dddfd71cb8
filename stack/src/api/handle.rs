//! The name of a backend's object, which every token holds.

/// A backend's name for one of its objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[doc(hidden)]
pub struct Handle {
    /// Tells this NIC's handles from any other's.
    pub nic: u32,
    /// The object's row in the table of its kind. Rows are reused, so indices stay small.
    pub index: u32,
    /// Tells the object from earlier ones in the same row.
    pub generation: u32,
}
