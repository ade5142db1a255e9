//! The first pass over a table's files, which gathers the evidence for their types and counts their
//! rows.

use std::collections::HashMap;

use super::ends::Ends;
use super::pieces::Pieces;
use super::table::{Reading, Source};
use crate::dataflow::Worker;
use crate::dataset::Survey;
use crate::error::Result;
use crate::formats::reader::{As, Evidence};
use crate::store::digest_of;

fn merge(some: Vec<Evidence>, more: Vec<Evidence>) -> Vec<Evidence> {
    if some.is_empty() || more.is_empty() {
        return [some, more].concat();
    }
    some.into_iter().zip(more).map(|(some, more)| some.merge(more)).collect()
}

impl Source {
    /// Looks at the `untyped` columns of all files that `previous` does not know. `file_keys` stand
    /// for the files. It returns this rank's notes of how they end too. All ranks call it.
    pub(super) fn survey(
        &self,
        worker: &Worker,
        name: &str,
        untyped: &[Reading],
        file_keys: &[u64],
        previous: Option<&Survey>,
    ) -> Result<(Survey, Ends)> {
        let looked_at = digest_of(&self.describe_readings(untyped));
        let file_keys = Vec::from_iter(file_keys.iter().map(|key| digest_of(&(key, looked_at))));
        let mut survey = Survey {
            chunks: vec![Vec::new(); self.files.len()],
            evidence: vec![Evidence::default(); untyped.len()],
            file_keys,
        };
        let new_files = survey.take_over(previous);

        // A batch needs a column to have rows.
        let first_column = [(0, As::Stored)];
        let readings = if untyped.is_empty() { &first_column } else { untyped };
        let pieces = Pieces::cut_some(worker, &format!("{name} survey"), &self.files, &new_files)?;
        let phase = "finding types";
        let read =
            pieces.read::<(Vec<Evidence>, Ends)>(worker, phase, &worker.scratch, |turn| {
                let (file, piece, place) = (turn.file, turn.piece, turn.place);
                turn.notes().0.resize_with(untyped.len(), Evidence::default);
                let passed = self.read(
                    &self.files[file],
                    piece,
                    readings,
                    &worker.budget,
                    |first, batch| {
                        for (evidence, column) in turn.notes().0.iter_mut().zip(&batch.0) {
                            evidence.observe(column, place, first);
                        }
                        turn.count(batch.rows()).map(|()| true)
                    },
                )?;
                turn.notes().1.add(file, place, piece, passed);
                Ok(())
            })?;

        let mut own = Vec::new();
        let mut ends = Ends::default();
        for (evidence, more_ends) in read.notes {
            own = merge(own, evidence);
            ends.extend(more_ends);
        }
        // By place: the chunk's file, and its first row there.
        let mut starts = HashMap::new();
        for (file, chunks) in read.chunks.into_iter().enumerate() {
            let mut first = 0;
            for (place, chunk) in chunks {
                starts.insert(place, (file, first));
                first += chunk.rows;
                survey.chunks[file].push(chunk);
            }
        }
        for example in own.iter_mut().flat_map(Evidence::examples_mut) {
            let (file, first) = starts[&example.piece];
            example.piece = file;
            example.row += first;
        }
        survey.evidence = merge(survey.evidence, worker.comm.all_reduce(own, merge)?);
        Ok((survey, ends))
    }
}

impl Survey {
    /// Returns the files that are left to look at. Evidence only adds up, so that of `previous`
    /// serves only if all its files are still there, each once.
    fn take_over(&mut self, previous: Option<&Survey>) -> Vec<usize> {
        let count = self.file_keys.len();
        let today = HashMap::<_, _>::from_iter(self.file_keys.iter().copied().zip(0..));
        let moved: Option<Vec<usize>> = previous.and_then(|previous| {
            previous.file_keys.iter().map(|key| today.get(key).copied()).collect()
        });
        let mut is_known = vec![false; count];
        if let Some((previous, moved)) = previous.zip(moved)
            && moved.is_sorted_by(|one, next| one < next)
        {
            self.evidence.clone_from(&previous.evidence);
            for example in self.evidence.iter_mut().flat_map(Evidence::examples_mut) {
                example.piece = moved[example.piece];
            }
            for (&file, chunks) in moved.iter().zip(&previous.chunks) {
                self.chunks[file].clone_from(chunks);
                is_known[file] = true;
            }
        }
        (0..count).filter(|&file| !is_known[file]).collect()
    }
}
