//! Opening many files, whose lists of columns every rank then holds once.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::file::{Body, TableFile};
use crate::comm::Comm;
use crate::error::Result;

/// Files are opened in waves of about this many columns, since each arrives with a list of its own.
const COLUMNS_A_WAVE: usize = 1 << 15;
/// A file is compared with this many kinds of file before it.
const KINDS: usize = 16;

impl TableFile {
    /// Lets it refer to the lists of an earlier file, if that has the same columns.
    fn share_with(&mut self, earlier: &Self) -> bool {
        if self.columns != earlier.columns {
            return false;
        }
        self.columns = earlier.columns.clone();
        match (&mut self.body, &earlier.body) {
            (Body::Parquet(own), Body::Parquet(earlier)) => own.share_with(earlier),
            (Body::Text(own), Body::Text(earlier)) => own.share_with(earlier),
            _ => {}
        }
        true
    }

    /// Opens the items on all ranks, as `Comm::in_turn_ahead` does. `open` may add a finding.
    pub fn open_each<I, T: Serialize + DeserializeOwned>(
        comm: &Comm,
        items: &[I],
        expect: impl Fn(&I),
        open: impl Fn(&I) -> Result<(Self, T)>,
    ) -> Result<(Vec<Self>, Vec<T>)> {
        let least_wave = 16 * comm.size();
        let mut files: Vec<Self> = Vec::with_capacity(items.len());
        let mut findings = Vec::with_capacity(items.len());
        // The position of the latest file of each kind, from the most recent.
        let mut kinds: Vec<usize> = Vec::new();
        let mut widest = COLUMNS_A_WAVE;
        while files.len() < items.len() {
            let wave = items[files.len()..].iter().take(least_wave.max(COLUMNS_A_WAVE / widest));
            widest = 1;
            for (mut file, finding) in comm.in_turn_ahead(wave, |item| expect(item), &open)? {
                match kinds.iter().position(|&kind| file.share_with(&files[kind])) {
                    Some(at) => _ = kinds.remove(at),
                    None => kinds.truncate(KINDS - 1),
                }
                kinds.insert(0, files.len());
                widest = widest.max(file.columns.len());
                files.push(file);
                findings.push(finding);
            }
        }
        Ok((files, findings))
    }
}
