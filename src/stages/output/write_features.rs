use std::time::{Duration, Instant};

use super::common::open_staging;
use super::write_graph::REFUSES_UNSERVED;
use crate::formats::partition::{Container, Contents, Layout, NamedTensor, check_feature};
use crate::graph::{Feature, served};
use crate::output::feature_journal::Journal;
use crate::output::feature_mover::Mover;
use crate::output::feature_rows::{self, Piece, piece_bytes};
use crate::output::staging::planned_layouts;
use crate::source::decode_feature;
use crate::stages::prelude::*;
use crate::stop;
use crate::table::graph::Kind;
use crate::table::{length, share};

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
        Port::one("owners", "The assignment of the nodes, or the output of `assign_edges`.")
            .of(Holds::Assignment),
    ],
    &[Port::one("files", "For `publish`.").of(Holds::Files)],
)
.revised(&[REFUSES_UNSERVED]);

/// A commit waits for the storage. One that is due by time comes only after this many times as long
/// as the last one took.
const WORK_A_COMMIT: u32 = 32;

/// It takes several round trips, and uploads all parts that are not full.
const LEAST_COMMIT_TO_BUCKET: Duration = Duration::from_millis(100);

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
        features: &[Feature],
        pieces: &[Piece],
        parts: usize,
    ) -> Result<Vec<Vec<u64>>> {
        let mut counts = vec![vec![0; parts]; features.len()];
        pieces.iter().for_each(|piece| counts[piece.feature].clone_from(&piece.filled));
        if self.format == Container::Dgl {
            for (feature, rows) in features.iter().zip(&counts) {
                served::check_members(self.of, feature.type_name, rows)?;
            }
        }
        Ok(counts)
    }
}

impl Operator for WriteFeatures {
    fn access(&self) -> Access {
        Access::Features
    }

    fn target(&self) -> Option<Target> {
        Some(Target::Staged {
            folder: self.out.to_path_buf(),
            pattern: format!("part*/{}.*", Contents::Features(self.of).names().0),
        })
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let features = Self::features(inputs)?;
        let parts = inputs.assignment("owners")?.parts;
        if self.format == Container::Dgl {
            for feature in &features {
                check_feature(feature.type_name, &feature.column.name, &feature.tensor)
                    .map_err(|error| feature.column.blame(error))?;
                if !inputs.estimated() {
                    served::check_enough(self.of, feature.type_name, feature.parts.rows(), parts)?;
                }
            }
        }
        let layout = |part| {
            self.layout(part, &features, |at| {
                length(&share(features[at].parts.rows(), part, parts))
            })
        };
        let widest =
            features.iter().map(|feature| feature.tensor.row_bytes() as u64).max().unwrap_or(0);
        // Every rank knows each partition's layout, and has a cursor in it.
        let bookkeeping = parts as u64 * (1024 + 256 * features.len() as u64);
        let reader = features.iter().map(Feature::reader_bytes).max().unwrap_or(0);
        let files = planned_layouts(&self.out, (0..parts).map(layout));
        Ok(Estimate::of([files]).holding(6 * widest + bookkeeping + reader))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let staging = open_staging(context, &self.out)?;
        let features = Self::features(inputs)?;
        let parts = inputs.assignment("owners")?.parts;
        let mut journal = Journal::of(&staging);
        // Files that are kept are whole, so the journal is behind.
        let entry = if staging.kept.is_empty() {
            journal.load()?
        } else {
            journal.clear().map(|()| None)?
        };
        let piece_bytes = piece_bytes(parts, worker.comm.size(), staging.has_uploads());
        let reached = entry.as_ref().map_or((0, 0), |entry| entry.reached);
        let pieces = feature_rows::count(worker, &features, parts, piece_bytes, reached)?;
        let counts = self.counts(&features, &pieces, parts)?;
        let layouts: Vec<_> =
            (0..parts).map(|part| self.layout(part, &features, |at| counts[at][part])).collect();
        let entry = journal.check(entry, &staging, &layouts)?;
        let committed = entry.as_ref().map(|entry| entry.reached);
        let is_whole = entry.as_ref().is_some_and(|entry| entry.lost.is_empty());
        let is_done = |piece: &Piece| is_whole && piece.end() <= reached;
        let pending = &pieces[pieces.partition_point(is_done)..];
        context.record("pieces", pieces.len());
        context.record("pieces_reused", pieces.len() - pending.len());

        let mut next_affordable = Instant::now();
        if staging.has_uploads() {
            next_affordable += LEAST_COMMIT_TO_BUCKET * WORK_A_COMMIT;
        }
        let mut mover = Mover::start(staging, &features, &layouts, pending, entry)?;
        let rows: u64 = pending.iter().map(|piece| length(&piece.rows)).sum();
        worker.begin("moving rows", rows / worker.comm.size() as u64, "rows");
        let mut uncommitted = 0;
        for (number, piece) in pending.iter().enumerate() {
            mover.write_next(&pending[number..], decode_feature)?;
            uncommitted += length(&piece.rows) * features[piece.feature].tensor.row_bytes() as u64;
            // The manifest is the last commit.
            if Some(piece.end()) <= committed || number + 1 == pending.len() {
                continue;
            }
            let is_affordable = worker.comm.is_root() && Instant::now() >= next_affordable;
            if uncommitted > piece_bytes / 2
                || worker.is_commit_due()?
                    && worker.comm.any(is_affordable || stop::is_requested())?
            {
                let start = Instant::now();
                mover.commit(&mut journal, piece)?;
                worker.note_commit()?;
                next_affordable = Instant::now() + start.elapsed() * WORK_A_COMMIT;
                uncommitted = 0;
            }
        }
        journal.close()?;
        let mut files = mover.finish()?;
        let masks = Vec::from_iter(inputs.many("features").iter().flat_map(|input| &input.masks));
        if !masks.is_empty() {
            files.index["shuffle"][format!("{}_masks", self.of.singular())] =
                serde_json::json!(masks);
        }
        Ok(vec![Dataset::of_files(files)])
    }
}
