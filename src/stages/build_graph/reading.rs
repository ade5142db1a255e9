//! Reading some columns of a node or edge table, from its files or from another stage's output.

use arrow_schema::DataType;

use crate::dataflow::{Scan, TableWriter};
use crate::error::suggest;
use crate::formats::listing::Listed;
use crate::formats::reader::{As, Dialect, Notation, Role, convert, plain_name};
use crate::params::{Patterns, is_default};
use crate::plan::IfAbsent;
use crate::source::{Source, Stream, Want, Wanted, fault_in_row, keys};
use crate::stages::prelude::*;
use crate::store::Folder;
use crate::table::find_name;

/// The input of a stage that reads a table without `path`.
pub const ROWS: Port = Port::optional("rows", "").if_absent(IfAbsent::Refuse);

/// For the stages that have a `Reading` as their `table`. KONECT's files are text without a header.
pub const KONECT: Revision = Revision {
    why: "KONECT's `sym` gives both directions",
    may_change: |stored| {
        let table = stored.recipe.params.get("table");
        let has_header = table.is_some_and(|table| table["dialect"]["header"] == true);
        let mut columns = stored.outputs[0].tables.values().flat_map(|table| &table.columns);
        let has_named_ids = stored.recipe.op == "take_ids"
            && columns.any(|column| column.name.parse::<usize>().is_err());
        let other_formats = ["parquet", "npy", "h5", "hdf5", "json", "jsonl"];
        !has_header && !has_named_ids && stored.recipe.reads_more_than(&other_formats)
    },
};

/// For the stages that read a table's files.
pub const FOUND_TWICE: Revision = Revision {
    why: "a file that a pattern with `**` finds twice is read once",
    may_change: |stored| {
        let mut files = stored.recipe.sources.keys();
        stored.recipe.mentions("**") && files.any(|path| path.to_string_lossy().contains('='))
    },
};

/// All that decides where a table's ids are. Its features have little say, so that one can change
/// without the ids being read again.
#[derive(Clone, Serialize)]
pub struct Reading {
    /// The table's files; `None` if its rows are the input `rows`.
    path: Option<Patterns>,
    dialect: Dialect,
    /// Each is a column's name or position, or empty.
    pub ids: Vec<String>,
    pub text_ids: bool,
    relation_column: String,
    /// Columns that could be taken for the ids by their names.
    features_like_ids: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    order: FileOrder,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileOrder {
    #[default]
    Natural,
    Text,
}

/// A table whose columns are known.
pub enum Opened<'a> {
    Files(&'a Source),
    Input(&'a Dataset, &'a Table),
}

fn is_like_id(name: &str) -> bool {
    plain_name(name).ends_with("id")
}

impl Reading {
    pub fn new(
        path: Option<Patterns>,
        dialect: Dialect,
        ids: Vec<String>,
        text_ids: bool,
        relation_column: &str,
        columns: &[String],
    ) -> Self {
        let columns = columns.iter();
        // A column that is asked for by name shows that there is a header.
        let is_name = |name: &str| !name.is_empty() && name.parse::<usize>().is_err();
        let is_named =
            is_name(relation_column) || ids.iter().chain(columns.clone()).any(|name| is_name(name));
        let is_open = ids == [""];
        Self {
            path,
            dialect: Dialect { header: dialect.header.or(is_named.then_some(true)), ..dialect },
            features_like_ids: columns
                .filter(|name| is_open && is_like_id(name))
                .cloned()
                .collect(),
            ids,
            text_ids,
            relation_column: relation_column.to_owned(),
            order: FileOrder::Natural,
        }
    }

    pub fn in_order(self, order: FileOrder) -> Self {
        Self { order, ..self }
    }

    /// The reading of files that list some of a table's ids.
    pub fn of_list(path: &Patterns, columns: &[String], table: &Self) -> Self {
        let ids = (0..table.ids.len()).map(|at| columns.get(at).cloned().unwrap_or_default());
        Self::new(Some(path.clone()), Dialect::default(), ids.collect(), table.text_ids, "", &[])
    }

    pub fn has_path(&self) -> bool {
        self.path.is_some()
    }

