//! A whole relation in the order of compressed sparse columns, with each list in time order.

use std::ops::Range;

use super::edges::{DESTINATION, SOURCE};
use crate::dataflow::{Order, Rows, Worker, ascends, gather, sort_into_table};
use crate::error::Result;
use crate::store::{read, read_below};
use crate::table::{Batch, Column, Table, ids};

/// The times of one type's nodes, as 64-bit integers.
pub struct NodeTimes {
    pub column: Column,
    /// Whether the nodes are numbered by time.
    pub do_ascend: bool,
}

/// The edges of a relation by destination, and then by their source's time. Ties keep their order.
pub struct Csc {
    pub destinations: Column,
    pub sources: Column,
    pub features: Vec<Column>,
}

impl Csc {
    /// `edges` has the sources, the destinations and then any features. It is taken as it is.
    pub fn of_sorted(edges: &Table) -> Self {
        let [sources, destinations] = [0, 1].map(|at| edges.columns[at].clone());
        Self { destinations, sources, features: edges.columns[2..].to_vec() }
    }

    /// Sorts such edges, unless they are in order. `nodes` counts the possible sources and
    /// destinations, and `times` are those of the sources. It is a resumable operation.
    pub fn sort(
        worker: &Worker,
        edges: &Table,
        nodes: [u64; 2],
        times: Option<&NodeTimes>,
    ) -> Result<Self> {
        let given = Self::of_sorted(edges);
        let (is_in_order, times_to_sort_by) = match times {
            // No list has two edges.
            _ if ascends(worker, &given.destinations, 1)? => (true, None),
            Some(times) if !(times.do_ascend && ascends(worker, &given.sources, 0)?) => {
                (false, Some(&times.column))
            }
            _ => (ascends(worker, &given.destinations, 0)?, None),
        };
        if is_in_order {
            for row in [0, edges.rows.saturating_sub(1)] {
                read_below(&given.destinations, row..edges.rows.min(row + 1), nodes[1])?;
            }
            return Ok(given);
        }

        let mut edge_times = None;
        if let Some(times) = times_to_sort_by {
            let times = Table::new(nodes[0], vec![times.clone()]);
            edge_times = Some(gather(worker, &worker.scratch, &given.sources, &times)?);
        }
        let read_edges = |rows: Range<u64>| {
            let end = |column, bound| -> Result<_> {
                Ok(ids::narrow(read_below(column, rows.clone(), bound)?, bound))
            };
            let destinations = end(&given.destinations, nodes[1])?;
            let mut columns = Vec::new();
            if let Some(times) = &edge_times {
                columns.extend([destinations.clone(), read(&times.columns[0], rows.clone())?]);
            }
            columns.extend([destinations, end(&given.sources, nodes[0])?]);
            for feature in &given.features {
                columns.push(read(feature, rows.clone())?);
            }
            Ok(Batch(columns))
        };
        let order = if edge_times.is_some() { Order::by_first(2) } else { Order::by_id() };
        let mut schema = Column::ids(&[DESTINATION, SOURCE]);
        schema.extend(edges.schema().split_off(2));
        let rows = Rows { like: edges, read: &read_edges };
        let mut sorted = sort_into_table(worker, &worker.scratch, schema, &rows, &order)?;
        if let Some(times) = &edge_times {
            worker.discard(times)?;
        }
        sorted.columns.swap(0, 1);
        Ok(Self::of_sorted(&sorted))
    }
}
