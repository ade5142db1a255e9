//! Files cut into the pieces that the ranks share. The cuts depend on the files alone, so a run on
//! other ranks goes on from the pieces that are done.

use std::ops::Range;

use super::pass::{self, Noted, Notes, OwnRows};
use crate::budget::{KIB, MIB};
use crate::dataflow::Worker;
use crate::dataset::Chunk;
use crate::disk;
use crate::error::Result;
use crate::formats::reader::{Piece, TableFile};
use crate::hooks::HOOKS;
use crate::store::{Folder, Plain, key_of};
use crate::table::Batch;

/// Pieces are small, so that the ranks' shares come out even.
const MOST_PIECES: u64 = 1 << 14;
const LEAST_PIECE: u64 = 4 * KIB;

/// A rank joins its pieces of a file up to this size, and can commit between two such chunks.
pub(super) const CHUNK_BYTES: u64 = 32 * MIB;

/// Some of a table's files, in pieces.
pub struct Pieces<'a> {
    files: &'a [TableFile],
    /// Each with its file. A piece's position in this list is its place.
    pieces: Vec<(usize, Piece)>,
    /// No other files, and no other cuts, have this name.
    name: String,
}

/// The piece that a rank is reading, and the place for what it makes of it.
pub struct Turn<'p, 'a, N> {
    /// The position of its file.
    pub file: usize,
    pub piece: &'p Piece,
    pub place: usize,
    unit: &'p mut Noted<'a, (N, Vec<Counted>)>,
    worker: &'p Worker<'p>,
    stored_row_bytes: u64,
    rows: u64,
}

/// A chunk that has been read, after its place and its file.
type Counted = (usize, usize, Chunk);

/// What a pass over pieces has made.
pub struct Read<N> {
    pub rows: OwnRows,
    /// The notes of this rank's units.
    pub notes: Vec<N>,
    /// By file: the chunks in which it was read, each after its place. All ranks have them.
    pub chunks: Vec<Vec<(usize, Chunk)>>,
}

impl<N: Notes> Turn<'_, '_, N> {
    pub fn notes(&mut self) -> &mut N {
        &mut self.unit.notes.0
    }

    /// Counts rows that were read. It reports progress, and fails if the job has.
    pub fn count(&mut self, rows: usize) -> Result<()> {
        self.rows += rows as u64;
        self.worker.advance(rows as u64 * self.stored_row_bytes)
    }

    /// Counts rows, and keeps them.
    pub fn push(&mut self, batch: &Batch) -> Result<()> {
        self.unit.rows.push(batch)?;
        self.count(batch.rows())
    }
}

impl<N> Read<N> {
    pub fn rows_by_file(&self) -> Vec<u64> {
        self.chunks.iter().map(|own| own.iter().map(|(_, chunk)| chunk.rows).sum()).collect()
    }
}

impl<'a> Pieces<'a> {
    /// Cuts all files. All ranks call it.
    pub fn cut(worker: &Worker, name: &str, files: &'a [TableFile]) -> Result<Self> {
        Self::cut_some(worker, name, files, &Vec::from_iter(0..files.len()))
    }

    /// Cuts the files at some positions. `name` is the pass's, among those of its stage.
    pub fn cut_some(
        worker: &Worker,
        name: &str,
        files: &'a [TableFile],
        chosen: &[usize],
    ) -> Result<Self> {
        let wholes = chosen.iter().flat_map(|&at| files[at].pieces(u64::MAX));
        let total = wholes.map(|piece| piece.bytes).fold(0, u64::saturating_add);
        let bytes = HOOKS.piece.unwrap_or((total / MOST_PIECES).clamp(LEAST_PIECE, CHUNK_BYTES));
        let name = format!("{name} {}", key_of(&(chosen, bytes)));
        let mut cut = Self { files, pieces: Vec::new(), name };
        let uncut = cut.find_spanning(worker, chosen, bytes)?;
        for &at in chosen {
            let bytes = if uncut.binary_search(&at).is_ok() { u64::MAX } else { bytes };
            cut.pieces.extend(files[at].pieces(bytes).into_iter().map(|piece| (at, piece)));
        }
        Ok(cut)
    }

