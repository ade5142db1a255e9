//! A folder of arrays to map, and of tables in Parquet, which all ranks write.

use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;
use indexmap::IndexMap;

use super::common::open_staging;
use crate::dataflow::{Counter, Member, Scan, TableWriter, Worker};
use crate::formats::encode::{ParquetUse, ROW_GROUP_BYTES, encode_parquet};
use crate::formats::npy;
use crate::output::encoded::{self, Encoder};
use crate::output::staging::planned;
use crate::stages::prelude::*;
use crate::store::publish::Publisher;
use crate::store::{read, read_below};
use crate::table::tensor::{Element, TensorType, raw_bytes};
use crate::table::{ids, length, steps};

/// A larger table becomes several Parquet files, so that several ranks write it.
const ROWS_A_FILE: u64 = 1 << 20;

/// Turns a batch of a table into the columns of its file.
pub type Convert = Arc<dyn Fn(Batch) -> Result<Batch>>;

/// What a file holds.
pub enum Content {
    /// A column of tensors, as NumPy's array.
    Array(Column),
    /// Likewise ids, which must be below the count.
    Ids(Column, u64),
    /// Where each of this many lists starts in a column of their ascending numbers, and then its end.
    Offsets(Column, u64),
    Parquet {
        table: Arc<Table>,
        rows: Range<u64>,
        schema: Arc<[Column]>,
        convert: Convert,
    },
    Text(String),
}

impl Content {
    /// The type of a row and the count of rows, if it is an array.
    fn shape(&self) -> Option<(TensorType, u64)> {
        let integer = TensorType::scalar(Element::Int64);
        match self {
            Self::Array(column) => Some((column.tensor()?, column.rows())),
            Self::Ids(column, _) => Some((integer, column.rows())),
            Self::Offsets(_, lists) => Some((integer, lists + 1)),
            Self::Parquet { .. } | Self::Text(_) => None,
        }
    }

    fn estimated_bytes(&self) -> u64 {
        match (self, self.shape()) {
            (_, Some((tensor, rows))) => rows.saturating_mul(tensor.row_bytes() as u64),
            (Self::Parquet { table, rows, .. }, _) => table.row_bytes() * length(rows),
            _ => 0,
        }
    }
}

/// The files of a folder, by their paths in it.
#[derive(Default)]
pub struct MappedFiles(IndexMap<String, Content>);

impl MappedFiles {
    pub fn add(&mut self, path: String, content: Content) -> Result<String> {
        ensure!(!self.0.contains_key(&path), Plan, "two of its files would be {path}; rename one");
        self.0.insert(path.clone(), content);
        Ok(path)
    }

    /// Adds a table as the file `path`, or if it is large as a folder of parts. Returns their paths.
    pub fn add_table(
        &mut self,
        path: &str,
        table: &Table,
        schema: Vec<Column>,
        convert: Convert,
    ) -> Result<Vec<String>> {
        let (table, schema) = (Arc::new(table.clone()), Arc::<[Column]>::from(schema));
        let content = |rows| Content::Parquet {
            table: table.clone(),
            rows,
            schema: schema.clone(),
            convert: convert.clone(),
        };
        if table.rows <= ROWS_A_FILE {
            return Ok(vec![self.add(path.to_owned(), content(0..table.rows))?]);
        }
        let mut paths = Vec::new();
        let even = table.rows.div_ceil(table.rows.div_ceil(ROWS_A_FILE));
        for (at, rows) in steps(0..table.rows, even).enumerate() {
            paths.push(self.add(format!("{path}/part-{at:06}.parquet"), content(rows))?);
        }
        Ok(paths)
    }

    /// Refuses files that would replace a user's.
    pub fn estimate(&self, folder: &Path, marker: &str) -> Result<Estimate> {
        const A_COLUMN_WRITER: u64 = 8 << 10;
        let sizes = self.0.iter().map(|(path, content)| (path.clone(), content.estimated_bytes()));
        let files = planned(folder, sizes);
        if let Some(files) = &files.files {
            Publisher::new(folder, marker).check_names(files)?;
        }
        let mut memory = 0;
        for content in self.0.values() {
            if let Content::Parquet { schema, .. } = content {
                let row_group = content.estimated_bytes().min(ROW_GROUP_BYTES as u64);
                memory = memory.max(2 * row_group + A_COLUMN_WRITER * schema.len() as u64);
            }
        }
        Ok(Estimate::of([files]).holding(memory))
    }

