use indexmap::IndexMap;

use crate::formats::reader::Role;
use crate::params::{Patterns, yes};
use crate::source::{Source, TEXT_HAS_TYPES, TOTALS_ARE_REFUSED, Want, Wanted};
use crate::stages::dialect::{Types, with_dialect};
use crate::stages::prelude::*;

with_dialect! {
    /// Reads Parquet, Arrow, NumPy, HDF5, CSV or JSON as one table. A NumPy file is one column,
    /// `values`, and stays where it lies. Text may be compressed with gzip, zstd or bzip2.
    #[derive(Serialize, Deserialize, JsonSchema)]
    pub struct Read {
        /// A file, a folder or a pattern, or a list of them. Matches are read in natural order.
        path: Patterns,
        /// The columns to read, or fields such as `author.id`. All, if left out.
        #[serde(default)]
        columns: Names,
        /// New names for columns, by their names in the files.
        #[serde(default)]
        rename: IndexMap<String, String>,
        /// Text: whether columns get the [types](inputs.md#types) that their values show.
        #[serde(default = "yes")]
        infer: bool,
        /// Text: the types of some columns: `string`, `bool`, `date`, `time`, `timestamp`,
        /// `timestamptz`, or a number type such as `float32`.
        #[serde(default)]
        types: Types,
        /// The table's name, such as the node type whose features it holds.
        #[serde(default)]
        name: String,
    }
}

pub static INTERFACE: Interface =
    Interface::new("read", &[], &[Port::one("rows", "The rows of all files, end to end.")])
        .incremental()
        .revised(&[
            TOTALS_ARE_REFUSED,
            Revision {
                why: "KONECT's `sym` gives both directions",
                may_change: |stored| stored.recipe.params.get("header") == Some(&false.into()),
            },
            Revision {
                why: "a file that a pattern with `**` finds twice is read once",
                may_change: |stored| {
                    let mut paths = stored.recipe.sources.keys();
                    stored.recipe.mentions("**")
                        && paths.any(|path| path.to_string_lossy().contains('='))
                },
            },
            TEXT_HAS_TYPES,
        ]);

type Opened = (Source, Vec<Wanted>);

impl Read {
    fn open_table(&self, comm: &Comm, listing: &Listing) -> Result<Opened> {
        let mut dialect = self.dialect();
        if !self.infer {
            dialect.nulls.get_or_insert_default();
        }
        let source = Source::open(comm, &listing.tables[0], dialect, Role::Table)?;
        for (at, name) in source.positions(self.rename.keys())?.into_iter().zip(self.rename.keys())
        {
            let found = &source.columns[at].name;
            ensure!(
                found == name,
                Input,
                "{}: `rename` must spell `{name}` as `{found}`",
                source.name()
            );
        }
        let positions = match &self.columns.0[..] {
            [] => (0..source.whole_columns()).collect(),
            names => source.positions(names)?,
        };
        let want = if self.infer { Want::Any } else { Want::Text };
        Ok((source, positions.into_iter().map(|at| (at, want.clone())).collect()))
    }

    fn named(&self, mut read: Dataset) -> Result<Dataset> {
        let renamed = |column: Column| Column {
            name: self.rename.get(&column.name).unwrap_or(&column.name).clone(),
            ..column
        };
        let Table { rows, columns, .. } = std::mem::take(&mut read.tables[0]);
        let table = Table::new(rows, Vec::new()).with_columns(columns.into_iter().map(renamed))?;
        Ok(Dataset { tables: [(self.name.clone(), table)].into(), ..read })
    }
}

impl Operator for Read {
    fn list(&self, comm: &Comm) -> Result<Listing> {
        Ok(Listing::of_tables(vec![self.path.expand(comm)?]))
    }

    fn patterns(&self) -> Vec<PathBuf> {
        self.path.listed().to_vec()
    }

    fn open(&self, comm: &Comm, listing: &Listing) -> Result<Headers> {
        Ok(Box::new(self.open_table(comm, listing)?))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let (source, wanted) = inputs.headers::<Opened>();
        let planned = source.planned(wanted, inputs.access)?;
        let memory =
            if source.is_parquet() && !planned.is_stored() { 0 } else { source.memory(wanted) };
        Ok(Estimate::of([self.named(planned)?]).holding(memory))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let (source, wanted) = inputs.headers::<Opened>();
        let folder = &context.outputs[0];
        Ok(vec![self.named(source.give(
            context,
            folder,
            wanted,
            inputs.access,
            context.previous,
        )?)?])
    }
}
