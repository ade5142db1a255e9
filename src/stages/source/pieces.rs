//! Files cut into the pieces that the ranks share.

use crate::dataflow::{Worker, piece_bytes, share_pieces};
use crate::error::Result;
use crate::formats::reader::{Piece, TableFile};

/// Each piece has its file's position, and its own is its place.
pub struct Pieces(Vec<(usize, Piece)>);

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
        Ok(Self(by_file.into_iter().enumerate().flat_map(of_file).collect()))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, place: usize) -> (usize, &Piece) {
        let (file, piece) = &self.0[place];
        (*file, piece)
    }

    /// The places that fall to this rank. Starts a phase of progress that counts their bytes.
    pub fn own(&self, worker: &Worker, phase: &str) -> Vec<usize> {
        share_pieces(worker, phase, self.0.iter().map(|(_, piece)| piece.bytes).collect())
    }
}
