//! Ids are `u64` in every loop, and as narrow as their bound allows wherever they are stored or
//! sent. Converting a batch in cache costs far less than moving the wider bytes would.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{UInt8Type, UInt16Type, UInt32Type, UInt64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, PrimitiveArray, downcast_integer_array};
use arrow_buffer::ArrowNativeType;
use arrow_schema::DataType;

use super::tensor::Element;
use crate::hooks::HOOKS;

const _: () = assert!(usize::BITS == 64, "ids index memory");
const _: () = assert!(cfg!(target_endian = "little"), "arrays are written as they lie in memory");

/// The narrowest type for ids below `bound`.
pub fn element_below(bound: u64) -> Element {
    match bound {
        _ if HOOKS.wide_ids => Element::Uint64,
        0..=0x100 => Element::Uint8,
        0x101..=0x1_0000 => Element::Uint16,
        0x1_0001..=0x1_0000_0000 => Element::Uint32,
        _ => Element::Uint64,
    }
}

/// Packs ids below `bound` into their narrowest type.
pub fn narrow(ids: impl IntoIterator<Item = u64>, bound: u64) -> ArrayRef {
    fn pack<T: ArrowPrimitiveType>(ids: impl Iterator<Item = u64>) -> ArrayRef {
        let values: Vec<_> = ids.map(|id| T::Native::usize_as(id as usize)).collect();
        Arc::new(PrimitiveArray::<T>::new(values.into(), None))
    }
    match element_below(bound) {
        Element::Uint8 => pack::<UInt8Type>(ids.into_iter()),
        Element::Uint16 => pack::<UInt16Type>(ids.into_iter()),
        Element::Uint32 => pack::<UInt32Type>(ids.into_iter()),
        _ => pack::<UInt64Type>(ids.into_iter()),
    }
}

/// Appends the values of an integer array. Negative ones come out above every bound.
#[multiversion::multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
pub fn widen_into(array: &dyn Array, ids: &mut Vec<u64>) {
    downcast_integer_array!(
        array => ids.extend(array.values().iter().map(|id| id.as_usize() as u64)),
        DataType::Boolean => ids.extend(array.as_boolean().values().iter().map(u64::from)),
        other => unreachable!("{other} is not a type of ids"),
    )
}

pub fn widen(array: &dyn Array) -> Vec<u64> {
    let mut ids = Vec::new();
    widen_into(array, &mut ids);
    ids
}

/// The position of the first id that is not below `bound`.
#[multiversion::multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
pub fn first_outside(ids: &[u64], bound: u64) -> Option<usize> {
    // The sign bits, gathered without a branch, settle the usual case at vector speed.
    let last = bound.wrapping_sub(1);
    let suspect = ids.iter().fold(last, |signs, id| signs | id | last.wrapping_sub(*id)) >> 63 == 1;
    if suspect { ids.iter().position(|id| *id >= bound) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_id_below_any_bound_survives_packing() {
        for bound in [8, 16, 32, 63].into_iter().flat_map(|bits| [1 << bits, (1 << bits) + 1]) {
            assert_eq!(widen(&narrow([0, bound - 1], bound)), [0, bound - 1]);
        }
    }

    #[test]
    fn ids_at_the_bound_and_negative_ones_are_outside() {
        assert_eq!(first_outside(&[0, 4], 5), None);
        assert_eq!(first_outside(&[0, 5, 9], 5), Some(1));
        assert_eq!(first_outside(&[1, -1i64 as u64], 5), Some(1));
        assert_eq!(first_outside(&[0], 0), Some(0));
    }
}
