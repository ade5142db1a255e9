//! Writing tables for users: NumPy, CSV and Parquet.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Schema};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::formulas::Formulas;
use super::npy;
use super::recut::{BATCH_BYTES, recut};
use crate::error::{Error, Result, bail, ensure, error};
use crate::formats::reader::is_null_mark;
use crate::table::tensor::{elements, raw_bytes};
use crate::table::{Batch, Column};

/// A Parquet writer holds a row group until it is this large.
pub const ROW_GROUP_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TableFormat {
    Csv,
    Tsv,
    Numpy,
    Parquet,
}

impl TableFormat {
    pub fn of(path: &Path) -> Option<Self> {
        let ending = path.extension()?.to_str()?.to_lowercase().replace("pq", "parquet");
        [Self::Csv, Self::Tsv, Self::Numpy, Self::Parquet]
            .into_iter()
            .find(|format| format.ending() == ending)
    }

    pub fn ending(self) -> &'static str {
        match self {
            Self::Csv => "csv",
            Self::Tsv => "tsv",
            Self::Numpy => "npy",
            Self::Parquet => "parquet",
        }
    }

    /// Refuses columns that the format cannot hold.
    pub fn check(self, columns: &[Column]) -> Result<()> {
        let names = || {
            columns.iter().map(|column| format!("`{}`", column.name)).collect::<Vec<_>>().join(", ")
        };
        ensure!(
            self != Self::Numpy || columns.len() == 1,
            Plan,
            "a NumPy file holds one column, so `columns` must choose among {}",
            names()
        );
        let unfit = |column: &&Column| match self {
            Self::Numpy => column.tensor().is_none(),
            Self::Csv | Self::Tsv => column.tensor().is_none() && column.data_type.is_nested(),
            Self::Parquet => false,
        };
        match columns.iter().find(unfit) {
            Some(column) => bail!(
                Plan,
                "a .{} file cannot hold column `{}`, which is {}",
                self.ending(),
                column.name,
                column.data_type
            ),
            None => Ok(()),
        }
    }

    /// Writes some rows of a file in any format but Parquet, whose row groups depend on all that
    /// came before. The first rows come with the `start` of the file.
    pub fn encode_rows(
        self,
        out: &mut dyn Write,
        columns: &[Column],
        start: Option<Start>,
        formulas: &Formulas,
        batches: Batches,
    ) -> Result<()> {
        match self {
            Self::Numpy => encode_numpy(out, &columns[0], start, batches),
            Self::Csv => encode_text(out, b',', columns, start, formulas, batches),
            Self::Tsv => encode_text(out, b'\t', columns, start, formulas, batches),
            Self::Parquet => bail!(Bug, "a Parquet file is written whole"),
        }
    }
}

/// The rows to encode: a function that passes each batch, in order, to the one that it is given.
pub type Batches<'b> = &'b dyn Fn(&mut dyn FnMut(Batch) -> Result<()>) -> Result<()>;

/// What a file's header needs to know.
#[derive(Clone, Copy)]
pub struct Start {
    /// The first dimension of a NumPy file, which a lone row may go without.
    pub rows: Option<u64>,
}

fn encode_numpy(
    out: &mut dyn Write,
    column: &Column,
    start: Option<Start>,
    batches: Batches,
) -> Result<()> {
    let tensor = column.tensor().expect("the column was checked");
    if let Some(Start { rows }) = start {
        let shape = tensor.full_shape(rows.unwrap_or(1));
        out.write_all(&npy::header(tensor.element, &shape[usize::from(rows.is_none())..]))?;
    }
    batches(&mut |batch| {
        let nulls =
            || error!(Input, "column `{}` has nulls, which a NumPy file cannot hold", column.name);
        Ok(out.write_all(&raw_bytes(&batch.0[0]).ok_or_else(nulls)?)?)
    })
}

/// Scalars as the text that reads back as the same value.
pub fn as_text(array: &ArrayRef) -> Result<StringArray> {
    // A time zone's name would need a database of them. The instant is the same in UTC.
    let array = match array.data_type() {
        DataType::Timestamp(unit, Some(_)) => {
            let data = array
                .to_data()
                .into_builder()
                .data_type(DataType::Timestamp(*unit, Some("+00:00".into())));
            arrow_array::make_array(data.build()?)
        }
        _ => array.clone(),
    };
    let strict = arrow_cast::CastOptions { safe: false, ..Default::default() };
    Ok(arrow_cast::cast_with_options(&array, &DataType::Utf8, &strict)?.as_string().clone())
}