    fn role(&self) -> Role {
        if self.ids.is_empty() {
            return Role::Table;
        }
        Role::Graph { keys: self.ids.clone(), text_ids: self.text_ids }
    }

    pub fn patterns(&self) -> Vec<PathBuf> {
        self.path.iter().flat_map(|path| path.listed().to_vec()).collect()
    }

    pub fn list(&self, comm: &Comm) -> Result<Listing> {
        let Some(path) = &self.path else { return Ok(Listing::default()) };
        let mut files = path.expand(comm)?;
        if self.order == FileOrder::Text {
            files.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        }
        Ok(Listing::of_tables(vec![files]))
    }

    pub fn open_files(&self, comm: &Comm, files: &[Listed]) -> Result<Source> {
        Source::open(comm, files, self.dialect.clone(), self.role())
    }

    pub fn open(&self, comm: &Comm, listing: &Listing) -> Result<Headers> {
        let source = listing.tables.first().map(|files| self.open_files(comm, files));
        Ok(Box::new(source.transpose()?))
    }

    /// The ids, and then the relation's column if there is one.
    pub fn keys(&self, table: &Opened) -> Result<Vec<Wanted>> {
        let names = table.names();
        let index =
            if let Opened::Files(source) = table { &source.model().claims.index[..] } else { &[] };
        let starts_with_ids =
            || is_like_id(&names[0]) && !self.features_like_ids.contains(&names[0]);
        // A stage's table no longer knows its pandas index, which would come last.
        let is_unclear = matches!(table, Opened::Input(..)) && self.ids == [""] && names.len() > 1;
        ensure!(
            !is_unclear || starts_with_ids(),
            Plan,
            "`rows` starts with the column `{}`; set `id` to say which holds the ids",
            names[0]
        );
        let mut keys = match (&self.ids[..], index) {
            ([id], [index])
                if id.is_empty() && !starts_with_ids() && table.find(&names, index).is_ok() =>
            {
                vec![table.find(&names, index)]
            }
            _ => {
                let positions = self.role().id_columns(&names).into_iter().zip(&self.ids);
                positions.map(|(at, id)| table.check(&names, at, id)).collect()
            }
        };
        if !self.relation_column.is_empty() {
            keys.push(table.find(&names, &self.relation_column));
        }
        keys.into_iter().map(|at| Ok((at?, Want::Id))).collect()
    }
}

impl<'a> Opened<'a> {
    /// The table of a stage whose `open` is that of its `Reading`.
    pub fn of(inputs: &Inputs<'a>) -> Result<Self> {
        if let Some(source) = inputs.headers::<Option<Source>>() {
            return Ok(Self::Files(source));
        }
        let input = inputs.one("rows");
        let count = input.tables.len();
        ensure!(count == 1, Plan, "`rows` must be one table, and has {count}");
        Ok(Self::Input(input, &input.tables[0]))
    }

    /// Its files, if the stages that follow can read the rows where they lie.
    pub fn streamed_files(&self, inputs: &Inputs) -> Option<&'a Source> {
        match self {
            Self::Files(source) if source.may_stay(inputs.access) => Some(source),
            _ => None,
        }
    }

    pub fn name(&self) -> String {
        if let Self::Files(source) = self { source.name().to_string() } else { "`rows`".to_owned() }
    }

    pub fn names(&self) -> Vec<String> {
        match self {
            Self::Files(source) => source.names(),
            Self::Input(_, table) => {
                table.columns.iter().map(|column| column.name.clone()).collect()
            }
        }
    }

    pub fn find(&self, names: &[String], name: &str) -> Result<usize> {
        self.check(names, find_name(names, name).or(name.parse().ok()), name)
    }

    fn check(&self, names: &[String], position: Option<usize>, name: &str) -> Result<usize> {
        let advice = if let Self::Files(_) = self { "; is `delimiter` right?" } else { "" };
        match position {
            Some(at) if at < names.len() => Ok(at),
            Some(at) => bail!(
                Input,
                "{}: expected at least {} columns, but there are {}{advice}",
                self.name(),
                at.saturating_add(1),
                names.len()
            ),
            None => bail!(Input, "{}: no column `{name}`; {}", self.name(), suggest(name, names)),
        }
    }

