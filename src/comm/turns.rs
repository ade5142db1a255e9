//! Small jobs, such as a look at a file, that one rank does for all.

use std::collections::VecDeque;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::communicator::Comm;
use crate::error::Result;

impl Comm {
    /// Deals the items out, and gives every rank all results in order, or else the error of the first
    /// item that failed. That error does not end the job. Each call goes on where the last left off,
    /// so that many short lists keep all ranks busy too.
    pub(crate) fn in_turn<I, T: Serialize + DeserializeOwned>(
        &self,
        items: impl IntoIterator<Item = I>,
        work: impl FnMut(I) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.in_turn_ahead(items, |_| {}, work)
    }

    /// Like `in_turn`, where `expect` sees each item a little before its turn, to start its requests.
    pub(crate) fn in_turn_ahead<I, T: Serialize + DeserializeOwned>(
        &self,
        items: impl IntoIterator<Item = I>,
        expect: impl Fn(&I),
        mut work: impl FnMut(I) -> Result<T>,
    ) -> Result<Vec<T>> {
        const AHEAD: usize = 32;
        let items = Vec::from_iter(items);
        if items.is_empty() {
            return Ok(Vec::new());
        }
        let first_rank = self.turn.replace((self.turn.get() + items.len()) % self.size);
        let first_own = (self.rank + self.size - first_rank) % self.size;
        let mut own = Vec::new();
        let dealt = items.into_iter().enumerate().skip(first_own).step_by(self.size);
        let mut coming = dealt.inspect(|(_, item)| expect(item));
        let mut expected = VecDeque::from_iter(coming.by_ref().take(AHEAD));
        while let Some((at, item)) = expected.pop_front() {
            expected.extend(coming.next());
            self.check()?;
            let result = work(item);
            let has_failed = result.is_err();
            own.push((at, result));
            if has_failed {
                break;
            }
        }
        // Callers go on after an error, which is safe only if all ranks have it.
        let mut all = self.all_concat(own).map_err(|error| self.health.fail(error))?;
        all.sort_unstable_by_key(|(at, _)| *at);
        all.into_iter().map(|(_, result)| result).collect()
    }

    /// Runs `work` on the rank whose turn it is, and gives every rank the outcome.
    pub(crate) fn once<T: Serialize + DeserializeOwned>(
        &self,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        Ok(self.in_turn([work], |work| work())?.remove(0))
    }
}
