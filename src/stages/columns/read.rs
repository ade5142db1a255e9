use arrow_schema::DataType;
use indexmap::IndexMap;

use crate::formats::text::Purpose;
use crate::stages::params::{Delimiter, Patterns, Switch, dialect, yes};
use crate::stages::prelude::*;
use crate::stages::source::{Source, Wanted};
use crate::table::tensor::Element;

/// Reads NumPy, CSV or Parquet files as one table. A NumPy file is one column, `values`, and stays
/// where it lies. Text may be gzipped.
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
    /// Text: the character between fields. By default a tab, comma, semicolon or bar.
    #[serde(default)]
    delimiter: Delimiter,
    /// Text: whether the first line names the columns. Without one they are `0`, `1` and so on.
    #[serde(default)]
    header: Switch,
    /// Text: whether lines that start with `#` or `%` are comments. By default only those above
    /// the header are.
    #[serde(default)]
    comments: Switch,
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

pub static INTERFACE: Interface =
    Interface::new("read", &[], &[Port::one("rows", "The rows of all files, end to end.")]);

fn data_type(name: &str) -> Result<DataType, Fault> {
    if name == "string" {
        Ok(DataType::Utf8)
    } else {
        crate::formats::document::typed::<Element>(&name.into()).map(Element::data_type)
    }
}

impl Read {
    fn open(&self, ranks: usize) -> Result<(Source, Vec<Wanted>)> {
        let files = self.path.files()?;
        let dialect = dialect(self.delimiter, self.header, self.comments);
        let source = Source::open(&files, dialect, &Purpose::Table, ranks)?;
        let position =
            |name: &String| source.position(name).map_err(|error| error.within(files[0].display()));
        self.types
            .keys()
            .chain(self.rename.keys())
            .try_for_each(|name| position(name).map(drop))?;
        ensure!(
            source.is_text() || self.types.is_empty(),
            Plan,
            "`types` is for text, and {} has its own",
            files[0].display()
        );
        let positions = match &self.columns.0[..] {
            [] => (0..source.columns.len()).collect(),
            names => names.iter().map(position).collect::<Result<Vec<_>>>()?,
        };
        let given =
            |at: usize| self.types.get(&source.columns[at].0).and_then(|name| data_type(name).ok());
        let wanted = positions
            .into_iter()
            .map(|at| (at, given(at).or((!self.infer).then_some(DataType::Utf8))))
            .collect();
        Ok((source, wanted))
    }

    fn dataset(&self, table: Table) -> Result<Dataset> {
        let renamed = |column: Column| Column {
            name: self.rename.get(&column.name).unwrap_or(&column.name).clone(),
            ..column
        };
        Ok(Dataset::of([(
            self.name.clone(),
            Table::new(table.rows, Vec::new())
                .with_columns(table.columns.into_iter().map(renamed))?,
        )]))
    }
}

impl Operator for Read {
    fn check(&self) -> Result<(), Fault> {
        self.types.iter().try_for_each(|(column, name)| {
            data_type(name).map(drop).map_err(|fault| fault.under(&["types", column]))
        })
    }

    fn sources(&self) -> Result<Vec<PathBuf>> {
        self.path.files()
    }

    fn patterns(&self) -> Vec<PathBuf> {
        self.path.listed().to_vec()
    }

    fn describe(&self, _: &Inputs) -> Result<Estimate> {
        let (source, wanted) = self.open(1)?;
        Ok(Estimate::of([Dataset {
            estimated: source.is_text(),
            ..self.dataset(source.describe(&wanted)?)?
        }])
        .holding(source.memory(&wanted)))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let (source, wanted) = context.worker.comm.on_root(|| self.open(inputs.ranks))?;
        Ok(vec![self.dataset(source.ingest(context, &context.outputs[0], &wanted)?.table)?])
    }
}
