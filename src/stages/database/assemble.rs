//! The last members of `database`. Each puts one of its outputs together from those of other members,
//! and neither reads nor writes a row.

use indexmap::IndexMap;
use serde_json::Value;

use super::dated::Moment;
use super::link_rows::Irregular;
use super::order_rows::ROW;
use crate::features::frame::TIME;
use crate::graph::{DESTINATION, SOURCE};
use crate::stages::prelude::*;
use crate::table::Graph;

const fn interface(inputs: &'static [Port], output: &'static Port) -> Interface {
    Interface::new("assemble", inputs, std::slice::from_ref(output))
}

const NODES: Port = Port::many("nodes", "From `order_rows`, by table.");
const PARTS: Port = Port::many("parts", "");

fn view(dataset: Dataset) -> Estimate {
    Estimate { is_view: true, ..Estimate::of([dataset]) }
}

/// The edge types of a foreign key: from the rows that hold it, and back.
pub fn edge_types(table: &str, foreign_key: &str, target: &str) -> [String; 2] {
    [
        format!("{table}:f2p_{foreign_key}:{target}"),
        format!("{target}:rev_f2p_{foreign_key}:{table}"),
    ]
}

/// Gives tables their names. Its state has each part's, by the part's first name.
#[derive(Serialize)]
pub struct Named {
    /// For each part: the names under which it stands. Those of its own tables come after a `/`.
    pub names: Vec<Vec<String>>,
}

pub static NAMED: Interface = interface(&[PARTS], &Port::one("tables", ""));

impl Named {
    fn put_together(&self, inputs: &Inputs) -> Result<Dataset> {
        let mut all = Dataset { estimated: inputs.estimated(), ..Dataset::default() };
        let mut states = IndexMap::new();
        for (names, part) in self.names.iter().zip(inputs.many("parts")) {
            states.extend(part.state.as_ref().map(|state| (&names[0], state)));
            for name in names {
                for (own, table) in
                    part.tables.iter().filter(|(_, table)| !table.columns.is_empty())
                {
                    let name = if own.is_empty() { name.clone() } else { format!("{name}/{own}") };
                    all.tables.insert(name, table.clone());
                }
            }
        }
        if states.is_empty() { Ok(all) } else { all.with_state(&states) }
    }
}

impl Operator for Named {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        self.put_together(inputs).map(view)
    }

    fn run(&self, _: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        Ok(vec![self.put_together(inputs)?])
    }
}

/// The graph. Its state has what was irregular in each foreign key, by its first edge type.
#[derive(Serialize)]
pub struct WholeGraph {
    pub name: String,
    pub tables: Vec<String>,
    /// For each part, from `link_rows`.
    pub edge_types: Vec<[String; 2]>,
}

pub static GRAPH: Interface = interface(&[NODES, PARTS], &Port::one("edges", "").of(Holds::Graph));

impl WholeGraph {
    fn put_together(&self, inputs: &Inputs) -> Result<Dataset> {
        let counts = inputs.many("nodes").iter().map(|nodes| nodes.rows());
        let nodes = self.tables.iter().cloned().zip(counts).collect();
        let graph = Some(Graph { name: self.name.clone(), nodes, renamed: IndexMap::new() });
        let mut edges = Dataset { graph, estimated: inputs.estimated(), ..Dataset::default() };
        let mut irregular = IndexMap::new();
        for ([forward, reverse], part) in self.edge_types.iter().zip(inputs.many("parts")) {
            let mut reversed = part.tables[0].select(&[DESTINATION, SOURCE])?;
            for (column, name) in reversed.columns.iter_mut().zip([SOURCE, DESTINATION]) {
                name.clone_into(&mut column.name);
            }
            edges
                .tables
                .extend([(forward.clone(), part.tables[0].clone()), (reverse.clone(), reversed)]);
            irregular.insert(forward, part.state_as::<Irregular>()?);
        }
        edges.with_state(&irregular)
    }
}

impl Operator for WholeGraph {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        self.put_together(inputs).map(view)
    }

    fn run(&self, _: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        Ok(vec![self.put_together(inputs)?])
    }
}

/// What the writers need to know of a database beside its rows. It is the state of the output `about`.
#[derive(Clone, Serialize, Deserialize)]
pub struct About {
    /// The validation time and the test time.
    pub cuts: Option<[Moment; 2]>,
    pub tables: IndexMap<String, Links>,
    /// The tasks in RelBench's own words.
    pub manifests: IndexMap<String, Value>,
}

/// The columns of one table that are no features.
#[derive(Clone, Serialize, Deserialize)]
pub struct Links {
    pub has_key: bool,
    pub has_time: bool,
    /// The table to which each refers.
    pub foreign_keys: IndexMap<String, String>,
}

pub static ABOUT: Interface = interface(&[], &Port::one("about", "").of(Holds::State));

impl Operator for About {
    fn describe(&self, _: &Inputs) -> Result<Estimate> {
        Dataset::default().with_state(self).map(view)
    }

    fn run(&self, _: &Context, _: &Inputs) -> Result<Vec<Dataset>> {
        Ok(vec![Dataset::default().with_state(self)?])
    }
}

/// Each table with its keys as numbers: `row_id`, the foreign keys, and then its values.
#[derive(Serialize)]
pub struct NumberedTables {
    pub tables: IndexMap<String, Links>,
}

pub static NUMBERED: Interface = interface(&[NODES, PARTS], &Port::one("rows", ""));

impl NumberedTables {
    fn put_together(&self, inputs: &Inputs) -> Result<Dataset> {
        let mut all = Dataset { estimated: inputs.estimated(), ..Dataset::default() };
        for (at, (name, links)) in self.tables.iter().enumerate() {
            let [mut nodes, values] =
                ["nodes", "parts"].map(|port| inputs.many(port)[at].tables[0].clone());
            let has_row =
                links.has_key || links.foreign_keys.is_empty() && values.columns.is_empty();
            nodes.columns.retain(|column| column.name != TIME && (has_row || column.name != ROW));
            let table = nodes.with_columns(values.columns).map_err(|cause| {
                error!(
                    Plan,
                    "table `{name}`: {cause}; `drop` that feature, or rename the foreign key"
                )
            })?;
            all.tables.insert(name.clone(), table);
        }
        Ok(all)
    }
}

impl Operator for NumberedTables {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        self.put_together(inputs).map(view)
    }

    fn run(&self, _: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        Ok(vec![self.put_together(inputs)?])
    }
}
