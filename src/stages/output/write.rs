use std::io::Write as WriteBytes;
use std::ops::Range;

use super::common::{is_plain_name, open_staging, output_context};
use crate::dataflow::{Member, Scan, Worker};
use crate::formats::encode::{ParquetUse, ROW_GROUP_BYTES, Start, TableFormat, encode_parquet};
use crate::formats::formulas::Formulas;
use crate::output::encoded::{self, Encoder};
use crate::output::staging::planned;
use crate::params::Switch;
use crate::source::Stream;
use crate::stages::prelude::*;
use crate::store::publish::Publisher;
use crate::table::{length, share, steps};

/// Writes tables as NumPy, CSV or Parquet. All ranks share the work, but a Parquet file is one
/// rank's. A folder's files are in order by name, and it is complete once it holds `_SUCCESS`. A
/// table that is cut into partitions gives one file each, and tables by type one subfolder each.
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
    /// CSV and TSV: whether to put `'` before text that a spreadsheet would run as a formula, such
    /// as `=1+1`. If left out, such text is refused.
    #[serde(default)]
    escape_formulas: Switch,
}

fn million() -> u64 {
    1_000_000
}

pub static INTERFACE: Interface = Interface::new(
    "write",
    &[Port::one("rows", "Any tables.")],
    &[Port::one("files", "The files.").of(Holds::Files)],
)
.revised(&[
    Revision {
        why: "a cell that a spreadsheet would run is refused unless `escape_formulas` is set",
        may_change: |stored| {
            stored.notes.warnings.iter().any(|warning| warning.contains("as a formula"))
        },
    },
    Revision {
        why: "in CSV, text that would be read back as a null or without its blanks is quoted",
        may_change: |stored| ["csv", "tsv"].iter().any(|ending| stored.recipe.mentions(ending)),
    },
]);

const MARKER: &str = "_SUCCESS";
/// With fewer Parquet files than ranks, all ranks share the reading of more rows than this.
const MOST_ROWS_ALONE: u64 = 1 << 20;
const MOST_FILES: u64 = 1_000_000;

/// Some rows of a table, and the name of their file below the folder.
type Part<'a> = (String, &'a Table, Range<u64>);

impl Write {
    fn single_file(&self) -> Option<TableFormat> {
        if self.subfolder.is_none() { TableFormat::of(&self.out) } else { None }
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
            let table = if is_text { table.into_spelt() } else { table };
            self.format().check(&table.columns).map(|()| table)
        })
    }

    /// The positions of the columns to write, in the input's table with its spellings apart.
    fn positions(&self, whole: &Table) -> Result<Vec<usize>> {
        let mut positions = Vec::from_iter(0..whole.columns.len());
        if !self.columns.0.is_empty() {
            positions = whole.positions(&self.columns.0)?;
        }
        if matches!(self.format(), TableFormat::Csv | TableFormat::Tsv) {
            let apart = whole.with_spellings_apart();
            for at in &mut positions {
                *at = apart.spelling_of(*at).unwrap_or(*at);
            }
        }
        Ok(positions)
    }

    /// The scan of an input that is not stored. A file that begins within a chunk of the input makes
    /// that chunk's earlier rows in vain, so the rows are stored first where many files would.
    fn scan(&self, worker: &Worker, input: &Dataset, parts: &[Part]) -> Result<Stream> {
        let whole = &input.tables[0];
        let stream =
            Stream::open(worker, input, &whole.with_spellings_apart(), &self.positions(whole)?)?;
        let mut starts = Vec::from_iter(parts.iter().map(|(.., rows)| rows.start));
        if self.format() != TableFormat::Parquet {
            let ranks = worker.comm.size();
            starts.extend((0..ranks).map(|rank| share(whole.rows, rank, ranks).start));
        }
        let in_vain: u64 = starts.into_iter().map(|row| stream.rows_to_skip(row)).sum();
        let is_one_ranks =
            self.format() == TableFormat::Parquet && parts.len() < worker.comm.size();
        let is_slow = in_vain > whole.rows / 2 || is_one_ranks && whole.rows > MOST_ROWS_ALONE;
        if is_slow { stream.into_stored(worker) } else { Ok(stream) }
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
            let ranges: Vec<_> = match table.cuts.is_some() || table.rows == 0 {
                true => (0..table.parts()).map(|part| table.part(part)).collect(),
                false => steps(0..table.rows, self.rows_per_file).collect(),
            };
            let ending = self.format().ending();
            parts.extend(
                ranges
                    .into_iter()
                    .enumerate()
                    .map(|(at, rows)| (format!("{folder}part-{at:06}.{ending}"), table, rows)),
            );
        }
        Ok(parts)
    }
}

