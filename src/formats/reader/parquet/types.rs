//! The types in which columns are decoded, and those in which they are passed on.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type;
use parquet::schema::types::SchemaDescriptor;

use crate::error::Result;
use crate::table::strings_of_views;

/// One spelling for types that hold the same values, so that files of different writers agree.
pub fn plain(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Dictionary(_, values) => plain(values),
        DataType::LargeUtf8 | DataType::Utf8View => DataType::Utf8,
        DataType::LargeBinary | DataType::BinaryView => DataType::Binary,
        DataType::List(item) | DataType::LargeList(item) => {
            DataType::new_list(plain(item.data_type()), true)
        }
        DataType::FixedSizeList(item, length) => {
            DataType::new_fixed_size_list(plain(item.data_type()), *length, true)
        }
        DataType::Struct(fields) => {
            let field = |field: &FieldRef| Field::new(field.name(), plain(field.data_type()), true);
            DataType::Struct(fields.iter().map(field).collect())
        }
        other => other.clone(),
    }
}

/// A decoded column in its `plain` type.
pub fn into_plain(array: &ArrayRef) -> Result<ArrayRef> {
    match array.as_string_view_opt() {
        Some(views) if views.null_count() == 0 => Ok(Arc::new(strings_of_views(views)?)),
        _ => Ok(arrow_cast::cast(array, &plain(array.data_type()))?),
    }
}

/// For each field, whether it holds Spark's INT96 times.
pub fn int96(schema: &SchemaDescriptor) -> Vec<bool> {
    let mut found = vec![false; schema.root_schema().get_fields().len()];
    for (leaf, column) in schema.columns().iter().enumerate() {
        found[schema.get_column_root_idx(leaf)] |= column.physical_type() == Type::INT96;
    }
    found
}

/// INT96 reaches far beyond the years 1677 to 2262, outside which nanoseconds wrap round.
pub fn decoded(data_type: &DataType, int96: bool) -> DataType {
    let field = |field: &FieldRef| {
        Arc::new(field.as_ref().clone().with_data_type(decoded(field.data_type(), int96)))
    };
    match data_type {
        DataType::Timestamp(TimeUnit::Nanosecond, zone) if int96 => {
            DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        DataType::List(item) => DataType::List(field(item)),
        DataType::Map(entries, sorted) => DataType::Map(field(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        other => other.clone(),
    }
}

/// Strings are decoded as views into their pages, so a long one that a dictionary repeats is not
/// copied before [`cut`] has seen it.
pub fn for_decoding(
    footer: &ArrowReaderMetadata,
    in_nanoseconds: &[usize],
) -> parquet::errors::Result<ArrowReaderMetadata> {
    let fields = footer.schema().fields().iter().zip(int96(footer.parquet_schema())).enumerate();
    let fields = fields.map(|(at, (field, int96))| {
        field.as_ref().clone().with_data_type(match plain(field.data_type()) {
            DataType::Utf8 => DataType::Utf8View,
            DataType::Binary => DataType::BinaryView,
            _ => decoded(field.data_type(), int96 && !in_nanoseconds.contains(&at)),
        })
    });
    let schema = Schema::new(fields.collect::<Vec<_>>());
    let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
    ArrowReaderMetadata::try_new(footer.metadata().clone(), options)
}

/// Stretches of rows whose strings take about `bytes`.
pub fn cut(batch: &RecordBatch, bytes: usize) -> Vec<Range<usize>> {
    let views = batch.columns().iter().filter_map(|array| {
        let strings = array.as_string_view_opt().map(|strings| strings.views());
        strings.or(array.as_binary_view_opt().map(|strings| strings.views()))
    });
    let views: Vec<_> = views.collect();
    let bytes_of = |views: &[u128]| views.iter().map(|view| *view as u32 as usize).sum::<usize>();
    if batch.num_rows() > 0 && views.iter().map(|views| bytes_of(views)).sum::<usize>() < bytes {
        return Vec::from_iter(std::iter::once(0..batch.num_rows()));
    }
    let mut stretches = Vec::new();
    let mut start = 0;
    let mut taken = 0;
    for row in (0..batch.num_rows()).filter(|_| !views.is_empty()) {
        // A view starts with its string's length.
        taken += views.iter().map(|views| views[row] as u32 as usize).sum::<usize>();
        if taken >= bytes {
            stretches.push(std::mem::replace(&mut start, row + 1)..row + 1);
            taken = 0;
        }
    }
    stretches.extend((start < batch.num_rows()).then_some(start..batch.num_rows()));
    stretches
}
