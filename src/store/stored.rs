//! Values that refer to shards, and can be written to a record and read back.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use super::checkpoint::Segment;
use crate::dataset::{Backing, Dataset};
use crate::table::{Column, Shard, Table, shared_path};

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

/// A value that refers to no shard, such as counts or splitters. In JSON it is MessagePack in hex,
/// because JSON has no NaN and no infinity.
#[derive(Clone, Default)]
pub struct Plain<T>(pub T);

impl<T: Serialize> Serialize for Plain<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if !to.is_human_readable() {
            return self.0.serialize(to);
        }
        let bytes = rmp_serde::to_vec_named(&self.0).map_err(ser::Error::custom)?;
        let digit = |value: u8| char::from(b"0123456789abcdef"[usize::from(value)]);
        let digits = bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]);
        to.serialize_str(&String::from_iter(digits))
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Plain<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if !from.is_human_readable() {
            return T::deserialize(from).map(Self);
        }
        let hex = String::deserialize(from)?;
        let byte = |at: usize| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
        let bytes: Option<Vec<u8>> = (0..hex.len()).step_by(2).map(byte).collect();
        let bytes = bytes.ok_or_else(|| de::Error::custom("expected pairs of hex digits"))?;
        rmp_serde::from_slice(&bytes).map(Self).map_err(de::Error::custom)
    }
}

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
        if let Backing::Selected(selected) = &mut self.backing {
            selected.input.each_shard(visit);
        }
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
