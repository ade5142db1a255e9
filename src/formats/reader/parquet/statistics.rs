//! The bounds that a footer gives for a column in each row group, where they can be trusted.

use arrow_array::{Array, ArrayRef, BooleanArray};
use arrow_schema::DataType;
use arrow_select::nullif::nullif;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::Type;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::statistics::Statistics;

use super::types::plain;
use crate::formats::tensors::cast_exactly;
use crate::table::Bounds;

/// How many values these fields, which ascend, have in all; none if any may be null.
pub fn values_without_nulls(footer: &ArrowReaderMetadata, fields: &[usize]) -> Option<u64> {
    let schema = footer.parquet_schema();
    let is_read = |leaf: &usize| fields.binary_search(&schema.get_column_root_idx(*leaf)).is_ok();
    let mut values = 0u64;
    for leaf in (0..schema.num_columns()).filter(is_read) {
        for chunk in footer.metadata().row_groups().iter().map(|group| group.column(leaf)) {
            if chunk.column_descr().max_def_level() > 0 && chunk.num_values() > 0 {
                chunk.statistics()?.null_count_opt().filter(|nulls| *nulls == 0)?;
            }
            values = values.checked_add(chunk.num_values().try_into().ok()?)?;
        }
    }
    Some(values)
}

/// Whether a value in row group `last` could be the sum of all the others of a field of numbers.
pub fn may_hold_total(footer: &ArrowReaderMetadata, field: usize, last: usize) -> bool {
    let schema = footer.parquet_schema();
    let leaf = (0..schema.num_columns()).find(|leaf| schema.get_column_root_idx(*leaf) == field);
    let range = |group: &RowGroupMetaData| {
        let found = group.column(leaf?).statistics()?;
        let [least, greatest] = match found {
            Statistics::Int32(of) => [of.min_opt()?, of.max_opt()?].map(|x| f64::from(*x)),
            Statistics::Int64(of) => [of.min_opt()?, of.max_opt()?].map(|x| *x as f64),
            Statistics::Float(of) => [of.min_opt()?, of.max_opt()?].map(|x| f64::from(*x)),
            Statistics::Double(of) => [of.min_opt()?, of.max_opt()?].map(|x| *x),
            _ => return None,
        };
        Some((least, greatest, group.num_rows() as f64 - found.null_count_opt()? as f64))
    };
    let ranges = footer.metadata().row_groups()[..=last].iter().map(range);
    let Some(ranges) = ranges.collect::<Option<Vec<_>>>() else { return true };
    let extreme = |(least, greatest, _): &(f64, f64, f64)| least.abs().max(greatest.abs());
    let total = extreme(&ranges[last]);
    if ranges.iter().any(|(least, ..)| *least < 0.0) {
        return ranges[..last].iter().all(|range| extreme(range) < total);
    }
    let least_sum =
        ranges.iter().map(|(least, greatest, values)| greatest + least * (values - 1.0));
    least_sum.sum::<f64>() - total <= 1.01 * total
}

pub fn bounds(footer: &ArrowReaderMetadata, field: usize, wanted: &DataType) -> Option<Bounds> {
    let name = footer.schema().field(field).name();
    let converter =
        StatisticsConverter::try_new(name, footer.schema(), footer.parquet_schema()).ok()?;
    let leaf = converter.parquet_column_index()?;
    let schema = footer.parquet_schema();
    if schema.get_column_root_idx(leaf) != field
        || schema.column(leaf).physical_type() == Type::INT96
    {
        return None;
    }
    let groups = footer.metadata().row_groups();
    let statistics = || groups.iter().map(|group| group.column(leaf).statistics());
    let settle = |bounds: ArrayRef, is_greatest: bool| {
        let bounds = arrow_cast::cast(&bounds, &plain(bounds.data_type())).ok()?;
        let is_doubtful = statistics().map(|found| {
            // Old writers ordered bytes as signed. NaN is above all numbers, and left out of bounds.
            let found = found.filter(|found| !found.is_min_max_deprecated());
            let hides_nan =
                |count: Option<u64>| is_greatest && wanted.is_floating() && count != Some(0);
            Some(found.is_none_or(|found| hides_nan(found.nan_count_opt())))
        });
        let mut bounds = nullif(&bounds, &BooleanArray::from_iter(is_doubtful)).ok()?;
        if bounds.data_type().is_floating() {
            let floats = arrow_cast::cast(&bounds, &DataType::Float64).ok()?;
            let floats: &arrow_array::Float64Array = floats.as_any().downcast_ref()?;
            bounds = nullif(&bounds, &BooleanArray::from_unary(floats, f64::is_nan)).ok()?;
        }
        if bounds.data_type() == wanted { Some(bounds) } else { cast_exactly(&bounds, wanted).ok() }
    };
    let nulls = Vec::from_iter(statistics().map(|found| found?.null_count_opt()));
    let rows = groups.iter().map(|group| Some(group.num_rows() as u64));
    Some(Bounds {
        least: settle(converter.row_group_mins(groups).ok()?, false)?,
        greatest: settle(converter.row_group_maxes(groups).ok()?, true)?,
        may_have_nulls: nulls.iter().map(|nulls| *nulls != Some(0)).collect(),
        may_have_values: nulls.iter().zip(rows).map(|(nulls, rows)| *nulls != rows).collect(),
        is_constant: false,
    })
}
