//! Putting the graph together, type by type.

use indexmap::{IndexMap, IndexSet};

use super::edges::{self, End};
use super::features;
use super::nodes::{Dictionary, Mentions};
use super::relations::{REVERSE, servable};
use super::spec::Opened;
use super::stage::{BuildGraph, Missing};
use crate::graph::{DESTINATION, SOURCE};
use crate::stages::prelude::*;
use crate::stages::source::{Ingested, Source};
use crate::store::read_ids;
use crate::table::graph::{Kind, split_edge_type};
use crate::table::{Graph, ids};

/// The four outputs, while they are put together.
#[derive(Default)]
pub struct Built {
    pub counts: IndexMap<String, u64>,
    pub renamed: IndexMap<String, String>,
    pub edges: Dataset,
    pub node_features: Dataset,
    pub edge_features: Dataset,
    pub ids: Dataset,
    /// By node or edge type: the features, while they still have their nulls.
    pub unfilled: IndexMap<String, Table>,
}

impl BuildGraph {
    /// Adds the masks and the reverse edges, which share their forward edges' shards.
    pub(super) fn finish(
        &self,
        mut built: Built,
        masks: impl Fn(&Built, &str, u64) -> Result<Vec<Column>>,
    ) -> Result<Vec<Dataset>> {
        let edge_counts = built.edges.tables.iter().map(|(name, table)| (name.clone(), table.rows));
        let counts = match self.split_on {
            _ if self.split.is_empty() => IndexMap::new(),
            Kind::Nodes => built.counts.clone(),
            Kind::Edges => edge_counts.collect(),
        };
        for (name, rows) in counts {
            let columns = masks(&built, &name, rows)?;
            let features = match self.split_on {
                Kind::Nodes => &mut built.node_features,
                Kind::Edges => &mut built.edge_features,
            };
            let table = features.tables.entry(name).or_default();
            *table = std::mem::take(table).with_columns(columns)?;
        }
        let forward = (built.edges.tables.clone(), built.edge_features.tables.clone());
        for (name, table) in forward.0.iter().filter(|_| self.reverse) {
            let [source, relation, destination] =
                split_edge_type(name).expect("the names were checked");
            let stays = source == destination && relation == self.unnamed_relation();
            let reverse = if stays {
                name.clone()
            } else {
                format!("{destination}:{relation}{REVERSE}:{source}")
            };
            ensure!(
                stays || !forward.0.contains_key(&reverse),
                Input,
                "the reverse of `{name}` would be `{reverse}`, which the tables have already"
            );
            let swapped = [(SOURCE, 1), (DESTINATION, 0)]
                .map(|(name, at)| Column { name: name.to_owned(), ..table.columns[at].clone() });
            extend(&mut built.edges, &reverse, &Table::new(table.rows, swapped.into()))?;
            forward
                .1
                .get(name)
                .map_or(Ok(()), |features| extend(&mut built.edge_features, &reverse, features))?;
        }
        let Built { counts, renamed, mut edges, mut node_features, mut edge_features, ids, .. } =
            built;
        [&mut node_features, &mut edge_features]
            .into_iter()
            .for_each(|features| features.tables.retain(|_, table| !table.columns.is_empty()));
        edges.graph = Some(Graph { name: self.name.clone(), nodes: counts, renamed });
        Ok(vec![edges, node_features, edge_features, ids])
    }

    /// The nodes that the edges' files count, for each type without a node table. They come in the
    /// order of their numbers, and some may have no edges.
    pub(super) fn counted_nodes(&self, edges: &[Opened]) -> IndexMap<&str, Source> {
        let mut counted = IndexMap::<&str, Source>::new();
        for (table, opened) in self.edges.iter().zip(edges) {
            for (end, name) in self.ends(table).into_iter().enumerate() {
                let is_listed = self.nodes.iter().any(|t| self.node_type(&t.node_type) == name);
                let nodes = opened.source.counted_nodes(end).filter(|_| !is_listed);
                let more =
                    |nodes: &Source| counted.get(name).is_none_or(|old| old.rows < nodes.rows);
                counted.extend(nodes.filter(more).map(|nodes| (name, nodes)));
            }
        }
        counted
    }

