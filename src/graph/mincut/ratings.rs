//! How strongly one node is tied to each label among its neighbours.

/// A hub's further labels are not rated, so that no degree costs more memory than this.
const MOST_LABELS: usize = 1 << 16;

pub struct Ratings {
    /// Positions in `items`, from 1, by hash of the label.
    slots: Vec<u32>,
    /// Labels with their weights, in the order in which they came.
    items: Vec<(u64, u64)>,
    taken: Vec<u32>,
    /// How far a hash is shifted to give a slot; none where labels are small enough to be slots.
    shift: Option<u32>,
}

impl Ratings {
    pub const BYTES: u64 = 28 * MOST_LABELS as u64;

    /// For labels below `bound`.
    pub fn new(bound: u64) -> Self {
        let direct = bound <= MOST_LABELS as u64;
        let slots = vec![0; if direct { bound as usize } else { 2 * MOST_LABELS }];
        Self { slots, items: Vec::new(), taken: Vec::new(), shift: (!direct).then_some(0) }
    }

    /// Starts on a node. One of low degree uses few slots, which stay in cache.
    pub fn reset(&mut self, degree: u64) {
        self.taken.drain(..).for_each(|slot| self.slots[slot as usize] = 0);
        self.items.clear();
        self.shift = self.shift.map(|_| {
            64 - (8 * degree).clamp(8, 2 * MOST_LABELS as u64).next_power_of_two().ilog2()
        });
    }

    #[inline]
    pub fn add(&mut self, label: u64, weight: u64) {
        let mut slot =
            self.shift.map_or(label, |shift| label.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> shift)
                as usize;
        while let Some(at) = self.slots[slot].checked_sub(1) {
            let item = &mut self.items[at as usize];
            if item.0 == label {
                item.1 += weight;
                return;
            }
            slot = (slot + 1) & (usize::MAX >> self.shift.unwrap_or(0));
        }
        if self.items.len() < MOST_LABELS {
            self.items.push((label, weight));
            self.taken.push(slot as u32);
            self.slots[slot] = self.items.len() as u32;
        }
    }

    pub fn items(&self) -> &[(u64, u64)] {
        &self.items
    }

    pub fn of(&self, label: u64) -> u64 {
        self.items.iter().find(|item| item.0 == label).map_or(0, |item| item.1)
    }
}

/// Orders labels of equal weight, differently for each `salt`.
#[inline]
pub fn tie_break(label: u64, salt: u64) -> u64 {
    let mixed = (label ^ salt).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (mixed ^ mixed >> 31).wrapping_mul(0x94d0_49bb_1331_11eb)
}
