//! Sharing the files of a chunked graph among the ranks.

use crate::dataflow::{Worker, share_pieces};
use crate::formats::Piece;
use crate::formats::numeric::NumericFile;

pub struct OwnPiece<'a> {
    /// Its position among the pieces of all files.
    pub place: usize,
    /// Its file's position.
    pub file: usize,
    pub piece: &'a Piece,
}

/// The pieces that fall to this rank. Starts a phase of progress that counts their bytes.
pub fn own_pieces<'a>(
    worker: &Worker,
    what: &str,
    files: impl Iterator<Item = &'a NumericFile>,
) -> Vec<OwnPiece<'a>> {
    let all: Vec<_> = files
        .enumerate()
        .flat_map(|(at, file)| file.pieces.iter().map(move |piece| (at, piece)))
        .collect();
    let own = share_pieces(worker, what, all.iter().map(|(_, piece)| piece.bytes).collect());
    own.into_iter()
        .map(|place| OwnPiece { place, file: all[place].0, piece: all[place].1 })
        .collect()
}
