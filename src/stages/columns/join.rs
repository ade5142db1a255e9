use arrow_schema::DataType;
use indexmap::IndexSet;

use super::union::{planned_union, unite};
use crate::dataflow::{self, How, Side, Worker};
use crate::source::{Stream, keys};
use crate::sql::name_of;
use crate::stages::prelude::*;

/// Joins two tables on equal keys. The result has the left rows in their order, each with its
/// matches in the order of the right rows. A key with a null matches nothing.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Join {
    /// The key's columns.
    on: Names,
    /// The key's columns in the right table, if they have other names there.
    #[serde(default)]
    right_on: Names,
    /// `inner` gives a row for each match. `left` also keeps the rows without one, with nulls. `full`
    /// then adds the right rows without one, with their keys in the columns of `on`. `semi` keeps
    /// just the left rows that have a match, and `anti` those that have none.
    #[serde(default)]
    how: JoinKind,
    /// The right columns to add. All but the key's, if left out.
    #[serde(default)]
    columns: Names,
    /// Goes before the names of the added columns.
    #[serde(default)]
    prefix: String,
    /// Which of several right tables to join.
    table: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum JoinKind {
    #[default]
    Inner,
    Left,
    #[serde(alias = "outer")]
    Full,
    Semi,
    Anti,
}

impl JoinKind {
    /// What becomes of the left rows.
    fn of_left(self) -> How {
        match self {
            Self::Inner => How::Inner,
            Self::Left | Self::Full => How::Left,
            Self::Semi => How::Semi,
            Self::Anti => How::Anti,
        }
    }
}

pub static INTERFACE: Interface = Interface::new(
    "join",
    &[Port::one("left", "Any tables."), Port::one("right", "The table to join to each.")],
    &[Port::one("rows", "The left columns, and then the added ones.").of(Holds::AsInput)],
)
.revised(&[keys::FLOATS_ARE_NO_KEYS]);

/// The stage's work on one left table.
struct Pairing {
    /// Both have their spellings apart. Keys that are made for the join may follow those.
    left: Table,
    right: Table,
    /// How many of the left columns go into the result.
    left_width: usize,
    left_keys: Vec<usize>,
    /// The right columns that are read, and the positions among them of the key and the added ones.
    needed: Vec<usize>,
    right_keys: Vec<usize>,
    fetched: Vec<usize>,
    key_types: Vec<DataType>,
    /// An estimate, in which each left row has one match.
    planned: Table,
}

/// The type in which two columns are compared.
fn key_type(left: &Column, right: &Column) -> Result<DataType> {
    keys::comparison_type(left, right).ok_or_else(|| {
        let [a, b] =
            [left, right].map(|key| format!("`{}` is {}", key.name, name_of(&key.data_type)));
        let doubt = left.doubt.as_ref().or(right.doubt.as_ref());
        let doubt = doubt.map(|doubt| format!(". {doubt}")).unwrap_or_default();
        error!(
            Plan,
            "on the left {a}, and on the right {b}; convert one with CAST in a `select`{doubt}"
        )
    })
}

impl Join {
    fn pair(&self, left: &Table, right: &Dataset) -> Result<Pairing> {
        let whole = right.choose(self.table.as_deref())?;
        let on_right =
            |names: &Names| whole.positions(&names.0).map_err(|e| e.within("its input `right`"));
        let left_keys = left.positions(&self.on.0).map_err(|e| e.within("its input `left`"))?;
        let keys = on_right(self.right_key())?;
        let key_types = left_keys
            .iter()
            .zip(&keys)
            .map(|(a, b)| key_type(&left.columns[*a], &whole.columns[*b]));
        let key_types = key_types.collect::<Result<_>>()?;

        let mut added = on_right(&self.columns)?;
        if added.is_empty() && self.how.of_left().fetches() {
            added.extend((0..whole.columns.len()).filter(|at| !keys.contains(at)));
        }
        let (left, right) = (left.with_spellings_apart(), whole.with_spellings_apart());
        added.extend(Vec::from_iter(added.iter().filter_map(|&at| right.spelling_of(at))));
        let planned = |&at: &usize| {
            let column = &right.columns[at];
            let name = format!("{}{}", self.prefix, column.name);
            let bytes = (column.bytes() / right.rows.max(1)).saturating_mul(left.rows);
            column.planned_as(&name, left.rows, bytes)
        };
        let planned = Table { cuts: None, ..left.planned_copy() }
            .with_columns(added.iter().map(planned))
            .map_err(|cause| error!(Plan, "{cause}; set `prefix`, or choose `columns`"))?;

        let mut needed = IndexSet::new();
        let right_keys = keys.iter().map(|&at| needed.insert_full(at).0).collect();
        let fetched = added.iter().map(|&at| needed.insert_full(at).0).collect();
        let needed = needed.into_iter().collect();
        let left_width = left.columns.len();
        Ok(Pairing {
            left,
            right,
            left_width,
            left_keys,
            needed,
            right_keys,
            fetched,
            key_types,
            planned,
        })
    }
}