    /// The texts in which a quoted field spans lines, which cannot be cut. That takes a look at all
    /// of each text that may have one.
    fn find_spanning(&self, worker: &Worker, chosen: &[usize], bytes: u64) -> Result<Vec<usize>> {
        let mut doubtful = Vec::new();
        for &at in chosen {
            if let Some(text) = self.files[at].text().filter(|text| text.may_span_lines())
                && self.files[at].pieces(bytes).len() > 1
            {
                let pieces = self.files[at].pieces(bytes.max(MIB));
                doubtful.extend(pieces.into_iter().map(|piece| (at, text, piece)));
            }
        }
        if doubtful.is_empty() {
            return Ok(Vec::new());
        }
        let Plain(spanning) = worker.step(&format!("{} quotes", self.name), || {
            let mut spanning = Vec::new();
            for (at, text, piece) in worker.comm.dealt(doubtful.len()).map(|at| &doubtful[at]) {
                worker.comm.check()?;
                if spanning.last() != Some(at) && text.spans_lines(piece)? {
                    spanning.push(*at);
                }
            }
            let mut all = worker.comm.all_concat(spanning)?;
            all.sort_unstable();
            Ok(Plain(all))
        })?;
        Ok(spanning)
    }

    /// This rank's share of the pieces at these places, joined: each with its places and its file.
    fn share(&self, worker: &Worker, missing: &[Range<u64>]) -> Vec<(Range<u64>, usize, Piece)> {
        let places = Vec::from_iter(missing.iter().cloned().flatten());
        let work = Vec::from_iter(places.iter().map(|&place| self.pieces[place as usize].1.bytes));
        let largest = if HOOKS.piece.is_some() { 0 } else { CHUNK_BYTES };
        let mut own: Vec<(Range<u64>, usize, Piece)> = Vec::new();
        for (place, reader) in places.into_iter().zip(worker.placement.readers(&work)) {
            if reader != worker.comm.rank() {
                continue;
            }
            let (file, piece) = &self.pieces[place as usize];
            match own.last_mut() {
                Some((places, last_file, joined))
                    if places.end == place && last_file == file && joined.bytes < largest =>
                {
                    places.end += 1;
                    joined.extend(piece);
                }
                _ => own.push((place..place + 1, *file, piece.clone())),
            }
        }
        own
    }

    /// Hints that a pass will soon begin. It requests the start of this rank's share of remote files, as
    /// far as `room` goes, which shrinks by that.
    pub fn prefetch(&self, worker: &Worker, room: &mut u64) {
        if *room > 0 && self.files.iter().any(|file| disk::properties(&file.path).is_remote) {
            let all = 0..self.pieces.len() as u64;
            self.prefetch_chunks(&self.share(worker, &[all]), room);
        }
    }

    fn prefetch_chunks(&self, chunks: &[(Range<u64>, usize, Piece)], room: &mut u64) {
        const MOST_CHUNKS: usize = 8;
        for (_, file, piece) in chunks.iter().take(MOST_CHUNKS) {
            if *room > 0 {
                self.files[*file].prefetch(piece, room);
            }
        }
    }

    /// Has some rank `read` each piece that no earlier run has committed. `phase` names the pass
    /// in reports and in the journal. All ranks call it.
    pub fn read<N: Notes>(
        &self,
        worker: &Worker,
        phase: &str,
        folder: &Folder,
        mut read: impl FnMut(&mut Turn<N>) -> Result<()>,
    ) -> Result<Read<N>> {
        let name = format!("{} {phase}", self.name);
        let mut pass = pass::begin(worker, &name, folder, self.pieces.len() as u64)?;
        let own = self.share(worker, pass.missing());
        worker.begin(phase, own.iter().map(|(.., piece)| piece.bytes).sum(), "bytes");
        for (at, (places, file, piece)) in own.iter().enumerate() {
            self.prefetch_chunks(&own[at + 1..], &mut disk::lone_prefetch_room());
            if at == 0 || own[at - 1].0.end != places.start {
                pass.end_unit()?;
                let mut rest = own[at..].chunk_by(|last, next| last.0.end == next.0.start);
                let consecutive = rest.next().unwrap_or_default().iter();
                let rows =
                    consecutive.map(|(_, file, piece)| self.files[*file].expected_rows(piece));
                pass.output.rows.expect(rows.sum());
            }
            let (file, place) = (*file, places.start as usize);
            let stored_row_bytes = self.files[file].stored_row_bytes();
            pass.write(places.clone(), |unit| {
                let mut turn = Turn { file, piece, place, unit, worker, stored_row_bytes, rows: 0 };
                read(&mut turn)?;
                let chunk = Chunk { piece: piece.clone(), rows: turn.rows };
                unit.notes.1.push((place, file, chunk));
                Ok(())
            })?;
        }
        let (rows, own_notes) = pass::finish(pass)?;
        let (notes, counted): (Vec<N>, Vec<Vec<Counted>>) = own_notes.into_iter().unzip();
        let mut counted = worker.comm.all_concat(counted.concat())?;
        counted.sort_by_key(|(place, ..)| *place);
        let mut chunks = vec![Vec::new(); self.files.len()];
        for (place, file, chunk) in counted {
            chunks[file].push((place, chunk));
        }
        Ok(Read { rows, notes, chunks })
    }
}
