//! A column's values with their rows, in buckets where equal ones meet.

use arrow_schema::DataType;

use crate::dataflow::hashed::Hashed;
use crate::dataflow::spread::Spread;
use crate::dataflow::{Keyed, Scan, Worker};
use crate::error::Result;
use crate::sql;
use crate::table::{Batch, Table, ids};

/// The rows of each bucket ascend.
pub fn buckets_with_rows(
    worker: &Worker,
    values: &Table,
    key_type: &DataType,
    buckets: usize,
) -> Result<Spread> {
    let with_rows = |start: u64, batch: Batch| {
        let rows = ids::narrow(start..start + batch.rows() as u64, values.rows);
        Result::<_>::Ok(Batch(vec![sql::cast(&batch.0[0], key_type, false)?, rows]))
    };
    Spread::new(worker, buckets, values.rows, with_rows(0, values.no_rows()?)?, |push| {
        values.scan(worker, "spreading", &mut |start, batch| {
            let batch = with_rows(start, batch)?;
            push(Keyed { parts: Hashed::of(&batch.0[..1])?.buckets(buckets), batch })
        })
    })
}

/// Takes a batch of a bucket apart.
pub fn keys_and_rows(batch: Batch) -> Result<(Hashed, Vec<u64>)> {
    Ok((Hashed::of(&batch.0[..1])?, ids::widen(&batch.0[1])))
}
