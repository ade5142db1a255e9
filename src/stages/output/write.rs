use std::ops::Range;
use std::path::Path;

use serde_json::Value;

use super::staging::{Staging, Written, planned};
use crate::disk::{self, Buffering, Sink, Stamp};
use crate::error::InFile;
use crate::formats::encode::{ROW_GROUP_BYTES, TableFormat};
use crate::formats::formulas::Formulas;
use crate::stages::prelude::*;
use crate::store::publish::Publisher;
use crate::store::read_batch;
use crate::table::{Files, length, steps};

/// Writes tables as NumPy, CSV or Parquet. One rank writes a single file. All ranks write a folder,
/// whose files are in order by name, and which is complete once it holds `_SUCCESS`. A table that
/// is cut into partitions gives one file each, and tables by type give one subfolder each.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Write {
    /// A file that ends in `.npy`, `.csv`, `.tsv`, `.parquet` or `.pq`; anything else is a folder.
    out: UserPath,
    /// The format of a folder's files. Parquet, if left out.
    format: Option<TableFormat>,
    /// Just the table with this name.
    table: Option<String>,
    /// The columns to write. All, if left out.
    #[serde(default)]
    columns: Names,
    /// The rows in each file of a folder.
    #[serde(default = "million")]
    rows_per_file: u64,
    /// NumPy: write a table's only row without the first dimension.
    #[serde(default)]
    squeeze: bool,
    /// Write into this subfolder of `out`, and leave it to a `publish` stage to put the files in
    /// place.
    subfolder: Option<String>,
    /// CSV and TSV: put `'` before text that a spreadsheet would run as a formula, such as `=1+1`.
    /// If left out, such text is written as it is, with a warning.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    escape_formulas: bool,
}

fn million() -> u64 {
    1_000_000
}

pub static INTERFACE: Interface = Interface::new(
    "write",
    &[Port::one("rows", "Any tables.")],
    &[Port::one("files", "The files.")],
);

const MARKER: &str = "_SUCCESS";
const MOST_FILES: u64 = 1_000_000;

/// Some rows of a table, and the name of their file below the folder.
type Part<'a> = (String, &'a Table, Range<u64>);

fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && !name.contains(['/', '\0'])
}

impl Write {
    fn single_file(&self) -> Option<TableFormat> {
        TableFormat::of(&self.out).filter(|_| self.subfolder.is_none())
    }

    fn format(&self) -> TableFormat {
        self.single_file().or(self.format).unwrap_or(TableFormat::Parquet)
    }

    fn tables(&self, input: &Dataset) -> Result<Dataset> {
        let chosen = match self.table.is_some() || self.single_file().is_some() {
            true => &Dataset::lone(input.choose(self.table.as_deref())?.clone()),
            false => input,
        };
        chosen.map(|_, table| {
            let table = if self.columns.0.is_empty() {
                table.clone()
            } else {
                table.select(&self.columns.0)?
            };
            ensure!(
                !self.squeeze || table.rows == 1 || input.estimated,
                Input,
                "`squeeze` needs one row, not {}",
                table.rows
            );
            let is_text = matches!(self.format(), TableFormat::Csv | TableFormat::Tsv);
            let table = if is_text { table.as_spelt() } else { table };
            self.format().check(&table.columns).map(|()| table)
        })
    }

    fn parts<'a>(&self, tables: &'a Dataset) -> Result<Vec<Part<'a>>> {
        if self.single_file().is_some() {
            let name = self.out.file_name().unwrap_or_default().to_string_lossy().into_owned();
            return Ok(vec![(name, &tables.tables[0], 0..tables.rows())]);
        }
        let mut parts = Vec::new();
        for (name, table) in &tables.tables {
            ensure!(
                name.is_empty() || is_plain_name(name),
                Input,
                "the table {name:?} cannot name a folder"
            );
            let folder: String = self
                .subfolder
                .iter()
                .chain([name])
                .filter(|name| !name.is_empty())
                .map(|name| format!("{name}/"))
                .collect();
            ensure!(
                table.rows / self.rows_per_file < MOST_FILES,
                Plan,
                "that would be more than {MOST_FILES} files; raise `rows_per_file`"
            );
            let stretches: Vec<_> = match table.cuts.is_some() || table.rows == 0 {
                true => (0..table.parts()).map(|part| table.part(part)).collect(),
                false => steps(0..table.rows, self.rows_per_file).collect(),
            };
            let ending = self.format().ending();
            parts.extend(
                stretches
                    .into_iter()
                    .enumerate()
                    .map(|(at, rows)| (format!("{folder}part-{at:06}.{ending}"), table, rows)),
            );
        }
        Ok(parts)
    }

    /// Also returns the first formula that it left in the file.
    fn encode(
        &self,
        context: &Context,
        path: &Path,
        (name, table, rows): &Part,
    ) -> Result<(Sink, Option<String>)> {
        let (worker, sink) = (&context.worker, Sink::create(path, Buffering::AMPLE)?);
        let batches = worker
            .blocks(table, rows.clone())
            .map(|rows| worker.advance(length(&rows)).and_then(|()| read_batch(table, rows)));
        let first_dimension = (!self.squeeze).then(|| length(rows));
        let mut formulas = Formulas::new(self.escape_formulas);
        let sink =
            self.format().encode(sink, &table.columns, first_dimension, &mut formulas, batches)?;
        Ok((sink, formulas.first.map(|formula| format!("{formula} of {name}"))))
    }

    fn write_file(&self, context: &Context, part: &Part) -> Result<Files> {
        let (comm, draft) = (context.worker.comm, disk::draft_of(&self.out));
        let folder = disk::parent(&self.out);
        let write_draft = || {
            disk::create_folder(folder, context.durability)?;
            let (mut sink, formula) = self.encode(context, &draft, part)?;
            warn_of_formula(context, formula);
            sink.drain()
        };
        let drafted =
            comm.on_root(write_draft).and_then(|crc| context.watch.finish(comm).map(|()| crc));
        if drafted.is_err() && comm.is_root() {
            let _ = disk::remove(&draft);
        }
        let checksums = [(part.0.clone(), drafted?)].into();
        comm.on_root(|| {
            disk::promote_draft(&self.out, context.durability)?;
            let stamps = [(part.0.clone(), Stamp::of(&self.out).writing(&self.out)?)].into();
            Ok(Files { folder: folder.to_owned(), stamps, checksums, ..Files::default() })
        })
    }
}

