use std::ops::Range;

use serde_json::Value;

use super::journal::Journal;
use super::some_partitions;
use super::staging::{Staging, Written, planned_layouts};
use crate::budget::MIB;
use crate::dataflow::{Keyed, route};
use crate::disk::Buffering;
use crate::formats::partition::{Container, Contents, Layout, NamedTensor, check_feature};
use crate::graph::{Feature, count_parts};
use crate::hooks::HOOKS;
use crate::stages::prelude::*;
use crate::store::read;
use crate::store::read_below;
use crate::table::graph::Kind;
use crate::table::tensor::raw_bytes;
use crate::table::{length, share, steps};

/// Moves every feature row to the partition of its node or edge, straight into `node_feat.dgl`,
/// `edge_feat.dgl`, or NumPy files. It commits in pieces, so a crash costs only the last one.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WriteFeatures {
    /// The output folder.
    out: UserPath,
    /// Whose features.
    of: Kind,
    /// As for `write_graph`. Only `numpy` makes a difference here.
    #[serde(default)]
    #[schemars(with = "String")]
    format: Container,
}

pub static INTERFACE: Interface = Interface::new(
    "write_features",
    &[
        Port::many(
            "features",
            "By type, in input order: one column a feature. A lone table serves a graph of one \
             type.",
        ),
        Port::one("owners", "The assignment of the nodes, or the output of `assign_edges`."),
    ],
    &[Port::one("files", "For `publish`.")],
);

/// Each commit syncs a file for every partition, so pieces grow with their number.
fn piece_bytes(parts: usize) -> u64 {
    HOOKS.piece.unwrap_or((256 * MIB).max(MIB * parts as u64))
}

impl WriteFeatures {
    fn features<'a>(inputs: &Inputs<'a>) -> Result<Vec<Feature<'a>>> {
        Feature::list(inputs.many("features"), inputs.one("owners"), inputs.estimated())
    }

    /// `rows` gives the partition's rows of each feature.
    fn layout(
        &self,
        part: usize,
        features: &[Feature],
        rows: impl Fn(usize) -> u64,
    ) -> Layout<usize> {
        let named = |(at, feature): (usize, &Feature)| NamedTensor {
            key: feature.key(),
            tensor: feature.tensor.clone(),
            rows: rows(at),
        };
        self.format.layout(
            part,
            Contents::Features(self.of),
            &features.iter().enumerate().map(named).collect::<Vec<_>>(),
        )
    }

    /// Each feature's rows in each partition.
    fn counts(
        &self,
        context: &Context,
        features: &[Feature],
        parts: usize,
    ) -> Result<Vec<Vec<u64>>> {
        let (worker, mut counts) = (&context.worker, Vec::new());
        for group in features.chunk_by(|a, b| a.owner == b.owner) {
            let rows = worker.comm.sum_each(count_parts(worker, group[0].owners, parts)?)?;
            if let (Some(empty), Container::Dgl) =
                (some_partitions((0..parts).filter(|&part| rows[part] == 0)), self.format)
            {
                let (kind, owner) = (self.of.singular(), group[0].owner);
                context.warn(format!(
                    "{kind} type `{owner}` has features, but no member in {empty}, so DGL's \
                     server will not start there"
                ));
            }
            counts.extend(std::iter::repeat_n(rows, group.len()));
        }
        Ok(counts)
    }
}

/// The rows of one feature that are moved between two commits.
struct Piece<'a> {
    at: usize,
    feature: &'a Feature<'a>,
    rows: Range<u64>,
}

