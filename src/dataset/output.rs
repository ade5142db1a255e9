//! One output of a stage.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::backing::{Access, FileScan, Mark, Query};
use super::files::Files;
use super::origin::{FileRows, Origin};
use crate::error::{Result, bail, error, suggest};
use crate::table::{
    Assignment, Encoding, Graph, Shard, Table, files_of, length, runs_a_part, starts,
};

/// One output of a stage.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Dataset {
    /// By node or edge type, in type order. A lone table has the empty name.
    pub tables: IndexMap<String, Table>,
    /// Set where the tables are a graph's edges.
    pub graph: Option<Graph>,
    /// Set where the tables say which partition owns each node or edge.
    pub assignment: Option<Assignment>,
    /// Set where the stage wrote files for users.
    pub files: Option<Files>,
    /// Whether row counts and types are guesses, made before the data was read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    /// Set where the one table has the rows of users' files, in their order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Arc<Origin>>,
    /// Where the rows of the one table are.
    pub backing: Backing,
    /// The one table's rows by the file that they follow from, if an incremental operator made it.
    pub by_file: Vec<FileRows>,
    /// What its stage has fitted or counted. Only the stages that it is meant for understand it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<serde_json::Value>,
    /// Of features: the masks of tasks that have other names than the usual three.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub masks: Vec<String>,
}

/// Where the rows of a dataset are. Unless they are stored, its columns have no shards to read, and
/// only a scan gives the rows.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backing {
    /// They are in the columns' shards.
    #[default]
    Stored,
    /// They are still in the files of its origin.
    Files(Arc<FileScan>),
    /// They are computed as they are read.
    Selected(Box<Selected>),
}

/// The work that `select` stages have left to the stage that reads their result.
#[derive(Clone, Serialize, Deserialize)]
pub struct Selected {
    pub input: Dataset,
    pub queries: Vec<Query>,
    /// Where the rows lie in the input, if some are dropped and the rest have been counted.
    pub marks: Option<Vec<Mark>>,
}

impl Dataset {
    pub fn of(tables: impl IntoIterator<Item = (String, Table)>) -> Self {
        Self { tables: tables.into_iter().collect(), ..Self::default() }
    }

    pub fn lone(table: Table) -> Self {
        Self::of([(String::new(), table)])
    }

    pub fn of_files(files: Files) -> Self {
        Self { files: Some(files), ..Self::default() }
    }

    pub fn with_state(self, state: &impl Serialize) -> Result<Self> {
        let state = serde_json::to_value(state).map_err(|cause| error!(Bug, "{cause}"))?;
        Ok(Self { state: Some(state), ..self })
    }

