//! Values that refer to shards, and can be written to a record and read back.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::checkpoint::Segment;
use crate::table::{Column, Dataset, Shard, Table, shared_path};

/// A value that a record can hold. It is only as good as the shards that it refers to.
pub trait Stored: Clone + Serialize + DeserializeOwned {
    /// Visits every shard that the value refers to.
    fn each_shard(&mut self, visit: &mut dyn FnMut(&mut Shard));

    /// A list of those shards.
    fn list_shards(&mut self) -> Vec<Shard> {
        let mut shards = Vec::new();
        self.each_shard(&mut |shard| shards.push(shard.clone()));
        shards
    }

    /// Gives each pack another path, and leaves users' files alone. Many shards lie in one pack, whose
    /// path is worked out once.
    fn relocate(&mut self, new_path: impl Fn(&Path) -> PathBuf) {
        let mut moved = FxHashMap::<OsString, Arc<Path>>::default();
        self.each_shard(&mut |shard| {
            if shard.checksum.is_none() {
                return;
            }
            let old = shard.path.as_os_str();
            if !moved.contains_key(old) {
                moved.insert(old.to_owned(), shared_path(&new_path(&shard.path)));
            }
            shard.path = moved[old].clone();
        });
    }
}

/// A value that refers to no shard, such as counts or splitters.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Plain<T>(pub T);

impl<T: Clone + Serialize + DeserializeOwned> Stored for Plain<T> {
    fn each_shard(&mut self, _: &mut dyn FnMut(&mut Shard)) {}
}

impl Stored for Shard {
    fn each_shard(&mut self, visit: &mut dyn FnMut(&mut Shard)) {
        visit(self);
    }
}

impl Stored for Segment {
    fn each_shard(&mut self, visit: &mut dyn FnMut(&mut Shard)) {
        self.columns.each_shard(visit);
    }
}

impl Stored for Column {
    fn each_shard(&mut self, visit: &mut dyn FnMut(&mut Shard)) {
        self.shards.each_shard(visit);
        self.spelling.each_shard(visit);
    }
}

impl Stored for Table {
    fn each_shard(&mut self, visit: &mut dyn FnMut(&mut Shard)) {
        self.columns.each_shard(visit);
    }
}

impl Stored for Dataset {
    fn each_shard(&mut self, visit: &mut dyn FnMut(&mut Shard)) {
        for table in self.tables.values_mut() {
            table.each_shard(visit);
        }
    }
}

impl<T: Stored> Stored for Vec<T> {
    fn each_shard(&mut self, visit: &mut dyn FnMut(&mut Shard)) {
        for item in self {
            item.each_shard(visit);
        }
    }
}

impl<T: Stored> Stored for Option<T> {
    fn each_shard(&mut self, visit: &mut dyn FnMut(&mut Shard)) {
        if let Some(item) = self {
            item.each_shard(visit);
        }
    }
}

impl<A: Stored, B: Stored> Stored for (A, B) {
    fn each_shard(&mut self, visit: &mut dyn FnMut(&mut Shard)) {
        self.0.each_shard(visit);
        self.1.each_shard(visit);
    }
}