    /// Numbers one type's nodes, and adds them with their features.
    pub(super) fn add_nodes<'a>(
        &self,
        context: &Context,
        name: &str,
        tables: [&[(&Opened, &'a Ingested<'a>)]; 2],
        counted: Option<&'a Ingested<'a>>,
        built: &mut Built,
    ) -> Result<Dictionary<'a>> {
        let own: Vec<_> = self
            .nodes
            .iter()
            .zip(tables[0])
            .filter(|(table, _)| self.node_type(&table.node_type) == name)
            .map(|(_, table)| *table)
            .collect();
        let listed: Vec<_> = own.iter().map(|(_, input)| Mentions { input, column: 0 }).collect();
        let ends = self.edges.iter().zip(tables[1]).flat_map(|(table, (_, input))| {
            (0..2)
                .filter(move |&end| self.ends(table)[end] == name)
                .map(move |column| Mentions { input, column })
        });
        let ends: Vec<_> = ends.collect();
        let counted = counted.map(|input| Mentions { input, column: 0 });
        let all = listed.iter().copied().chain(counted).chain(ends.iter().copied());
        let dictionary = Dictionary::build(context, all.collect())?;
        let mentioned = dictionary.strings().rows;
        let known = own.first().map_or(mentioned, |(_, input)| input.table.rows);

        let refuse = |of: &Mentions, wrong: &dyn Fn(u64, u64) -> bool, cause: &str| match dictionary
            .find(context, *of, wrong)?
        {
            Some(row) => Err(of.fault(row, cause)),
            None => Ok(()),
        };
        let (unlisted, absent) =
            (|_, node| node >= known, format!("is not in the first node table of `{name}`"));
        listed
            .first()
            .map_or(Ok(()), |first| refuse(first, &|row, node| row != node, "stands twice"))?;
        listed.iter().skip(1).try_for_each(|later| refuse(later, &unlisted, &absent))?;
        if mentioned > known && self.missing == Missing::Error {
            ends.iter().try_for_each(|end| {
                refuse(
                    end,
                    &unlisted,
                    &format!("{absent}; set `missing` to \"drop\" or \"add\" to allow that"),
                )
            })?;
        }
        let count = if self.missing == Missing::Add { mentioned } else { known };
        if count > known {
            context.warn(format!(
                "added {} nodes of type `{name}` that only edges mention",
                count - known
            ));
        }

        let mut all = Table::new(count, Vec::new());
        for (at, (opened, input)) in own.iter().enumerate() {
            let tensors = features::tensors(context, input, &opened.features)?;
            let aligned = match at {
                0 if tensors.columns.is_empty() => tensors,
                0 => features::padded(context, tensors, count - known)?,
                _ => dictionary.join(context, listed[at], tensors, count)?,
            };
            all = all.with_columns(aligned.columns)?;
        }
        built.counts.insert(name.to_owned(), count);
        built.node_features.tables.insert(
            name.to_owned(),
            features::finish(context, &context.outputs[1], name, &all, self.fill_nulls)?,
        );
        built.unfilled.insert(name.to_owned(), all);
        built
            .ids
            .tables
            .insert(name.to_owned(), dictionary.id_map(context, &context.outputs[3], count)?);
        context.add("added_nodes", count - known);
        Ok(dictionary)
    }

    pub(super) fn add_edges(
        &self,
        context: &Context,
        inputs: &[(&Opened, &Ingested)],
        dictionaries: &IndexMap<&str, Dictionary>,
        built: &mut Built,
    ) -> Result<()> {
        let columns = self.edges.iter().zip(inputs).map(|(table, (_, input))| {
            (!table.relation_column.is_empty())
                .then(|| edges::relations(context, input))
                .transpose()
        });
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
        let names = |at: usize| {
            columns[at]
                .as_ref()
                .map_or(std::slice::from_ref(&self.edges[at].relation), |(_, names)| names)
        };
        let all: IndexSet<String> = (0..inputs.len()).flat_map(names).cloned().collect();
        let served = servable(&Vec::from_iter(all.iter().cloned()));
        built.renamed = served
            .iter()
            .cloned()
            .zip(all.iter().cloned())
            .filter(|(served, name)| served != name)
            .collect();
        if let Some((served, name)) = built.renamed.first() {
            context.warn(format!(
                "renamed {} relations for DGL, such as `{name}` to `{served}`; metadata.json \
                 lists them",
                built.renamed.len()
            ));
        }

        let (worker, mut joined, mut dropped) = (&context.worker, Dataset::default(), 0);
        for (at, (table, (opened, input))) in self.edges.iter().zip(inputs).enumerate() {
            let ends = self
                .ends(table)
                .map(|name| End { dictionary: &dictionaries[name], count: built.counts[name] });
            let tensors = features::tensors(context, input, &opened.features)?;
            let split = edges::split(
                context,
                input,
                ends,
                columns[at].as_ref().map(|(dictionary, _)| dictionary),
                &tensors,
            )?;
            dropped += input.table.rows - split.rows;
            for (part, name) in names(at).iter().enumerate() {
                extend(
                    &mut joined,
                    &self.edge_type(
                        table,
                        &served[all.get_index_of(name).expect("all names are there")],
                    ),
                    &split.only_part(part),
                )?;
            }
        }
        for (name, mut table) in joined.tables {
            let features = Table::new(table.rows, table.columns.split_off(2));
            let bounds = split_edge_type(&name)
                .map(|[source, _, destination]| [source, destination].map(|end| built.counts[end]))
                .unwrap_or_default();
            let narrow = |rows: std::ops::Range<u64>| {
                (0..2)
                    .map(|end| {
                        Ok(ids::narrow(read_ids(&table.columns[end], rows.clone())?, bounds[end]))
                    })
                    .collect::<Result<_>>()
            };
            built.edge_features.tables.insert(
                name.clone(),
                features::finish(context, &context.outputs[2], &name, &features, self.fill_nulls)?,
            );
            built.unfilled.insert(name.clone(), features);
            built.edges.tables.insert(
                name,
                worker.compute(&context.outputs[0], &table, table.schema(), |rows| {
                    narrow(rows).map(Batch)
                })?,
            );
        }
        if dropped > 0 {
            context.warn(format!("dropped {dropped} edges whose ends are not in the node tables"));
        }
        context.add("dropped_edges", dropped);
        Ok(())
    }
}

/// Appends rows to the table of one type.
pub fn extend(dataset: &mut Dataset, name: &str, more: &Table) -> Result<()> {
    let table =
        dataset.tables.entry(name.to_owned()).or_insert_with(|| Table::new(0, more.schema()));
    let header = |table: &Table| {
        table
            .columns
            .iter()
            .map(|column| (column.name.clone(), column.data_type.clone()))
            .collect::<Vec<_>>()
    };
    ensure!(
        header(table) == header(more),
        Input,
        "the tables of edge type `{name}` differ in their features, or in their types"
    );
    table.append(more);
    Ok(())
}