impl Join {
    /// Joins one table of the left input.
    fn join(
        &self,
        context: &Context,
        [left, right]: [&Dataset; 2],
        table: &Table,
    ) -> Result<Table> {
        let worker = &context.worker;
        let mut pairing = self.pair(table, right)?;
        pairing.spell_keys(worker, [left, right], [table, right.choose(self.table.as_deref())?])?;
        let left_rows = Stream::open(worker, left, &pairing.left, &pairing.left_columns())?;
        let right_rows = Stream::open(worker, right, &pairing.right, &pairing.needed)?;
        let join = dataflow::Join {
            left: Side { rows: &left_rows, keys: &pairing.left_keys },
            right: Side { rows: &right_rows, keys: &pairing.right_keys },
            key_types: &pairing.key_types,
            fetched: &pairing.fetched,
            how: self.how.of_left(),
        };
        let schema = pairing.planned.schema();
        let joined = join.run(worker, &context.outputs[0], schema, &mut |mut batch| {
            batch.0.drain(pairing.left_width..pairing.left.columns.len());
            batch
        })?;
        Ok(joined.with_spellings_joined())
    }

    fn right_key(&self) -> &Names {
        if self.right_on.0.is_empty() { &self.on } else { &self.right_on }
    }

    /// The join that finds the right rows which match none of the left table with this name.
    fn mirrored(&self, left_table: &str) -> Self {
        Self {
            on: self.right_key().clone(),
            right_on: self.on.clone(),
            how: JoinKind::Anti,
            columns: Names::default(),
            prefix: String::new(),
            table: Some(left_table.to_owned()),
        }
    }

    /// Some right rows, with the columns that they have in the result and under those names.
    fn as_result(&self, left: &Table, right: &Table) -> Result<Table> {
        let keys = right.positions(&self.right_key().0)?;
        let mut columns = Vec::new();
        for (&at, in_left) in keys.iter().zip(left.positions(&self.on.0)?) {
            columns.push(Column {
                name: left.columns[in_left].name.clone(),
                ..right.columns[at].clone()
            });
        }
        let mut added = right.positions(&self.columns.0)?;
        if added.is_empty() {
            added.extend((0..right.columns.len()).filter(|at| !keys.contains(at)));
        }
        for column in added.into_iter().map(|at| &right.columns[at]) {
            columns
                .push(Column { name: format!("{}{}", self.prefix, column.name), ..column.clone() });
        }
        Table::new(right.rows, Vec::new()).with_columns(columns)
    }

    /// A full join is a left join, and then the right rows that an anti-join keeps.
    fn with_unmatched(
        &self,
        context: &Context,
        [left, right]: [&Dataset; 2],
        at: usize,
        joined: &Table,
    ) -> Result<Table> {
        let worker = &context.worker;
        let (name, table) = left.tables.get_index(at).expect("it has been joined");
        let right_table = right.choose(self.table.as_deref())?;
        let find = || self.mirrored(name).join(context, [right, left], right_table);
        let unmatched = self.as_result(table, &worker.step("unmatched", find)?)?;
        unite(worker, &context.outputs[0], &[joined, &unmatched])
    }
}

