//! The estimate of columns that are arranged.

use crate::table::{Column, Table};

/// An estimate of the same columns for this many rows.
pub fn resized(table: &Table, rows: u64) -> Table {
    let planned = |column: &Column| {
        let bytes = rows.saturating_mul(column.bytes() / table.rows.max(1));
        Column::planned(&column.name, column.data_type.clone(), rows, bytes)
    };
    Table::new(rows, table.columns.iter().map(planned).collect())
}