impl Piece<'_> {
    fn write(
        &self,
        context: &Context,
        layouts: &[Layout<usize>],
        journal: &mut Journal,
        parts: usize,
    ) -> Result<()> {
        let (worker, Self { at, feature, rows }) = (&context.worker, self);
        let memory = worker.budget.reserve_some(Buffering::wanted_by(layouts.len()));
        let buffering = Buffering::shared(memory.bytes(), layouts.len());
        let mut sinks: Vec<_> =
            (0..layouts.len()).map(|own| journal.sink(own, *at, buffering)).collect();
        let blocks = worker.blocks_to_route(rows.clone(), feature.tensor.row_bytes(), parts);
        let rounds = worker.turns(blocks).map(|rows| {
            Ok(Keyed {
                parts: read_below(feature.owners, rows.clone(), parts as u64)?,
                batch: Batch(vec![read(feature.column, rows)?]),
            })
        });
        route(worker, parts, rounds, |part, batch| {
            let bytes = raw_bytes(&batch.0[0])
                .ok_or_else(|| error!(Input, "feature `{}` has nulls", feature.key()))?;
            sinks[part / worker.comm.size()].put(&bytes)
        })?;
        for (own, sink) in sinks.iter_mut().enumerate() {
            journal.fill(own, *at, sink.position() - layouts[own].slots[at].offset, sink.drain()?);
        }
        Ok(())
    }
}

impl Operator for WriteFeatures {
    fn target(&self) -> Option<Target> {
        Some(Target::Staged {
            folder: self.out.to_path_buf(),
            pattern: format!("part*/{}.*", Contents::Features(self.of).names().0),
        })
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let (features, parts) = (Self::features(inputs)?, inputs.assignment("owners")?.parts);
        for feature in features.iter().filter(|_| self.format == Container::Dgl) {
            check_feature(feature.owner, &feature.column.name, &feature.tensor)
                .map_err(|error| feature.column.blame(error))?;
        }
        let layout = |part| {
            self.layout(part, &features, |at| {
                length(&share(features[at].owners.rows(), part, parts))
            })
        };
        let widest =
            features.iter().map(|feature| feature.tensor.row_bytes() as u64).max().unwrap_or(0);
        Ok(Estimate::of([planned_layouts(&self.out, (0..parts).map(layout))]).holding(6 * widest))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let (worker, staging) = (&context.worker, Staging::open(context, &self.out)?);
        let (features, parts) = (Self::features(inputs)?, inputs.assignment("owners")?.parts);
        let counts = self.counts(context, &features, parts)?;
        let layouts: Vec<_> = worker
            .comm
            .dealt(parts)
            .map(|part| self.layout(part, &features, |at| counts[at][part]))
            .collect();
        let mut journal = Journal::open(context, &staging, &layouts, parts)?;

        let mut pieces = Vec::new();
        for (at, feature) in features.iter().enumerate() {
            let rows = piece_bytes(parts) / feature.tensor.row_bytes().max(1) as u64;
            pieces.extend(steps(0..feature.owners.rows(), rows).map(|rows| Piece {
                at,
                feature,
                rows,
            }));
        }
        let done = pieces.partition_point(|piece| (piece.at, piece.rows.end) <= journal.reached());
        if let Some(next) = pieces.get_mut(done).filter(|next| next.at == journal.reached().0) {
            next.rows.start = journal.reached().1;
        }
        context.record("pieces", pieces.len());
        context.record("pieces_reused", done);

        worker.begin(
            "moving rows",
            pieces[done..].iter().map(|piece| length(&piece.rows)).sum(),
            "rows",
        );
        let mut uncommitted = 0;
        for (number, piece) in pieces.iter().enumerate().skip(done) {
            piece.write(context, &layouts, &mut journal, parts)?;
            // Small features share a commit, and the manifest is the last one.
            uncommitted += length(&piece.rows) * piece.feature.tensor.row_bytes() as u64;
            if uncommitted > piece_bytes(parts) / 2 && number + 1 < pieces.len() {
                journal.commit((piece.at, piece.rows.end))?;
                Context::stop_if_requested(worker.comm)?;
                uncommitted = 0;
            }
        }
        journal.complete()?;
        let written = worker
            .comm
            .dealt(parts)
            .zip(&layouts)
            .map(|(part, layout)| Written::partition(part, layout));
        Ok(vec![Dataset::of_files(staging.finish(written.collect(), Value::Null)?)])
    }
}