impl Pairing {
    /// Makes the keys that came from text compare by their spelling. `inputs` are the two sides,
    /// and `tables` theirs, with their spellings joined.
    fn spell_keys(
        &mut self,
        worker: &Worker,
        inputs: [&Dataset; 2],
        tables: [&Table; 2],
    ) -> Result<()> {
        for key in 0..self.key_types.len() {
            let positions = [self.left_keys[key], self.needed[self.right_keys[key]]];
            let columns = [0, 1].map(|side| &tables[side].columns[positions[side]]);
            for side in [0, 1] {
                keys::refuse_rounded(worker, inputs[side], tables[side], positions[side])?;
                // A cast gives the text of the others.
                let column = columns[side];
                let needs_text = column.spelling.is_some() || column.data_type.is_floating();
                if self.key_types[key] == DataType::Utf8 && needs_text && inputs[side].is_stored() {
                    let position = self.add(side, keys::as_text(worker, column)?);
                    self.keys(side)[key] = position;
                }
            }
            let are_numbers_of_text = |side: usize| {
                let column = columns[side];
                column.is_guessed && column.data_type.is_numeric() && inputs[side].is_stored()
            };
            let is_spelt = columns.into_iter().any(keys::has_spelt_numbers);
            if are_numbers_of_text(0) && are_numbers_of_text(1) && is_spelt {
                let is_exact =
                    columns.iter().all(|c| c.spelling.is_some() && c.data_type.is_floating());
                for side in [0, 1] {
                    let digits = keys::digits(worker, columns[side], is_exact)?;
                    let position = self.add(side, digits);
                    self.keys(side).push(position);
                }
                self.key_types.push(DataType::Utf8);
            }
        }
        Ok(())
    }

    fn keys(&mut self, side: usize) -> &mut Vec<usize> {
        if side == 0 { &mut self.left_keys } else { &mut self.right_keys }
    }

    /// Gives a side one more column, and returns its position among those that are read.
    fn add(&mut self, side: usize, column: Column) -> usize {
        if side == 0 {
            self.left.columns.push(column);
            return self.left.columns.len() - 1;
        }
        self.needed.push(self.right.columns.len());
        self.right.columns.push(column);
        self.needed.len() - 1
    }

    fn left_columns(&self) -> Vec<usize> {
        (0..self.left.columns.len()).collect()
    }
}

impl Operator for Join {
    fn access(&self) -> Access {
        Access::Scan
    }

    fn check(&self) -> Result<(), Fault> {
        self.on.require("on")?;
        if ![0, self.on.0.len()].contains(&self.right_on.0.len()) {
            return Err(Fault::new(&["right_on"], "expected as many columns as `on` has"));
        }
        if !self.how.of_left().fetches() && !self.columns.0.is_empty() {
            return Err(Fault::new(&["columns"], "`semi` and `anti` add no columns"));
        }
        Ok(())
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let [left, right] = ["left", "right"].map(|port| inputs.one(port));
        let mut readers = 0;
        let mut spill = 0;
        let output = left.map(|_, table| {
            let pairing = self.pair(table, right)?;
            readers = Stream::memory(left, &pairing.left_columns())
                + Stream::memory(right, &pairing.needed);
            spill = spill.max(pairing.right.bytes().saturating_add(pairing.planned.bytes()));
            let joined = pairing.planned.with_spellings_joined();
            if self.how != JoinKind::Full {
                return Ok(joined);
            }
            let whole = right.choose(self.table.as_deref())?;
            readers += Stream::memory(right, &Vec::from_iter(0..whole.columns.len()));
            planned_union(&[&joined, &self.as_result(table, whole)?])
        })?;
        let estimate = Estimate::of([Dataset { estimated: true, ..output.without_alignment() }]);
        Ok(estimate.holding_beside_work(readers).spilling(spill))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let [left, right] = ["left", "right"].map(|port| inputs.one(port));
        let join = |at: usize, table: &Table| {
            let join = || self.join(context, [left, right], table);
            worker.resumable(&format!("table {at}"), || {
                let joined = worker.step("joined", join)?;
                match self.how {
                    JoinKind::Full => self.with_unmatched(context, [left, right], at, &joined),
                    _ => Ok(joined),
                }
            })
        };
        Ok(vec![left.map(join)?.without_alignment()])
    }
}