struct Tables<'a> {
    op: &'a Write,
    worker: &'a Worker<'a>,
    parts: Vec<Part<'a>>,
    /// The rows of the one table, if no checkpoint holds them.
    stream: Option<Stream>,
}

impl Tables<'_> {
    /// Passes a member's rows on.
    fn scan(&self, member: &Member, take: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
        let (_, table, rows) = &self.parts[member.part];
        let source: &dyn Scan = if let Some(stream) = &self.stream { stream } else { *table };
        source.scan_range(self.worker, member.within(rows.clone()), &mut |_, batch| take(batch))
    }
}

impl Encoder for Tables<'_> {
    fn files(&self) -> Vec<(String, u64)> {
        self.parts.iter().map(|(name, table, rows)| (name.clone(), table.bytes_in(rows))).collect()
    }

    fn may_split(&self, _: usize) -> bool {
        self.op.format() != TableFormat::Parquet
    }

    fn encode_share(&self, member: &Member, out: &mut dyn WriteBytes) -> Result<()> {
        let (name, table, rows) = &self.parts[member.part];
        let start = Start { rows: (!self.op.squeeze).then(|| length(rows)) };
        let start = member.is_first().then_some(start);
        let formulas = Formulas { escape: self.op.escape_formulas.0, file: name };
        self.op
            .format()
            .encode_rows(out, &table.columns, start, &formulas, &|take| self.scan(member, take))
    }

    fn encode_whole(&self, member: &Member, out: &mut (dyn WriteBytes + Send)) -> Result<()> {
        match self.op.format() {
            TableFormat::Parquet => encode_parquet(
                out,
                &self.parts[member.part].1.columns,
                ParquetUse::Queried,
                &|take| self.scan(member, take),
            ),
            _ => self.encode_share(member, out),
        }
    }
}

impl Operator for Write {
    fn access(&self) -> Access {
        Access::Ranges
    }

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
            _ => Target::Published { folder, marker: MARKER.to_owned() },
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
        let input = inputs.one("rows");
        let mut readers = 0;
        if !input.is_stored() {
            readers = Stream::memory(input, &self.positions(&input.tables[0])?);
        }
        Ok(Estimate::of([files]).holding(row_group + readers))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let comm = context.worker.comm;
        let tables = self.tables(inputs.one("rows"))?;
        let parts = self.parts(&tables)?;
        let mut columns = tables.tables.values().flat_map(|table| &table.columns);
        if let Some(column) = columns.find(|c| c.spelling.is_some() && c.data_type.is_floating()) {
            context.warn(format!(
                "column `{}` is written as numbers, without their spelling in the text, so 1.10 \
                 would be 1.1; set its entry in `types` to \"string\" to keep that",
                column.name
            ));
        }
        let worker = &context.worker;
        let input = inputs.one("rows");
        let stream = if input.is_stored() { None } else { Some(self.scan(worker, input, &parts)?) };
        worker.begin("writing", tables.rows() / comm.size().min(parts.len()).max(1) as u64, "rows");
        let encoder = Tables { op: self, worker, parts, stream };
        let mut files = match self.single_file() {
            Some(_) => encoded::write_lone(output_context(context), &self.out, &encoder)?,
            None => encoded::write(open_staging(context, &self.out)?, &encoder)?,
        };
        if let Some(Target::Published { .. }) = self.target() {
            files = context.publish(&self.out, &[&files], MARKER, b"")?;
        }
        Ok(vec![Dataset::of_files(files)])
    }
}