    /// Writes the files, and publishes them with a marker that holds `text`. All ranks call it.
    pub fn publish(
        &self,
        context: &Context,
        folder: &Path,
        marker: &str,
        text: &str,
    ) -> Result<Dataset> {
        let worker = &context.worker;
        let rows = self.0.values().map(|content| match content {
            Content::Parquet { rows, .. } => length(rows),
            _ => content.shape().map_or(0, |(_, rows)| rows),
        });
        worker.begin("writing", rows.sum::<u64>() / worker.comm.size() as u64, "rows");
        let files =
            encoded::write(open_staging(context, folder)?, &Writer { worker, files: self })?;
        let files = context.publish(folder, &[&files], marker, text.as_bytes())?;
        if worker.comm.is_root() {
            tracing::info!("{}: wrote {}", worker.stage, folder.join(marker).display());
        }
        Ok(Dataset::of_files(files))
    }
}

/// A scratch table with a row for each item of some lists: the number of its list, and the item. It is
/// a resumable operation.
pub fn flatten_lists(worker: &Worker, lists: &Column, item: &DataType) -> Result<Table> {
    let count = lists.rows();
    let mut flat = TableWriter::begin(worker, &worker.scratch, count)?;
    flat.write_scan(
        "flattening",
        &Table::new(count, vec![lists.clone()]),
        |output, first, batch| {
            let lists = batch.0[0].as_list::<i32>();
            let mut numbers = Vec::new();
            for row in 0..lists.len() {
                numbers
                    .resize(numbers.len() + lists.value_length(row) as usize, first + row as u64);
            }
            let items = lists.values().slice(lists.value_offsets()[0] as usize, numbers.len());
            output.push(&Batch(vec![ids::narrow(numbers, count), items]))
        },
    )?;
    flat.finish(vec![Column::new("list", DataType::Int64), Column::new(&lists.name, item.clone())])
}

struct Writer<'a> {
    worker: &'a Worker<'a>,
    files: &'a MappedFiles,
}

impl Writer<'_> {
    /// The bytes before a member's rows of an array.
    fn header(member: &Member, tensor: &TensorType, rows: u64) -> Vec<u8> {
        if member.is_first() {
            npy::header(tensor.element, &tensor.full_shape(rows))
        } else {
            Vec::new()
        }
    }
}

impl Encoder for Writer<'_> {
    fn files(&self) -> Vec<(String, u64)> {
        /// Encoding Parquet takes about this many times as long as copying its bytes.
        const ENCODING: u64 = 4;
        let work = |content: &Content| match content {
            Content::Parquet { .. } => ENCODING * content.estimated_bytes(),
            Content::Offsets(numbers, _) => content.estimated_bytes() + numbers.bytes() / 2,
            _ => content.estimated_bytes(),
        };
        self.files.0.iter().map(|(path, content)| (path.clone(), work(content))).collect()
    }

    fn may_split(&self, file: usize) -> bool {
        self.files.0[file].shape().is_some()
    }

    fn share_bytes(&self, member: &Member) -> Option<u64> {
        let (tensor, rows) = self.files.0[member.part].shape()?;
        let header = Self::header(member, &tensor, rows);
        Some(header.len() as u64 + length(&member.share(rows)) * tensor.row_bytes() as u64)
    }

    fn encode_share(&self, member: &Member, out: &mut dyn Write) -> Result<()> {
        let worker = self.worker;
        let content = &self.files.0[member.part];
        let (tensor, count) =
            content.shape().ok_or_else(|| error!(Bug, "only arrays are shared"))?;
        out.write_all(&Self::header(member, &tensor, count))?;
        let own = member.share(count);
        let mut counter = None;
        if let Content::Offsets(numbers, _) = content {
            counter = Some(Counter::new(worker, numbers, own.start as i64)?);
        }
        for rows in steps(own, worker.batch_rows(tensor.row_bytes())) {
            worker.advance(length(&rows))?;
            match (content, &mut counter) {
                (Content::Array(column), _) => {
                    let nulls =
                        || error!(Input, "`{}` has nulls, which an array cannot hold", column.name);
                    out.write_all(&raw_bytes(&read(column, rows)?).ok_or_else(nulls)?)?;
                }
                (Content::Ids(column, bound), _) => {
                    out.write_all(bytemuck::cast_slice(&read_below(column, rows, *bound)?))?;
                }
                (_, Some(counter)) => {
                    let mut offsets = Vec::with_capacity(length(&rows) as usize);
                    for list in rows {
                        offsets.push(counter.count_below(list as i64)?);
                    }
                    out.write_all(bytemuck::cast_slice(&offsets))?;
                }
                (_, None) => bail!(Bug, "only arrays are shared"),
            }
        }
        Ok(())
    }

    fn encode_whole(&self, member: &Member, out: &mut (dyn Write + Send)) -> Result<()> {
        match &self.files.0[member.part] {
            Content::Text(text) => Ok(out.write_all(text.as_bytes())?),
            Content::Parquet { table, rows, schema, convert } => {
                encode_parquet(out, schema, ParquetUse::LoadedWhole, &|take| {
                    table.scan_range(self.worker, rows.clone(), &mut |_, batch| {
                        take(convert(batch)?)
                    })
                })
            }
            _ => self.encode_share(member, out),
        }
    }
}