    /// The state that its stage gave it with `with_state`.
    pub fn state_as<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        let state = self.state.as_ref().and_then(|state| T::deserialize(state).ok());
        state.ok_or_else(|| {
            error!(Plan, "an input does not come from the kind of stage that it needs")
        })
    }

    pub fn table(&self, name: &str) -> Result<&Table> {
        let missing = || error!(Input, "no table `{name}`; {}", suggest(name, self.tables.keys()));
        self.tables.get(name).ok_or_else(missing)
    }

    /// The table called `name`, or without a name the only one.
    pub fn choose(&self, name: Option<&str>) -> Result<&Table> {
        match name {
            Some(name) => self.table(name),
            None if self.tables.len() == 1 => Ok(&self.tables[0]),
            None => bail!(
                Plan,
                "the input holds {} tables, so `table` must name one; {}",
                self.tables.len(),
                suggest("", self.tables.keys())
            ),
        }
    }

    /// The same names and attributes over other tables. `make` also gets each table's position.
    pub fn map(&self, mut make: impl FnMut(usize, &Table) -> Result<Table>) -> Result<Self> {
        let tables = self
            .tables
            .iter()
            .enumerate()
            .map(|(at, (name, table))| Ok((name.clone(), make(at, table)?)));
        let graph = self.graph.clone();
        let assignment = self.assignment.clone();
        Ok(Self {
            tables: tables.collect::<Result<_>>()?,
            graph,
            assignment,
            files: None,
            estimated: self.estimated,
            origin: None,
            backing: Backing::Stored,
            by_file: Vec::new(),
            state: None,
            masks: self.masks.clone(),
        })
    }

    /// Like `map`, where the rows change places, and so no longer line up with an assignment.
    pub fn rearrange(&self, mut make: impl FnMut(&Table) -> Result<Table>) -> Result<Self> {
        let made = self
            .map(|_, table| make(&table.with_spellings_apart()).map(Table::with_spellings_joined));
        made.map(Self::without_alignment)
    }

    /// For rows that no longer line up with an assignment.
    pub fn without_alignment(self) -> Self {
        Self { graph: self.graph.filter(|_| self.assignment.is_none()), assignment: None, ..self }
    }

    /// Just the rows of the files at these ascending positions in `by_file`, where it has its origin.
    pub fn of_files_at(&self, files: &[usize]) -> Self {
        let Some(origin) = self.origin.as_ref().filter(|_| files.len() < self.by_file.len()) else {
            return self.clone();
        };
        let rows_of = |file: usize| origin.firsts[file]..origin.firsts[file + 1];
        let firsts = starts(files.iter().map(|&file| length(&rows_of(file))));
        let whole = self.tables[0].with_spellings_apart();
        let mut table = Table::new(0, whole.schema());
        let mut backing = self.backing.clone();
        if let Backing::Files(scan) = &mut backing {
            table = whole.planned_with_rows(firsts[files.len()]);
            Arc::make_mut(scan).chunks = files.iter().map(|&at| scan.chunks[at].clone()).collect();
        } else {
            for &file in files {
                table.append(&whole.slice(rows_of(file)));
            }
        }
        let origin = Origin {
            files: files.iter().map(|&at| origin.files[at].clone()).collect(),
            firsts,
            options: origin.options.clone(),
            counted_nodes: origin.counted_nodes.clone(),
            survey: None,
        };
        Self {
            origin: Some(Arc::new(origin)),
            backing,
            ..Self::lone(table.with_spellings_joined())
        }
    }

    pub fn rows(&self) -> u64 {
        self.tables.values().map(|table| table.rows).sum()
    }

    /// Its rows, unless only its reader will find out how many are kept.
    pub fn counted_rows(&self) -> Option<u64> {
        let is_open =
            matches!(self.backing, Backing::Selected(_)) && self.needs() == Access::RowWise;
        if is_open { None } else { Some(self.rows()) }
    }

    pub fn is_stored(&self) -> bool {
        matches!(self.backing, Backing::Stored)
    }

    /// The least access of a stage that can read it.
    pub fn needs(&self) -> Access {
        match &self.backing {
            Backing::Stored
                if self.shards().any(|s| matches!(s.encoding, Encoding::Parquet(_))) =>
            {
                Access::Features
            }
            Backing::Stored => Access::Random,
            Backing::Files(scan) => scan.needs,
            Backing::Selected(selected) => {
                let drops_rows = selected.queries.iter().any(|query| query.condition.is_some());
                if drops_rows && selected.marks.is_none() {
                    Access::RowWise
                } else {
                    Access::Ranges
                }
            }
        }
    }

    /// The dataset from which the rows are read in the end.
    pub fn base(&self) -> &Self {
        if let Backing::Selected(selected) = &self.backing { &selected.input } else { self }
    }

    /// The shards that reading it needs.
    pub fn shards(&self) -> impl Iterator<Item = &Shard> {
        let base = self.base();
        let tables = if base.is_stored() { base.tables.as_slice() } else { Default::default() };
        tables.values().flat_map(Table::shards)
    }

    /// The users' files in which its rows still lie.
    pub fn users_files(&self) -> Vec<PathBuf> {
        let base = self.base();
        match (&base.backing, &base.origin) {
            (Backing::Files(_), Some(origin)) => {
                origin.file_ends().map(|(path, _)| path.to_owned()).collect()
            }
            _ => files_of(self.shards().filter(|shard| shard.is_users_file()))
                .map(Path::to_owned)
                .collect(),
        }
    }

    pub fn file_bytes(&self) -> u64 {
        self.files
            .iter()
            .flat_map(|files| files.stamps.values())
            .map(|stamp| stamp.bytes)
            .fold(0, u64::saturating_add)
    }

    /// The memory that this description takes, or will once the rows are written. It counts the
    /// copies that are made to send and save it.
    pub fn catalogue_bytes(&self, ranks: usize) -> u64 {
        const A_SHARD: u64 = 512;
        const A_BLOCK: u64 = 128;
        let of_shard = |table: &Table, shard: &Shard| match &shard.encoding {
            Encoding::Raw(_) => A_SHARD,
            Encoding::Ipc(blocks) => A_SHARD + A_BLOCK * blocks.len() as u64,
            Encoding::Parquet(groups) => A_SHARD + A_BLOCK * groups.ends.len() as u64,
            Encoding::Planned => {
                let runs = table.parts() * runs_a_part(table.rows, table.parts(), ranks);
                A_SHARD * table.rows.min(runs as u64)
            }
        };
        let of_table =
            |table: &Table| table.shards().map(|shard| of_shard(table, shard)).sum::<u64>();
        self.tables.values().map(of_table).sum::<u64>() + self.state.as_ref().map_or(0, tree_bytes)
    }

    /// The space that it takes, or will take, in the work directory.
    pub fn checkpoint_bytes(&self) -> u64 {
        if !self.is_stored() {
            return 0;
        }
        let own = |s: &&Shard| s.checksum.is_some() || matches!(s.encoding, Encoding::Planned);
        self.shards().filter(own).map(|shard| shard.bytes).fold(0, u64::saturating_add)
    }
}

/// About the memory that a tree of values takes.
fn tree_bytes(value: &serde_json::Value) -> u64 {
    use serde_json::Value;
    let below = match value {
        Value::String(text) => text.len() as u64,
        Value::Array(items) => items.iter().map(tree_bytes).sum(),
        Value::Object(entries) => {
            entries.iter().map(|(key, value)| key.len() as u64 + tree_bytes(value)).sum()
        }
        _ => 0,
    };
    size_of::<Value>() as u64 + below
}
