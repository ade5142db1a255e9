use arrow_array::BooleanArray;

use super::edge_table::{EdgeTable, NumberedEdges};
use crate::dataflow::IdLookup;
use crate::graph::{Edges, peel};
use crate::stages::prelude::*;
use crate::store::{read_batch, read_ids};

/// Keeps the rows of an edge table whose ends are both in its [k-core](tables.md#graph-filters), in their
/// order. Every row counts as an edge, so drop repeats first.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct KCore {
    /// The column of source ids.
    source: String,
    /// The column of destination ids.
    destination: String,
    /// The fewest edges that a node must keep. With two, such as `[5, 10]`, each end has ids of its own.
    k: Least,
    /// With two different types, each end has ids of its own.
    #[serde(default)]
    source_type: String,
    /// The destinations' type.
    #[serde(default)]
    destination_type: String,
    /// Say that both ends are one kind of thing, whatever their columns' names.
    #[serde(default)]
    homogeneous: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a count, or one for the sources and one for the destinations"
)]
enum Least {
    Both(u64),
    Each([u64; 2]),
}

pub static INTERFACE: Interface = Interface::new(
    "k_core",
    &[Port::one("rows", "One table, with a row for each edge.")],
    &[Port::one("rows", "The rows that are kept.").of(Holds::AsInput)],
);

impl KCore {
    fn edge_table(&self) -> Result<EdgeTable<'_>, Fault> {
        let columns = [&self.source[..], &self.destination];
        let types = [&self.source_type[..], &self.destination_type];
        let mut table = EdgeTable::new(columns, types, self.homogeneous)?;
        if matches!(self.k, Least::Each(_)) && table.spaces.is_none() {
            if table.is_stated {
                return Err(Fault::new(&["k"], "ends of one type have one `k`"));
            }
            table.spaces = Some(columns);
        }
        Ok(table)
    }

    fn checked(&self) -> EdgeTable<'_> {
        self.edge_table().unwrap_or_else(|_| unreachable!("it was checked"))
    }

    fn keep(&self, context: &Context, input: &Dataset) -> Result<Table> {
        let worker = &context.worker;
        let NumberedEdges { edges, ids, nulls } = self.checked().number(worker, input)?;
        let edges = Edges::of(&edges)?;
        let [of_first_space, of_second] = match self.k {
            Least::Both(k) => [k; 2],
            Least::Each(each) => each,
        };
        let least = |node: u64| match node < ids[0].rows {
            _ if nulls.contains(&node) => u64::MAX,
            true => of_first_space,
            false => of_second,
        };
        let core = worker.step("core", || peel(worker, &edges, least))?;
        let core =
            IdLookup::load(worker, "the core", (core.rows(), 2), 0, |rows| read_ids(&core, rows))?;
        let table = input.tables[0].with_spellings_apart();
        let kept = worker.compute_pure(&context.outputs[0], &table, table.schema(), |rows| {
            let stay = |end: usize| core.get(worker, &edges.read_ends(end, rows.clone())?);
            let both = stay(0)?.into_iter().zip(stay(1)?).map(|(a, b)| a & b == 1);
            read_batch(&table, rows.clone())?.filter(&BooleanArray::from(Vec::from_iter(both)))
        })?;
        context.record("dropped_rows", table.rows - kept.rows);
        if kept.rows == 0 && table.rows > 0 {
            context.warn("no row is left; lower `k`".to_owned());
        } else if !nulls.is_empty() {
            context.warn("the rows with a null end are left out".to_owned());
        }
        Ok(kept.with_spellings_joined())
    }
}

impl Operator for KCore {
    fn check(&self) -> Result<(), Fault> {
        self.edge_table().map(drop)
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let input = inputs.one("rows");
        self.checked().planned_ids(input)?;
        let kept = input.rearrange(|table| Ok(table.planned_with_rows(table.rows)))?;
        let estimate = Estimate::of([Dataset { estimated: true, ..kept }]);
        Ok(estimate.spilling(input.rows().saturating_mul(40)))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let input = inputs.one("rows");
        let keep = |_, _: &Table| context.worker.resumable("core", || self.keep(context, input));
        Ok(vec![input.map(keep)?.without_alignment()])
    }
}
