use arrow_schema::DataType;
use indexmap::IndexMap;

use crate::formats::reader::{Heading, Role};
use crate::stages::params::{Patterns, with_dialect, yes};
use crate::stages::prelude::*;
use crate::stages::source::{Source, TOTALS_ARE_REFUSED, Want, Wanted};
use crate::table::tensor::Element;

with_dialect! {
    /// Reads Parquet, NumPy, HDF5, CSV or JSON lines as one table. A NumPy file is one column,
    /// `values`, and stays where it lies. Text may be compressed with gzip, zstd or bzip2.
    #[derive(Serialize, Deserialize, JsonSchema)]
    pub struct Read {
        /// A file, a folder or a pattern, or a list of them. Matches are read in natural order.
        path: Patterns,
        /// The columns to read. All, if left out.
        #[serde(default)]
        columns: Names,
        /// New names for columns, by their names in the files.
        #[serde(default)]
        rename: IndexMap<String, String>,
        /// Text: whether columns become bool, int64 or float64 where all their values allow it.
        #[serde(default = "yes")]
        infer: bool,
        /// Text: the types of some columns: `string`, `bool`, or a number type such as `float32`.
        #[serde(default)]
        types: IndexMap<String, String>,
        /// The table's name, such as the node type whose features it holds.
        #[serde(default)]
        name: String,
    }
}

pub static INTERFACE: Interface =
    Interface::new("read", &[], &[Port::one("rows", "The rows of all files, end to end.")])
        .revised(&[
            Revision {
                why: "values keep their spelling, and pandas' index and folders' names are columns",
                may_change: |stored| stored.format == 1 && stored.recipe.reads_more_than(&["npy"]),
            },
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
        ]);

fn data_type(name: &str) -> Result<DataType, Fault> {
    if name == "string" {
        Ok(DataType::Utf8)
    } else {
        crate::formats::document::typed::<Element>(&name.into()).map(Element::data_type)
    }
}

type Opened = (Source, Vec<Wanted>);

impl Read {
    fn open_table(&self, comm: &Comm, listing: &Listing) -> Result<Opened> {
        let source = Source::open(comm, &listing.tables[0], self.dialect(), Role::Table)?;
        let mut wants = vec![if self.infer { Want::Any } else { Want::Text }; source.columns.len()];
        for (at, name) in source.positions(self.types.keys())?.into_iter().zip(self.types.values())
        {
            let file = source.name();
            let Heading { name: column, stored } = &source.columns[at];
            ensure!(
                stored.is_none(),
                Plan,
                "`types` is for text, and {file} gives `{column}` its own"
            );
            wants[at] = Want::Type(data_type(name).expect("the types were checked"));
        }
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
            [] => (0..source.columns.len()).collect(),
            names => source.positions(names)?,
        };
        Ok((source, positions.into_iter().map(|at| (at, wants[at].clone())).collect()))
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
    fn check(&self) -> Result<(), Fault> {
        self.types.iter().try_for_each(|(column, name)| {
            data_type(name).map(drop).map_err(|fault| fault.under(&["types", column]))
        })
    }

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
        let planned = source.planned(wanted, inputs.is_streamed && source.may_stay_unread())?;
        let memory = if planned.is_unread() { 0 } else { source.memory(wanted) };
        Ok(Estimate::of([self.named(planned)?]).holding(memory))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let (source, wanted) = inputs.headers::<Opened>();
        if inputs.is_streamed
            && source.may_stay_unread()
            && let Some(unread) = source.leave_unread(&context.worker, wanted)?
        {
            return Ok(vec![self.named(unread)?]);
        }
        Ok(vec![self.named(source.ingest(context, &context.outputs[0], wanted)?)?])
    }
}