fn warn_of_formula(context: &Context, formula: Option<String>) {
    if let Some(formula) = formula {
        context.warn(format!(
            "a spreadsheet would run {formula} as a formula; set `escape_formulas` to true to keep \
             such cells text"
        ));
    }
}

impl Operator for Write {
    fn check(&self) -> Result<(), Fault> {
        match (&self.subfolder, self.single_file().zip(self.format)) {
            (Some(name), _) if !is_plain_name(name) => {
                Err(Fault::new(&["subfolder"], "expected the name of one folder"))
            }
            (None, _)
                if TableFormat::of(&self.out.with_extension("")).is_some()
                    && self.single_file().is_none() =>
            {
                Err(Fault::new(
                    &["out"],
                    "nothing may follow a file's ending; files are not compressed",
                ))
            }
            (_, Some((named, given))) if named != given => {
                Err(Fault::new(&["format"], "the ending of `out` says otherwise"))
            }
            _ => Fault::unless_within("rows_per_file", self.rows_per_file, 1..=1 << 48),
        }
    }

    fn target(&self) -> Option<Target> {
        let folder = self.out.to_path_buf();
        Some(match (&self.subfolder, self.single_file()) {
            (Some(subfolder), _) => Target::Staged { folder, pattern: subfolder.clone() },
            (_, Some(_)) => Target::File(folder),
            _ => Target::Published { folder, marker: MARKER },
        })
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let tables = self.tables(inputs.one("rows"))?;
        let sizes = self
            .parts(&tables)?
            .into_iter()
            .map(|(name, table, rows)| (name, length(&rows) * table.row_bytes()));
        let files = planned(&self.out, sizes);
        if let (Some(Target::Published { .. }), Some(files)) = (self.target(), &files.files) {
            Publisher::new(&self.out, MARKER).check_names(files)?;
        }
        let largest = tables.tables.values().map(Table::bytes).max().unwrap_or(0);
        let row_group = if self.format() == TableFormat::Parquet {
            const A_COLUMN_WRITER: u64 = 8 << 10;
            let widest = tables.tables.values().map(|table| table.columns.len()).max().unwrap_or(0);
            2 * largest.min(ROW_GROUP_BYTES as u64) + A_COLUMN_WRITER * widest as u64
        } else {
            0
        };
        Ok(Estimate::of([files]).holding(row_group))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let (comm, tables) = (context.worker.comm, self.tables(inputs.one("rows"))?);
        let parts = self.parts(&tables)?;
        let mut columns = tables.tables.values().flat_map(|table| &table.columns);
        if let Some(column) = columns.find(|c| c.spelling.is_some() && c.data_type.is_floating()) {
            context.warn(format!(
                "column `{}` is written as numbers, without their spelling in the text, so 1.10 \
                 would be 1.1; set its entry in `types` to \"string\" to keep that",
                column.name
            ));
        }
        context.worker.begin(
            "writing",
            comm.dealt(parts.len()).map(|at| length(&parts[at].2)).sum(),
            "rows",
        );
        if self.single_file().is_some() {
            return Ok(vec![Dataset::of_files(self.write_file(context, &parts[0])?)]);
        }
        let staging = Staging::open(context, &self.out)?;
        let mut written = Vec::new();
        let mut first_formula = None;
        for place in comm.dealt(parts.len()) {
            let name = &parts[place].0;
            let (sink, formula) = self.encode(context, &staging.path(name), &parts[place])?;
            staging.close(sink)?;
            first_formula = first_formula.or(formula.map(|formula| (place, formula)));
            written.push(Written { place, names: vec![name.clone()], index: Value::Null });
        }
        let first_formula = comm.all_reduce(first_formula, |a, b| a.into_iter().chain(b).min())?;
        warn_of_formula(context, first_formula.map(|(_, formula)| formula));
        let files = staging.finish(written, Value::Null)?;
        let publish =
            || Publisher::new(&self.out, MARKER).publish(&[&files], b"", context.durability);
        Ok(vec![Dataset::of_files(if self.subfolder.is_some() {
            files.clone()
        } else {
            comm.on_root(publish)?
        })])
    }
}
