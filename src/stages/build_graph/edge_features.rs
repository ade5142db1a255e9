//! The edge tables' features in the order of the edges, by edge type and with no nulls.

use super::features;
use super::link::{Fates, by_relation, extend};
use super::nulls::{self, Nulls, Taken};
use super::split::{NEGATIVE_CLASSES, labelled};
use crate::stages::prelude::*;
use crate::store::read_batch;

#[derive(Serialize)]
pub struct AlignEdges {
    /// For each edge table, whether it is among the `features`.
    pub has_features: Vec<bool>,
    #[serde(flatten)]
    pub nulls: Nulls,
    pub labels: Vec<String>,
}

pub static INTERFACE: Interface = Interface::new(
    "align_edges",
    &[Port::one("fates", "From `link_edges`."), Port::many("features", "From `take_features`.")],
    &[Port::one("features", ""), Port::one("labelled", "Whether each row has each label.")],
)
.revised(&[nulls::REVISION, NEGATIVE_CLASSES]);

impl AlignEdges {
    fn tables<'a>(&self, inputs: &Inputs<'a>) -> Vec<(Fates<'a>, Option<&'a Dataset>)> {
        let mut features = inputs.many("features").iter();
        let table = |(at, has_features): (usize, &bool)| {
            let own = has_features.then(|| features.next()).flatten();
            (Fates::of(inputs.one("fates"), at), own.copied())
        };
        self.has_features.iter().enumerate().map(table).collect()
    }
}

impl Operator for AlignEdges {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let mut all = Dataset::default();
        for (fates, features) in self.tables(inputs) {
            let features = features.map(|features| &features.tables[0]);
            for (name, rows) in fates.types {
                let rows = rows + all.tables.get(name).map_or(0, |earlier| earlier.rows);
                all.tables.insert(
                    name.to_owned(),
                    features::resized(features.unwrap_or(&Table::default()), rows),
                );
            }
        }
        let labelled = all.map(|_, table| Ok(Table::new(table.rows, Vec::new())))?;
        Ok(Estimate::of([all, labelled]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let mut joined = Dataset::default();
        let mut sources = Vec::new();
        for (fates, features) in self.tables(inputs) {
            let dropped = fates.relations.map(|relations| (relations, fates.types.len() as u64));
            sources.extend(features.map(|features| Taken { features, dropped }));
            let features = features.map(|features| &features.tables[0]);
            let sorted = match features.zip(fates.relations) {
                Some((table, relations)) => {
                    let read = |rows| read_batch(table, rows);
                    Some(by_relation(
                        worker,
                        &worker.scratch,
                        table,
                        relations,
                        fates.types.len(),
                        read,
                    )?)
                }
                None => features.cloned(),
            };
            for (part, (name, rows)) in fates.types.into_iter().enumerate() {
                let own = sorted
                    .as_ref()
                    .map_or(Table::new(rows, Vec::new()), |sorted| sorted.only_part(part));
                extend(&mut joined, name, &own)?;
            }
        }
        let names = Vec::from_iter(joined.tables.keys());
        Ok(vec![
            joined.map(|at, table| self.nulls.resolve(context, names[at], table, &sources))?,
            joined.map(|_, table| labelled(context, &context.outputs[1], table, &self.labels))?,
        ])
    }
}
