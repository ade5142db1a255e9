//! Memory that the ranks of a host hold once between them.
//!
//! The first rank makes it. Threads of its process are handed the same mapping. Other processes map
//! its [`MemoryFile`].

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bytesize::ByteSize;
use memmap2::{Advice, MmapMut, MmapRaw};

use super::communicator::Comm;
use super::memory_file::{Address, MemoryFile};
use crate::error::{Result, error};

const HUGE_PAGE: u64 = 2 << 20;

/// The mappings that first ranks offer to the other threads of their process.
static OFFERED: Mutex<BTreeMap<Address, HostMemory>> = Mutex::new(BTreeMap::new());

/// Shared memory, which is zeroed at first. What one rank stores, the others are sure to see after
/// a collective.
#[derive(Clone)]
pub struct HostMemory {
    map: Arc<MmapRaw>,
    bytes: usize,
}

/// An atomic integer.
///
/// # Safety
/// Any bytes must be a value of it, and it must allow changes through a shared reference.
pub unsafe trait Cell: Sync {}

macro_rules! cells {
    ($($atomic:ty),+) => {$(
        // SAFETY: it is an atomic integer.
        unsafe impl Cell for $atomic {}
    )+};
}
cells!(AtomicU8, AtomicU16, AtomicU32, AtomicU64);

impl HostMemory {
    /// Makes memory for this rank alone.
    pub fn private(bytes: u64) -> Result<Self> {
        let map = MmapMut::map_anon(bytes.max(1) as usize).map(MmapRaw::from);
        Self::of(map, bytes)
    }

    /// Gives an empty file its size, and maps it.
    fn in_new_file(file: &File, bytes: u64) -> Result<Self> {
        let is_huge = bytes >= HUGE_PAGE;
        file.set_len(if is_huge { bytes.next_multiple_of(HUGE_PAGE) } else { bytes })?;
        let memory = Self::of(MmapRaw::map_raw(file), bytes)?;
        if is_huge {
            memory.ask_for_huge_pages();
        }
        Ok(memory)
    }

    fn of(map: std::io::Result<MmapRaw>, bytes: u64) -> Result<Self> {
        let refused = |cause| error!(Memory, "the system refuses {}: {cause}", ByteSize(bytes));
        let map = map.map_err(refused)?;
        // With small pages, finding the page takes longer than a random read itself.
        let _ = map.advise(Advice::HugePage);
        Ok(Self { map: Arc::new(map), bytes: bytes as usize })
    }

    /// The memory as atomic integers. All ranks must use the same type.
    pub fn cells<T: Cell>(&self) -> &[T] {
        // SAFETY: the mapping is aligned to a page and lives as long as `self`, and `Cell` allows
        // any bytes and changes by others.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().cast(), self.bytes / size_of::<T>()) }
    }

    /// Shared files get huge pages only on request, and only where they have a page already.
    fn ask_for_huge_pages(&self) {
        const MADV_COLLAPSE: i32 = 25;
        for cell in self.cells::<AtomicU8>().iter().step_by(HUGE_PAGE as usize) {
            cell.store(0, Ordering::Relaxed);
        }
        // SAFETY: the range is the mapping's own, and this advice changes none of its bytes.
        unsafe { libc::madvise(self.map.as_mut_ptr().cast(), self.map.len(), MADV_COLLAPSE) };
    }
}

impl Comm {
    /// Makes memory that the ranks of each host share. All ranks call it, and those of one host
    /// with the same size.
    pub(crate) fn host_memory(&self, bytes: u64) -> Result<HostMemory> {
        let hosts = self.hosts()?;
        let first = hosts.neighbours[0];
        let offered = || OFFERED.lock().expect("nothing panics with the lock");
        let unshareable = |cause| error!(Environment, "cannot share memory: {cause}");
        let mut made = None;
        if self.rank == first {
            let file = MemoryFile::create(&self.rank.to_string()).map_err(unshareable)?;
            let memory = if hosts.is_one_process || bytes == 0 {
                HostMemory::private(bytes)?
            } else {
                HostMemory::in_new_file(&file.file, bytes)?
            };
            offered().insert(file.address(), memory);
            made = Some(file);
        }
        let own = made.iter().map(|file| (self.rank, file.address()));
        let addresses = BTreeMap::from_iter(self.all_concat(own.collect())?);
        let in_process = offered().get(&addresses[&first]).cloned();
        let memory = match in_process {
            Some(memory) => memory,
            None if bytes == 0 => HostMemory::private(0)?,
            None => {
                let file = addresses[&first].open().map_err(unshareable)?;
                HostMemory::of(MmapRaw::map_raw(&file), bytes)?
            }
        };
        self.barrier()?;
        if let Some(file) = made {
            offered().remove(&file.address());
        }
        Ok(memory)
    }
}
