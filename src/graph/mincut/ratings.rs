//! Rating a node: adding up the weights of its edges by the labels of its neighbours.

/// A hub's further labels are not rated, so that no degree costs more memory than this.
const MOST_LABELS: usize = 1 << 16;

/// The weight of one node's edges to each label. It is reused from node to node.
pub struct Ratings {
    /// Labels with their weights, by label or by its hash. An empty slot weighs nothing.
    slots: Vec<(u64, u64)>,
    /// The first `count` are the slots in use, in the order in which their labels came.
    taken: Vec<u32>,
    count: usize,
    /// How far a hash is shifted to give a slot; none where labels are small enough to be slots.
    shift: Option<u32>,
}

impl Ratings {
    pub const BYTES: u64 = 36 * MOST_LABELS as u64;

    /// All labels must be below `bound`.
    pub fn new(bound: u64) -> Self {
        let is_direct = bound <= MOST_LABELS as u64;
        let slots = if is_direct { bound as usize } else { 0 };
        let shift = if is_direct { None } else { Some(0) };
        Self { slots: vec![(0, 0); slots], taken: vec![0; slots + 1], count: 0, shift }
    }

    /// Starts on a node. One of low degree uses few slots, which stay in cache.
    #[inline(always)]
    pub fn reset(&mut self, degree: u64) {
        for &slot in &self.taken[..self.count] {
            self.slots[slot as usize].1 = 0;
        }
        self.count = 0;
        if self.shift.is_some() {
            let slots = (16 * degree as usize).clamp(256, 2 * MOST_LABELS).next_power_of_two();
            if self.slots.len() < slots {
                self.slots.resize(slots, (0, 0));
                self.taken.resize(slots / 2 + 1, 0);
            }
            self.shift = Some(64 - slots.ilog2());
        }
    }

    /// No weight is 0. Whether a label is new cannot be predicted, so nothing branches on that.
    #[inline(always)]
    pub fn add(&mut self, ties: impl Iterator<Item = (u64, u64)>) {
        let slots = &mut self.slots[..];
        let taken = &mut self.taken[..];
        let mut count = self.count;
        for (label, weight) in ties {
            let mut at = label as usize;
            if let Some(shift) = self.shift {
                at = (label.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> shift) as usize;
                while (slots[at].0 ^ label).min(slots[at].1) != 0 {
                    at = (at + 1) & (usize::MAX >> shift);
                }
                if count == MOST_LABELS && slots[at].1 == 0 {
                    continue;
                }
            }
            let earlier = slots[at].1;
            slots[at] = (label, earlier + weight);
            taken[count] = at as u32;
            count += usize::from(earlier == 0);
        }
        self.count = count;
    }

    /// Labels with their weights.
    #[inline]
    pub fn items(&self) -> impl Iterator<Item = (u64, u64)> {
        self.taken[..self.count].iter().map(|&slot| self.slots[slot as usize])
    }

    /// The two labels that weigh most, if they beat `own`; and the weight of the best of all. Ties
    /// go differently for each `salt`. Only the labels that `counts` takes are rated.
    #[inline]
    pub fn two_above(
        &self,
        own: u64,
        salt: u64,
        counts: impl Fn(u64) -> bool,
    ) -> ([Option<u64>; 2], u64) {
        const POSITION_BITS: u32 = MOST_LABELS.ilog2();
        let mut best = [0; 2];
        let mut own_key = 0;
        for (at, (label, weight)) in self.items().enumerate() {
            let draw = (label ^ salt).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> (32 + POSITION_BITS);
            let key = weight.min(u32::MAX.into()) << 32 | draw << POSITION_BITS | at as u64;
            let key = std::hint::select_unpredictable(counts(label), key, 0);
            own_key = std::hint::select_unpredictable(label == own, key, own_key);
            best = [best[0].max(key), best[1].max(best[0].min(key))];
        }
        let label = |key: u64| self.slots[self.taken[key as usize % MOST_LABELS] as usize].0;
        (best.map(|key| (key > own_key).then(|| label(key))), best[0] >> 32)
    }

    #[inline]
    pub fn of(&self, label: u64) -> u64 {
        match self.shift {
            None => self.slots[label as usize].1,
            Some(_) => self.items().map(|item| if item.0 == label { item.1 } else { 0 }).sum(),
        }
    }
}

/// Orders labels of equal weight, differently for each `salt`.
#[inline]
pub fn tie_break(label: u64, salt: u64) -> u64 {
    let mixed = (label ^ salt).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (mixed ^ mixed >> 31).wrapping_mul(0x94d0_49bb_1331_11eb)
}

/// A draw from about an exponential distribution: it is above `n` once in 2^n times. Its arithmetic is
/// exact, so every processor draws alike.
#[inline]
pub fn halvings(salt: u64) -> f64 {
    f64::from(salt.leading_zeros()) + f64::from(salt as u16) / 65536.0
}
