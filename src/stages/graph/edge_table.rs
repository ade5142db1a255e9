//! A table of edges under the user's own ids, as the graph filters take it, and the numbering of its ends.

use indexmap::IndexMap;

use crate::dataflow::{Least, Numbered, Worker, number_strings};
use crate::formats::encode::as_text;
use crate::graph::{DESTINATION, SOURCE, name_two_kinds};
use crate::source::{fault_in_row, keys};
use crate::stages::columns::union::{planned_union, unite};
use crate::stages::prelude::*;
use crate::store::read;
use crate::table::{Graph, ids};

/// Which columns are the ends, and whether they share their ids.
pub struct EdgeTable<'a> {
    pub columns: [&'a str; 2],
    /// The names of the two id spaces, if there are two.
    pub spaces: Option<[&'a str; 2]>,
    /// Whether the plan says how many there are.
    pub is_stated: bool,
}

/// The edges between dense numbers.
pub struct NumberedEdges {
    /// Its node types are the id spaces.
    pub edges: Dataset,
    /// For each id space, the id of each node.
    pub ids: Vec<Table>,
    /// The nodes that stand for a null, with all spaces end to end.
    pub nulls: Vec<u64>,
}

impl<'a> EdgeTable<'a> {
    /// `types` are the plan's `source_type` and `destination_type`.
    pub fn new(
        columns: [&'a str; 2],
        types: [&'a str; 2],
        homogeneous: bool,
    ) -> Result<Self, Fault> {
        if types[0].is_empty() != types[1].is_empty() {
            return Err(Fault::new(
                &[],
                "expected both of `source_type` and `destination_type`, or neither",
            ));
        }
        let spaces = (types[0] != types[1]).then_some(types);
        if homogeneous && spaces.is_some() {
            return Err(Fault::new(&["homogeneous"], "that takes one node type"));
        }
        Ok(Self { columns, spaces, is_stated: homogeneous || !types[0].is_empty() })
    }

    /// The one table of an input, and the positions of its ends.
    pub fn find<'t>(&self, input: &'t Dataset) -> Result<(&'t Table, [usize; 2])> {
        let count = input.tables.len();
        ensure!(count == 1, Plan, "`rows` must be one table, and has {count}");
        let table = &input.tables[0];
        let ends = [table.position(self.columns[0])?, table.position(self.columns[1])?];
        ensure!(ends[0] != ends[1], Plan, "`source` and `destination` are the same column");
        for column in ends.map(|at| &table.columns[at]) {
            ensure!(
                !column.data_type.is_nested(),
                Plan,
                "column `{}` is {}, which is no id",
                column.name,
                column.data_type
            );
        }
        Ok((table, ends))
    }

    /// Each end as a table with the one column `id`.
    fn mentions(table: &Table, ends: [usize; 2]) -> [Table; 2] {
        ends.map(|at| {
            Table::new(
                table.rows,
                vec![Column { name: "id".to_owned(), ..table.columns[at].clone() }],
            )
        })
    }

    /// For each id space, an estimate of its ids.
    pub fn planned_ids(&self, input: &Dataset) -> Result<Vec<Table>> {
        const USUAL_DEGREE: u64 = 16;
        let (table, ends) = self.find(input)?;
        let [sources, destinations] = Self::mentions(table, ends);
        let spaces = match self.spaces {
            Some(_) => vec![sources, destinations],
            None => vec![planned_union(&[&sources, &destinations])?],
        };
        Ok(spaces
            .iter()
            .map(|all| all.planned_with_rows(all.rows.div_ceil(USUAL_DEGREE)))
            .collect())
    }

    /// Numbers the ids of each space by first mention. All ranks call it.
    pub fn number(&self, worker: &Worker, input: &Dataset) -> Result<NumberedEdges> {
        let (table, ends) = self.find(input)?;
        for at in ends {
            keys::refuse_rounded(worker, input, table, at)?;
        }
        let [sources, destinations] = Self::mentions(table, ends);
        let spaces = match self.spaces {
            Some(_) => vec![sources, destinations],
            None => vec![unite(worker, &worker.scratch, &[&sources, &destinations])?],
        };
        let (mut numbers, mut all_ids, mut nulls) = (Vec::new(), Vec::new(), Vec::new());
        let mut nodes = IndexMap::new();
        for (at, mut mentions) in spaces.into_iter().enumerate() {
            if keys::has_spelt_numbers(&mentions.columns[0]) {
                mentions.columns[0] = keys::as_text(worker, &mentions.columns[0])?;
            }
            mentions.columns[0].spelling = None;
            let Numbered { numbers: own, strings: ids } = number_strings(worker, &mentions)?;
            let before: u64 = nodes.values().sum();
            nulls.extend(find_null(worker, &ids)?.map(|node| before + node));
            nodes.insert(at.to_string(), ids.rows);
            numbers.push(own);
            all_ids.push(ids);
        }
        if let [both] = &numbers[..] {
            numbers = vec![both.slice(0..table.rows), both.slice(table.rows..both.rows)];
            if !self.is_stated && name_two_kinds(self.columns[0], self.columns[1]) {
                self.refuse_shared_ids(worker, input, &numbers, &nulls)?;
            }
        }
        let named = numbers.into_iter().zip([SOURCE, DESTINATION]);
        let columns =
            named.map(|(mut end, name)| Column { name: name.to_owned(), ..end.columns.remove(0) });
        let edge_type = format!("0:to:{}", nodes.len() - 1);
        let graph = Some(Graph { name: String::new(), nodes, renamed: IndexMap::new() });
        let edges = Dataset {
            graph,
            ..Dataset::of([(edge_type, Table::new(table.rows, columns.collect()))])
        };
        Ok(NumberedEdges { edges, ids: all_ids, nulls })
    }

    /// Columns such as `user` and `item` may have the same id for different things. The sources are
    /// numbered first, so a destination is one of them if its number is no higher than theirs.
    fn refuse_shared_ids(
        &self,
        worker: &Worker,
        input: &Dataset,
        numbers: &[Table],
        nulls: &[u64],
    ) -> Result<()> {
        let Least(highest) =
            worker.tally("checking", &numbers[0], |Least(highest), _, batch| {
                let own = ids::widen(&batch.0[0]).into_iter().max().map(std::cmp::Reverse);
                *highest = highest.take().into_iter().chain(own).min();
                Ok(())
            })?;
        let is_source =
            |node: &u64| highest.is_some_and(|highest| *node <= highest.0) && !nulls.contains(node);
        let Least(shared) =
            worker.tally("checking", &numbers[1], |Least(shared), first, batch| {
                let own = ids::widen(&batch.0[0])
                    .iter()
                    .position(is_source)
                    .map(|row| first + row as u64);
                *shared = shared.take().into_iter().chain(own).min();
                Ok(())
            })?;
        let Some(row) = shared else { return Ok(()) };
        let [source, destination] = self.columns;
        let id = as_text(&read(input.tables[0].column(destination)?, row..row + 1)?)?;
        let cause = format!(
            "the id {} is in both `{source}` and `{destination}`, which are named like two kinds of thing; \
             set `source_type` and `destination_type` if they are, and else `homogeneous` to true",
            crate::error::quoted(id.value(0))
        );
        Err(fault_in_row(input, row, &cause))
    }
}

/// The row of the null among distinct ids, if they have one. It is a resumable operation.
fn find_null(worker: &Worker, ids: &Table) -> Result<Option<u64>> {
    let Least(found) = worker.tally("checking", ids, |found: &mut Least<u64>, first, batch| {
        let nulls = batch.0[0].logical_nulls();
        if let Some(row) = nulls.and_then(|nulls| nulls.iter().position(|is_valid| !is_valid)) {
            found.0 = Some(first + row as u64);
        }
        Ok(())
    })?;
    Ok(found)
}
