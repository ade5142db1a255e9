//! Memory that the ranks of a host hold once between them.
//!
//! The first rank makes it. Threads of its process are handed the same mapping. Other processes map
//! its anonymous file, which needs no room in `/dev/shm` and cannot be left behind.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use bytesize::ByteSize;
use memmap2::{Advice, MmapMut, MmapRaw};
use serde::{Deserialize, Serialize};

use super::Comm;
use crate::error::{Result, error};
use crate::hooks::HOOKS;

const HUGE_PAGE: u64 = 2 << 20;

/// What is on offer to other threads, by name.
static OFFERED: Mutex<BTreeMap<String, HostMemory>> = Mutex::new(BTreeMap::new());

/// Which ranks can share memory.
pub struct Hosts {
    /// By rank: the first rank of its host.
    pub firsts: Vec<usize>,
    /// The ranks of this rank's host, ascending.
    pub neighbours: Vec<usize>,
    is_one_process: bool,
}

/// Zeroed at first. What one rank stores, the others are sure to see after a collective.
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
    /// For this rank alone.
    pub fn private(bytes: u64) -> Result<Self> {
        let map = MmapMut::map_anon(bytes.max(1) as usize).map(MmapRaw::from);
        Self::of(map, bytes)
    }

    fn of(map: std::io::Result<MmapRaw>, bytes: u64) -> Result<Self> {
        let refused = |cause| error!(Memory, "the system refuses {}: {cause}", ByteSize(bytes));
        let map = map.map_err(refused)?;
        // With small pages, finding the page takes longer than a random read itself.
        let _ = map.advise(Advice::HugePage);
        Ok(Self { map: Arc::new(map), bytes: bytes as usize })
    }

    /// All ranks must use one type of cell for it.
    pub fn cells<T: Cell>(&self) -> &[T] {
        // SAFETY: the mapping is aligned to a page and lives as long as `self`, and `Cell` allows
        // any bytes and changes by others.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().cast(), self.bytes / size_of::<T>()) }
    }

    /// Shared files get huge pages only on request, and only where they have a page already.
    fn ask_for_huge_pages(&self) {
        const MADV_COLLAPSE: i32 = 25;
        let cells = self.cells::<AtomicU8>().iter().step_by(HUGE_PAGE as usize);
        cells.for_each(|cell| cell.store(0, std::sync::atomic::Ordering::Relaxed));
        // SAFETY: the range is the mapping's own, and this advice changes none of its bytes.
        unsafe { libc::madvise(self.map.as_mut_ptr().cast(), self.map.len(), MADV_COLLAPSE) };
    }
}

/// How to reach a rank's anonymous file.
#[derive(Clone, Serialize, Deserialize)]
struct Ticket {
    process: u32,
    descriptor: i32,
    /// No other file has it, so that a process of the same number elsewhere is told apart.
    name: String,
}

impl Ticket {
    fn issue(rank: usize) -> Result<(Self, File)> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let name = format!("shuffle-{rank}-{}", now.as_nanos());
        let file = rustix::fs::memfd_create(&name, rustix::fs::MemfdFlags::CLOEXEC);
        let file = File::from(file.map_err(|e| error!(Environment, "cannot share memory: {e}"))?);
        Ok((Self { process: std::process::id(), descriptor: file.as_raw_fd(), name }, file))
    }

    fn open(&self) -> std::io::Result<File> {
        let link = format!("/proc/{}/fd/{}", self.process, self.descriptor);
        let is_it = std::fs::read_link(&link)?.to_string_lossy().contains(&self.name);
        let opened = is_it.then(|| File::options().read(true).write(true).open(link));
        opened.unwrap_or(Err(std::io::ErrorKind::NotFound.into()))
    }
}

impl Comm {
    /// The first call is a collective. A rank that cannot reach the memory of its host's first, as
    /// from another container, counts as a host by itself.
    pub(crate) fn hosts(&self) -> Result<&Hosts> {
        if let Some(hosts) = self.hosts.get() {
            return Ok(hosts);
        }
        let (ticket, _file) = Ticket::issue(self.rank)?;
        let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let name = (name, self.rank % HOOKS.hosts.unwrap_or(1));
        let all = self.all_gather((name.clone(), ticket))?;
        let first = all.iter().position(|(other, _)| *other == name).unwrap_or(self.rank);
        let firsts =
            self.all_gather(if all[first].1.open().is_ok() { first } else { self.rank })?;
        let neighbours = Vec::from_iter((0..self.size).filter(|&r| firsts[r] == firsts[self.rank]));
        let is_one_process = neighbours.iter().all(|&r| all[r].1.process == std::process::id());
        Ok(self.hosts.get_or_init(|| Hosts { firsts, neighbours, is_one_process }))
    }

    /// All ranks call it, and those of one host with the same size.
    pub(crate) fn host_memory(&self, bytes: u64) -> Result<HostMemory> {
        let hosts = self.hosts()?;
        let offered = || OFFERED.lock().expect("nothing panics with the lock");
        let mapped = |file: &File| HostMemory::of(MmapRaw::map_raw(file), bytes);
        let mut made = None;
        if hosts.neighbours[0] == self.rank {
            let (ticket, file) = Ticket::issue(self.rank)?;
            let memory = match hosts.is_one_process || bytes == 0 {
                true => HostMemory::private(bytes)?,
                false if bytes < HUGE_PAGE => file.set_len(bytes).map(|()| mapped(&file))??,
                false => {
                    file.set_len(bytes.next_multiple_of(HUGE_PAGE))?;
                    mapped(&file).inspect(HostMemory::ask_for_huge_pages)?
                }
            };
            offered().insert(ticket.name.clone(), memory);
            made = Some((ticket, file));
        }
        let own = made.iter().map(|(ticket, _)| (self.rank, ticket.clone()));
        let mut tickets = self.all_concat(own.collect())?.into_iter();
        let (_, ticket) =
            tickets.find(|(rank, _)| *rank == hosts.neighbours[0]).expect("it made one");
        let in_process = offered().get(&ticket.name).cloned();
        let memory = match in_process {
            Some(memory) => memory,
            None if bytes == 0 => HostMemory::private(0)?,
            None => mapped(
                &ticket.open().map_err(|e| error!(Environment, "cannot share memory: {e}"))?,
            )?,
        };
        self.barrier()?;
        made.inspect(|(ticket, _)| drop(offered().remove(&ticket.name)));
        Ok(memory)
    }
}
