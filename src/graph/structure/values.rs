//! Some values of an array of integers.

use std::borrow::Cow;

use crate::table::tensor::Element;

/// Some consecutive values of an array.
pub enum Values<'v> {
    Each(&'v [u64]),
    /// One value, this many times.
    Same(u64, usize),
}

impl Values<'_> {
    /// As little-endian integers of this type.
    pub fn bytes(&self, element: Element) -> Cow<'_, [u8]> {
        fn narrowed<const N: usize>(values: &[u64]) -> Vec<u8> {
            let low = |value: &u64| std::array::from_fn::<u8, N, _>(|at| value.to_le_bytes()[at]);
            values.iter().map(low).collect::<Vec<_>>().into_flattened()
        }
        match (self, element.bytes()) {
            (Self::Same(value, count), bytes) => value.to_le_bytes()[..bytes].repeat(*count).into(),
            (Self::Each(values), 1) => narrowed::<1>(values).into(),
            (Self::Each(values), 2) => narrowed::<2>(values).into(),
            (Self::Each(values), 4) => narrowed::<4>(values).into(),
            (Self::Each(values), _) => bytemuck::cast_slice(values).into(),
        }
    }
}