/// A tensor becomes one column an element.
fn encode_text(
    out: &mut dyn Write,
    delimiter: u8,
    columns: &[Column],
    start: Option<Start>,
    formulas: &Formulas,
    batches: Batches,
) -> Result<()> {
    let mut writer = TextWriter { out, delimiter, line: Vec::new(), fields: 0 };
    let widths: Vec<_> = columns
        .iter()
        .map(|column| column.tensor().filter(|t| !t.shape.is_empty()).map(|t| t.width()))
        .collect();
    let names = columns.iter().zip(&widths).flat_map(|(column, width)| match width {
        Some(width) => (0..*width).map(|at| format!("{}_{at}", column.name)).collect(),
        None => vec![column.name.clone()],
    });
    if start.is_some() {
        for name in names {
            writer.field(Some(&formulas.cell(&name, || "the header".to_owned())?));
        }
        writer.end_line()?;
    }
    batches(&mut |batch| {
        let texts: Vec<_> =
            batch.0.iter().map(|array| as_text(elements(array))).collect::<Result<_>>()?;
        let is_text: Vec<_> =
            batch.0.iter().map(|array| !elements(array).data_type().is_primitive()).collect();
        for row in 0..batch.rows() {
            for (column, (text, array)) in texts.iter().zip(&batch.0).enumerate() {
                let width = widths[column].unwrap_or(1);
                let place = || format!("column `{}`", columns[column].name);
                for at in row * width..(row + 1) * width {
                    if array.is_null(row) || text.is_null(at) {
                        writer.field(None);
                    } else if is_text[column] {
                        writer.field(Some(&formulas.cell(text.value(at), place)?));
                    } else {
                        writer.field(Some(text.value(at)));
                    }
                }
            }
            writer.end_line()?;
        }
        Ok(())
    })?;
    Ok(())
}

/// Writes lines of delimited text. It quotes the strings that would read back as nulls or lose
/// their blanks, which the `csv` crate cannot be told to.
struct TextWriter<'a> {
    out: &'a mut dyn Write,
    delimiter: u8,
    line: Vec<u8>,
    fields: usize,
}

impl TextWriter<'_> {
    fn field(&mut self, text: Option<&str>) {
        if self.fields > 0 {
            self.line.push(self.delimiter);
        }
        self.fields += 1;
        let Some(text) = text else { return };
        let is_special = |byte: u8| byte == self.delimiter || matches!(byte, b'"' | b'\r' | b'\n');
        let would_change = text.is_empty() || text.trim().len() < text.len() || is_null_mark(text);
        match would_change || text.bytes().any(is_special) {
            true => self.line.extend(format!("\"{}\"", text.replace('"', "\"\"")).bytes()),
            false => self.line.extend_from_slice(text.as_bytes()),
        }
    }

    fn end_line(&mut self) -> Result<()> {
        // An empty line would be no row.
        if self.line.is_empty() {
            self.line.extend(b"\"\"");
        }
        self.line.push(b'\n');
        self.out.write_all(&self.line)?;
        self.line.clear();
        self.fields = 0;
        Ok(())
    }
}

/// How the readers of a Parquet file will use it.
#[derive(Clone, Copy, PartialEq)]
pub enum ParquetUse {
    /// They may skip pages by their statistics, and may know only the plain encodings.
    Queried,
    /// They load all of it with Arrow. So it needs no statistics, and integers may be differences.
    LoadedWhole,
}

pub fn encode_parquet(
    sink: &mut (dyn std::io::Write + Send),
    columns: &[Column],
    purpose: ParquetUse,
    batches: Batches,
) -> Result<()> {
    let failed = |error: ParquetError| match error {
        ParquetError::External(cause) => cause
            .downcast::<std::io::Error>()
            .map_or_else(|other| error!(Input, "{other}"), |io| Error::from(*io)),
        other => error!(Input, "{other}"),
    };
    let schema = Arc::new(Schema::new(
        columns.iter().map(|c| Field::new(&c.name, c.data_type.clone(), true)).collect::<Vec<_>>(),
    ));
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_created_by("shuffle".to_owned());
    // Dictionaries of numbers take longer to build than all the rest, and seldom pay.
    for column in columns.iter().filter(|column| column.data_type.is_numeric()) {
        properties = properties.set_column_dictionary_enabled(column.name.as_str().into(), false);
    }
    let mut batch_bytes = BATCH_BYTES;
    if purpose == ParquetUse::LoadedWhole {
        batch_bytes *= 8;
        properties = properties.set_statistics_enabled(EnabledStatistics::None);
        for column in columns.iter().filter(|column| column.data_type.is_integer()) {
            let path = || column.name.as_str().into();
            properties = properties
                .set_column_encoding(path(), Encoding::DELTA_BINARY_PACKED)
                .set_column_compression(path(), Compression::UNCOMPRESSED);
        }
    }
    let mut writer =
        ArrowWriter::try_new(sink, schema.clone(), Some(properties.build())).map_err(failed)?;
    // Pages end where batches do, so they must be cut by the data alone.
    recut(batch_bytes, batches, |batch| {
        writer.write(&RecordBatch::try_new(schema.clone(), batch.0)?).map_err(failed)?;
        if writer.in_progress_size() >= ROW_GROUP_BYTES {
            writer.flush().map_err(failed)?;
        }
        Ok(())
    })?;
    writer.into_inner().map(drop).map_err(failed)
}
