//! Packs: the files in which a rank keeps its shards, many to a file.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use crate::disk::{self, SparseFile};
use crate::error::Result;
use crate::table::Shard;

/// A folder in which one rank makes packs.
#[derive(Clone)]
pub struct Folder(Rc<FolderState>);

struct FolderState {
    path: Box<Path>,
    /// The start of their names, which no other rank has.
    writer: String,
    packs: Packs,
}

enum Packs {
    /// An output goes as a whole, so all its tables share a pack.
    One(OnceCell<Pack>),
    /// Scratch tables go one by one.
    ByTable {
        made: Cell<u64>,
        /// For each pack, the offsets of the shards that are still needed.
        needed: RefCell<HashMap<Arc<Path>, HashSet<u64>>>,
    },
}

impl Folder {
    pub fn for_output(path: &Path, writer: &str) -> Self {
        let packs = Packs::One(OnceCell::new());
        Self(Rc::new(FolderState { path: path.into(), writer: writer.to_owned(), packs }))
    }

    pub fn for_scratch(path: &Path, writer: &str) -> Self {
        let packs = Packs::ByTable { made: Cell::new(0), needed: RefCell::default() };
        Self(Rc::new(FolderState { path: path.into(), writer: writer.to_owned(), packs }))
    }

    /// Where this rank writes its part of a new table.
    pub fn pack(&self) -> Pack {
        let FolderState { path, writer, packs } = &*self.0;
        match packs {
            Packs::One(pack) => {
                pack.get_or_init(|| Pack::new(&path.join(format!("{writer}.pack")))).clone()
            }
            Packs::ByTable { made, .. } => {
                let number = made.replace(made.get() + 1);
                Pack::new(&path.join(format!("{writer}-{number}.pack")))
            }
        }
    }

    /// Ends the writing of a table's shards. Only now may other ranks read them.
    pub fn seal<'a>(&self, pack: &Pack, shards: impl Iterator<Item = &'a Shard>) -> Result<()> {
        if let Packs::ByTable { needed, .. } = &self.0.packs {
            needed.borrow_mut().entry(pack.path().clone()).or_default();
        }
        self.adopt(shards);
        // The packs of other ranks may have grown.
        disk::forget_below(&self.0.path);
        pack.0.file.borrow_mut().close()
    }

    /// Makes this rank the one that releases these shards, as far as they lie in this scratch folder.
    pub fn adopt<'a>(&self, shards: impl Iterator<Item = &'a Shard>) {
        let Packs::ByTable { needed, .. } = &self.0.packs else { return };
        let mut needed = needed.borrow_mut();
        for shard in shards {
            if let Some(offsets) = needed.get_mut(&shard.path) {
                offsets.insert(shard.offset);
            } else if shard.path.starts_with(&self.0.path) {
                needed.insert(shard.path.clone(), HashSet::from([shard.offset]));
            }
        }
    }

    /// Gives up those of the shards that this rank wrote here, if it is a scratch folder. A pack is
    /// deleted with its last shard.
    pub fn release<'a>(&self, shards: impl Iterator<Item = &'a Shard>) -> Result<()> {
        let Packs::ByTable { needed, .. } = &self.0.packs else { return Ok(()) };
        let mut needed = needed.borrow_mut();
        for shard in shards {
            let Some(offsets) = needed.get_mut(&shard.path) else { continue };
            offsets.remove(&shard.offset);
            if offsets.is_empty() {
                needed.remove(&shard.path);
                disk::remove_later(&shard.path)?;
            }
        }
        Ok(())
    }

    /// Gives up all that this rank still has here, if it is a scratch folder. Returns the packs that it
    /// must remove before one rank removes the folder.
    pub fn release_all(&self) -> BTreeSet<PathBuf> {
        let Packs::ByTable { needed, .. } = &self.0.packs else { return BTreeSet::new() };
        if disk::properties(&self.0.path).removes_in_bulk {
            disk::uncache(&self.0.path);
            return BTreeSet::new();
        }
        needed.take().into_keys().map(|pack| pack.to_path_buf()).collect()
    }
}

/// A file that many streams append to, each within regions of its own. What they leave unused
/// stays a hole.
#[derive(Clone)]
pub struct Pack(Rc<PackState>);

struct PackState {
    path: Arc<Path>,
    file: RefCell<SparseFile>,
    /// The end of the last region.
    end: Cell<u64>,
}

impl Pack {
    fn new(path: &Path) -> Self {
        let path = Arc::<Path>::from(path);
        let file = RefCell::new(SparseFile::new(path.clone()));
        Self(Rc::new(PackState { path, file, end: Cell::new(0) }))
    }

    pub(super) fn path(&self) -> &Arc<Path> {
        &self.0.path
    }

    /// A new region. It is never empty, so its start identifies it.
    pub(super) fn claim(&self, bytes: u64, alignment: u64) -> Range<u64> {
        let start = self.0.end.get().next_multiple_of(alignment);
        self.0.end.set(start + bytes.max(1));
        start..self.0.end.get()
    }

    /// Gives a region another length, if it is the last.
    pub(super) fn resize(&self, region: &mut Range<u64>, bytes: u64) -> bool {
        let is_last = region.end == self.0.end.get();
        if is_last {
            region.end = region.start + bytes.max(1);
            self.0.end.set(region.end);
        }
        is_last
    }

    pub(super) fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.0.file.borrow_mut().write_at(offset, bytes)
    }
}
