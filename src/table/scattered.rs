//! Reads at scattered positions of a large array.

/// Far enough ahead for main memory to answer in time. Left alone, a processor looks only a few
/// reads ahead.
const AHEAD: usize = 128;

/// Asks for an element to be brought into the cache.
#[inline(always)]
fn prefetch<T>(values: &[T], at: usize) {
    let address = values.as_ptr().wrapping_add(at);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint, and cannot fault on any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T1);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Each key with the element at its `position`, which has been fetched ahead.
#[inline(always)]
pub fn visit<'a, T, K: Copy>(
    values: &'a [T],
    keys: &'a [K],
    position: impl Fn(K) -> usize + 'a,
) -> impl Iterator<Item = (K, &'a T)> + 'a {
    keys.iter().enumerate().map(move |(at, &key)| {
        if let Some(&later) = keys.get(at + AHEAD) {
            prefetch(values, position(later));
        }
        (key, &values[position(key)])
    })
}
