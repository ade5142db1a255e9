use crate::formats::chunked::MOST_PARTS;
use crate::graph::{Edges, PART, Spread};
use crate::stages::prelude::*;
use crate::table::{Assignment, ids, starts};

/// Assigns every node to a partition.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Assign {
    /// How many partitions.
    parts: usize,
    /// How.
    method: Method,
    /// Another seed gives another assignment.
    #[serde(default)]
    seed: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Method {
    Random,
    Range,
}

pub static INTERFACE: Interface = Interface::new(
    "assign",
    &[Port::one("edges", "The graph.")],
    &[Port::one("owners", "By node type: `part`.")],
);

impl Assign {
    fn dataset(
        &self,
        edges: &Edges,
        mut table: impl FnMut(Spread, Table) -> Result<Table>,
    ) -> Result<Dataset> {
        let (firsts, parts) = (starts(edges.graph.nodes.values().copied()), self.parts as u64);
        let mut dataset = Dataset {
            assignment: Some(Assignment { parts: self.parts, method: "random".to_owned() }),
            ..Dataset::default()
        };
        for ((name, &count), first) in edges.graph.nodes.iter().zip(firsts) {
            let planned = Table::planned_ids(count, &[(PART, parts)]);
            dataset.tables.insert(
                name.clone(),
                table(Spread { nodes: first..first + count, parts }, planned)?,
            );
        }
        Ok(dataset)
    }
}

impl Operator for Assign {
    fn check(&self) -> Result<(), Fault> {
        Fault::unless_within("parts", self.parts, 1..=MOST_PARTS)
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        Ok(Estimate::of(
            [self.dataset(&Edges::of(inputs.one("edges"))?, |_, planned| Ok(planned))?],
        ))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        Ok(vec![self.dataset(&Edges::of(inputs.one("edges"))?, |spread, planned| {
            context.worker.compute(&context.outputs[0], &planned, planned.schema(), |rows| {
                let owners = if self.method == Method::Range {
                    spread.ranges(rows)
                } else {
                    spread.random(rows, self.seed)
                };
                Ok(Batch(vec![ids::narrow(owners, spread.parts)]))
            })
        })?])
    }
}
