//! Files cut into the pieces that the ranks share.

use std::ops::Range;

use crate::budget::KIB;
use crate::dataflow::Worker;
use crate::error::Result;
use crate::formats::reader::{Piece, TableFile};
use crate::hooks::HOOKS;

/// A piece's position is its place.
pub struct Pieces(Vec<Placed>);

struct Placed {
    file: usize,
    piece: Piece,
    reader: usize,
}

/// Small, so that the ranks' shares come out even. Those of one rank are joined again.
fn piece_bytes(total: u64, ranks: usize) -> u64 {
    const PIECES_A_RANK: u64 = 32;
    HOOKS.piece.unwrap_or((total / (PIECES_A_RANK * ranks as u64)).max(4 * KIB))
}

impl Pieces {
    /// A text is cut only if no quoted field spans its lines, which takes a look at all of it.
    pub fn cut(worker: &Worker, files: &[TableFile]) -> Result<Self> {
        let whole = files.iter().flat_map(|file| file.pieces(u64::MAX)).map(|piece| piece.bytes);
        let bytes = piece_bytes(whole.sum(), worker.comm.size());
        let mut by_file: Vec<_> = files.iter().map(|file| file.pieces(bytes)).collect();
        let cut_texts =
            files.iter().zip(&by_file).enumerate().filter_map(|(at, (file, pieces))| {
                let text = file.text().filter(|text| text.may_span_lines() && pieces.len() > 1)?;
                Some(pieces.iter().map(move |piece| (at, text, piece)))
            });
        let doubtful: Vec<_> = cut_texts.flatten().collect();
        if !doubtful.is_empty() {
            let mut spanning = Vec::new();
            for (at, text, piece) in worker.comm.dealt(doubtful.len()).map(|at| doubtful[at]) {
                if spanning.last() != Some(&at) && text.spans_lines(piece)? {
                    spanning.push(at);
                }
            }
            for at in worker.comm.all_concat(spanning)? {
                by_file[at] = files[at].pieces(u64::MAX);
            }
        }
        let of_file = |(at, pieces): (usize, Vec<Piece>)| pieces.into_iter().map(move |p| (at, p));
        let pieces = Vec::from_iter(by_file.into_iter().enumerate().flat_map(of_file));
        let readers =
            worker.placement.readers(&Vec::from_iter(pieces.iter().map(|(_, p)| p.bytes)));
        let placed = pieces.into_iter().zip(readers);
        let mut placed =
            Vec::from_iter(placed.map(|((file, piece), reader)| Placed { file, piece, reader }));
        placed.dedup_by(|next, last| {
            let joins =
                (next.file, next.reader) == (last.file, last.reader) && HOOKS.piece.is_none();
            if joins {
                last.piece.extend(&next.piece);
            }
            joins
        });
        Ok(Self(placed))
    }

    /// Reports progress after a batch of this many rows, and fails if the job has.
    pub fn advance(worker: &Worker, file: &TableFile, rows: usize) -> Result<()> {
        worker.advance(rows as u64 * file.stored_row_bytes())
    }

    /// The consecutive places from this one on that fall to the same rank.
    pub fn run_from(&self, place: usize) -> Range<usize> {
        let reader = self.0[place].reader;
        place..place + self.0[place..].iter().take_while(|next| next.reader == reader).count()
    }

    pub fn get(&self, place: usize) -> (usize, &Piece) {
        let Placed { file, piece, .. } = &self.0[place];
        (*file, piece)
    }

    /// The places that fall to this rank. Starts a phase of progress that counts their bytes.
    pub fn own(
        &self,
        worker: &Worker,
        files: &[TableFile],
        phase: &str,
    ) -> impl Iterator<Item = usize> {
        let own = (0..self.0.len()).filter(|&place| self.0[place].reader == worker.comm.rank());
        worker.begin(phase, own.clone().map(|place| self.0[place].piece.bytes).sum(), "bytes");
        let mut own = Vec::from_iter(own).into_iter().peekable();
        std::iter::from_fn(move || {
            let place = own.next()?;
            let next = own.peek().map(|&next| self.get(next));
            next.inspect(|(file, piece)| files[*file].expect(piece));
            Some(place)
        })
    }
}
