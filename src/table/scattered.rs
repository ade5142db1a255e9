//! Reads at scattered positions of a large array.

/// Far enough ahead for main memory to answer in time. Left alone, a processor looks only a few
/// reads ahead.
pub const AHEAD: usize = 128;

/// Asks for an element to be brought into the cache.
#[inline(always)]
pub fn prefetch<T>(values: &[T], at: usize) {
    let address = values.as_ptr().wrapping_add(at);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint, and cannot fault on any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T1);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// With small pages, finding the page takes longer than a scattered read itself. It is for a vector
/// whose memory has just been allocated.
pub fn prefer_huge_pages<T>(values: &mut Vec<T>) {
    const WORTHWHILE: usize = 6 << 20;
    let bytes = values.capacity() * size_of::<T>();
    if bytes >= WORTHWHILE {
        let start = values.as_mut_ptr().cast::<u8>();
        // The allocator can move a mapping without a copy only if all of it has the same advice.
        let before = start.addr() % rustix::param::page_size();
        let page = start.wrapping_sub(before).cast();
        // SAFETY: this advice changes no byte, and fails on memory that is not mapped.
        unsafe { libc::madvise(page, before + bytes + 1, libc::MADV_HUGEPAGE) };
    }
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