    /// An estimate of what `read` gives, and the memory that it takes.
    pub fn describe(&self, wanted: &[Wanted]) -> Result<(Table, u64)> {
        let (input, table) = match self {
            Self::Files(source) => return Ok((source.describe(wanted)?, source.memory(wanted))),
            Self::Input(input, table) => (input, table),
        };
        let planned = |(at, want): &Wanted| {
            let column = &table.columns[*at];
            if let Some(doubt) = &column.doubt
                && *want == Want::Feature
                && !input.estimated
            {
                bail!(Input, "{doubt}");
            }
            let own_type = match want {
                Want::Any => {
                    return Ok(column.planned_as(&column.name, table.rows, column.bytes()));
                }
                _ if is_meant_as_text(column, want) => DataType::Utf8,
                Want::Feature => keys::type_as_numbers(column).unwrap_or(column.data_type.clone()),
                _ => column.data_type.clone(),
            };
            let data_type = want.data_type(&column.name, own_type)?;
            Ok(Column::planned(&column.name, data_type, table.rows, column.bytes()))
        };
        let columns = wanted.iter().map(planned).collect::<Result<_>>()?;
        Ok((Table::new(table.rows, columns), Stream::memory(input, &positions(wanted))))
    }

    /// One table, which knows its origin if it has one.
    pub fn read(&self, context: &Context, folder: &Folder, wanted: &[Wanted]) -> Result<Dataset> {
        let worker = &context.worker;
        let (input, table) = match self {
            Self::Files(source) => {
                return source.give(context, folder, wanted, Access::Random, context.previous);
            }
            Self::Input(input, table) => (input, table),
        };
        let mut schema = self.describe(wanted)?.0.schema();
        let mut table = (*table).clone();
        let mut are_ids_whole = true;
        for (at, want) in wanted {
            if *want == Want::Id && table.columns[*at].is_guessed && input.is_stored() {
                keys::refuse_rounded(worker, input, &table, *at)?;
                are_ids_whole &= !keys::has_fractions(worker, &table.columns[*at])?;
            }
        }
        for (at, want) in wanted {
            // A spelling lies in a checkpoint, and rows that are still in their files have none.
            if is_meant_as_text(&table.columns[*at], want) && input.is_stored() {
                let spell = if *want == Want::Id && are_ids_whole {
                    keys::as_whole_ids
                } else {
                    keys::as_text
                };
                table.columns[*at] = spell(worker, &table.columns[*at])?;
            }
        }
        // What is read as it is keeps its spelling, in case a transform takes it for words.
        let table = table.with_spellings_apart();
        let mut columns = positions(wanted);
        let mut how = Vec::new();
        for ((at, want), column) in wanted.iter().zip(schema.clone()) {
            how.push(want.how(column.data_type.clone(), Notation::default()));
            if let Some(spelling) = table.spelling_of(*at)
                && *want == Want::Any
            {
                columns.push(spelling);
                schema.push(column.for_spelling());
            }
        }
        how.resize(columns.len(), As::Stored);

        let stream = Stream::open(worker, input, &table, &columns)?;
        let mut writer = worker
            .resumable("reading", || TableWriter::begin(worker, folder, stream.positions()))?;
        writer.write_scan("reading", &stream, |output, first, batch| {
            let mut converted = Vec::new();
            for ((array, how), column) in batch.0.into_iter().zip(&how).zip(&schema) {
                converted.push(convert(array, how).map_err(|(row, cause)| {
                    let cause = format!("column `{}`: {cause}", column.name);
                    fault_in_row(input, first + row as u64, &cause)
                })?);
            }
            output.push(&Batch(converted))
        })?;
        let origin = input.origin.as_ref().map(|whole| whole.of_columns(&positions(wanted)));
        Ok(Dataset { origin, ..Dataset::lone(writer.finish(schema)?.with_spellings_joined()) })
    }
}

/// Whether a type that was guessed from text gives way to the text itself, as it does for ids.
fn is_meant_as_text(column: &Column, want: &Want) -> bool {
    column.is_guessed && matches!(want, Want::Id | Want::Text) && column.data_type != DataType::Utf8
}

fn positions(wanted: &[Wanted]) -> Vec<usize> {
    wanted.iter().map(|(at, _)| *at).collect()
}
