use arrow_schema::DataType;
use indexmap::IndexSet;

use crate::dataflow::{self, Collector, How, Side};
use crate::sql::{common_type, name_of};
use crate::stages::prelude::*;
use crate::stages::source::Stream;
use crate::table::length;

/// Joins two tables on equal keys. The result has the left rows in their order, each with its
/// matches in the order of the right rows. A key with a null matches nothing.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Join {
    /// The key's columns.
    on: Names,
    /// The key's columns in the right table, if they have other names there.
    #[serde(default)]
    right_on: Names,
    /// `inner` gives a row for each match. `left` also keeps the rows without one, with nulls. `semi`
    /// keeps just the left rows that have a match, and `anti` those that have none.
    #[serde(default)]
    how: How,
    /// The right columns to add. All but the key's, if left out.
    #[serde(default)]
    columns: Names,
    /// Goes before the names of the added columns.
    #[serde(default)]
    prefix: String,
    /// Which of several right tables to join.
    table: Option<String>,
}

pub static INTERFACE: Interface = Interface::new(
    "join",
    &[Port::one("left", "Any tables."), Port::one("right", "The table to join to each.")],
    &[Port::one("rows", "The left columns, and then the added ones.")],
);

/// The stage's work on one left table. Both tables have their spellings apart.
struct Pairing<'a> {
    left: &'a Table,
    left_keys: Vec<usize>,
    right: Table,
    /// The right columns that are read, and the positions among them of the key and the added ones.
    needed: Vec<usize>,
    right_keys: Vec<usize>,
    fetched: Vec<usize>,
    key_types: Vec<DataType>,
    /// An estimate, in which each left row has one match.
    planned: Table,
}

/// Each side is a table, and a column of its key.
fn key_type(sides: [(&Table, usize); 2]) -> Result<DataType> {
    let [left, right] = sides.map(|(table, at)| &table.columns[at]);
    let [a, b] = sides.map(|(table, at)| match &table.columns[at].data_type {
        // A text without rows does not show its types.
        DataType::Utf8 if table.rows == 0 => &DataType::Null,
        known => known,
    });
    match common_type(a, b) {
        Some(DataType::Null) => Ok(left.data_type.clone()),
        // Large ids would meet in a narrow float.
        Some(common) if common.is_floating() => Ok(DataType::Float64),
        Some(common) => Ok(common),
        None => {
            let [a, b] =
                [left, right].map(|key| format!("`{}` is {}", key.name, name_of(&key.data_type)));
            let doubt = left.doubt.as_ref().or(right.doubt.as_ref());
            let doubt = doubt.map(|doubt| format!(". {doubt}")).unwrap_or_default();
            bail!(
                Plan,
                "on the left {a}, and on the right {b}; convert one with CAST in a `select`{doubt}"
            )
        }
    }
}

impl Join {
    fn pair<'a>(&self, left: &'a Table, right: &Dataset) -> Result<Pairing<'a>> {
        let whole = right.choose(self.table.as_deref())?;
        let on_right =
            |names: &Names| whole.positions(&names.0).map_err(|e| e.within("its input `right`"));
        let left_keys = left.positions(&self.on.0).map_err(|e| e.within("its input `left`"))?;
        let keys = on_right(if self.right_on.0.is_empty() { &self.on } else { &self.right_on })?;
        let key_types =
            left_keys.iter().zip(&keys).map(|(a, b)| key_type([(left, *a), (whole, *b)]));
        let key_types = key_types.collect::<Result<_>>()?;

        let mut added = on_right(&self.columns)?;
        if added.is_empty() && self.how.fetches() {
            added.extend((0..whole.columns.len()).filter(|at| !keys.contains(at)));
        }
        let right = whole.with_spellings_apart();
        added.extend(Vec::from_iter(added.iter().filter_map(|&at| right.spelling_of(at))));
        let planned = |&at: &usize| {
            let column = &right.columns[at];
            let name = format!("{}{}", self.prefix, column.name);
            let bytes = (column.bytes() / right.rows.max(1)).saturating_mul(left.rows);
            let planned = Column::planned(&name, column.data_type.clone(), left.rows, bytes);
            Column { doubt: column.doubt.clone(), ..planned }
        };
        let mut copy = Table { cuts: None, ..left.planned_copy() };
        copy.columns
            .iter_mut()
            .zip(&left.columns)
            .for_each(|(copy, own)| copy.doubt = own.doubt.clone());
        let planned = copy
            .with_columns(added.iter().map(planned))
            .map_err(|cause| error!(Plan, "{cause}; set `prefix`, or choose `columns`"))?;

        let mut needed = IndexSet::new();
        let right_keys = keys.iter().map(|&at| needed.insert_full(at).0).collect();
        let fetched = added.iter().map(|&at| needed.insert_full(at).0).collect();
        let needed = needed.into_iter().collect();
        Ok(Pairing { left, left_keys, right, needed, right_keys, fetched, key_types, planned })
    }
}

impl Pairing<'_> {
    fn left_columns(&self) -> Vec<usize> {
        (0..self.left.columns.len()).collect()
    }
}

impl Operator for Join {
    fn check(&self) -> Result<(), Fault> {
        self.on.require("on")?;
        if ![0, self.on.0.len()].contains(&self.right_on.0.len()) {
            return Err(Fault::new(&["right_on"], "expected as many columns as `on` has"));
        }
        if !self.how.fetches() && !self.columns.0.is_empty() {
            return Err(Fault::new(&["columns"], "`semi` and `anti` add no columns"));
        }
        Ok(())
    }

    fn streams(&self) -> bool {
        true
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let [left, right] = ["left", "right"].map(|port| inputs.one(port));
        let mut readers = 0;
        let mut spill = 0;
        let output = left.rearrange(|table| {
            let pairing = self.pair(table, right)?;
            readers = Stream::memory(left, &pairing.left_columns())
                + Stream::memory(right, &pairing.needed);
            spill = spill.max(pairing.right.bytes().saturating_add(pairing.planned.bytes()));
            Ok(pairing.planned)
        })?;
        let estimate = Estimate::of([Dataset { estimated: true, ..output }]);
        Ok(estimate.holding_beside_work(readers).spilling(spill))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let [left, right] = ["left", "right"].map(|port| inputs.one(port));
        let output = left.rearrange(|table| {
            let pairing = self.pair(table, right)?;
            let left_rows = Stream::open(worker, left, table, &pairing.left_columns(), None)?;
            let right_rows = Stream::open(worker, right, &pairing.right, &pairing.needed, None)?;
            let join = dataflow::Join {
                left: Side { rows: &left_rows, keys: &pairing.left_keys },
                right: Side { rows: &right_rows, keys: &pairing.right_keys },
                key_types: &pairing.key_types,
                fetched: &pairing.fetched,
                how: self.how,
            };
            let mut collector = Collector::new(worker, &context.outputs[0]);
            collector.expect(length(&worker.share(table.rows)));
            join.run(worker, &mut |place, batch| collector.push(place, &batch))?;
            collector.finish(pairing.planned.schema())
        })?;
        Ok(vec![output])
    }
}
