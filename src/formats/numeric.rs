//! One file of a chunked graph, whatever its format: as columns of ids, or as a feature's rows.

use std::ops::Range;
use std::path::{Path, PathBuf};

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use super::parquet::tensors::Tensors;
use super::parquet::{Parquet, plain_type};
use super::text::{NumericText, whole_number};
use super::{Piece, npy, raw};
use crate::disk;
use crate::error::{InFile, Result, bail, ensure, error};
use crate::table::tensor::{Element, TensorType, elements, type_name};
use crate::table::{Shard, Storage, ids, length, steps};

pub const TOO_LARGE_FOR_FLOATS: &str = "does not fit float64, which nulls or fractions in the \
    feature call for; for nulls, set `fill_nulls`";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Format {
    /// With this delimiter.
    Csv(u8),
    Numpy,
    Parquet,
}

/// What a column of ids stands for, and the bound on them.
pub struct IdColumn {
    pub name: &'static str,
    pub bound: u64,
    /// Where the bound comes from.
    pub because: String,
}

impl IdColumn {
    pub fn check(&self, id: i128) -> Result<u64, String> {
        match u64::try_from(id) {
            Ok(id) if id < self.bound => Ok(id),
            _ if id < 0 => Err(format!("{} {id} is negative", self.name)),
            _ => Err(format!("{} {id} is out of range: {}", self.name, self.because)),
        }
    }

    /// The ids in an array of any numeric type. The error has the position of the first bad one.
    fn ids(&self, array: &ArrayRef) -> Result<Vec<u64>, (usize, String)> {
        if let Some(row) =
            array.logical_nulls().and_then(|nulls| nulls.iter().position(|valid| !valid))
        {
            return Err((row, format!("the {} is null", self.name)));
        }
        let exact_bits = match array.data_type() {
            DataType::Float16 => 11,
            DataType::Float32 => 24,
            DataType::Float64 => 53,
            data_type => {
                let ids = ids::widen(array);
                let Some(row) = ids::first_outside(&ids, self.bound) else { return Ok(ids) };
                let id = if data_type.is_signed_integer() {
                    i128::from(ids[row] as i64)
                } else {
                    ids[row].into()
                };
                return self.check(id).map(|_| ids).map_err(|cause| (row, cause));
            }
        };
        let floats =
            arrow_cast::cast(array, &DataType::Float64).map_err(|cause| (0, cause.to_string()))?;
        let id = |value: f64| match whole_number(value, 2f64.powi(exact_bits)) {
            Ok(id) => self.check(id.into()),
            Err(cause) => Err(format!(
                "{} {value} {cause} for an id of type {}",
                self.name,
                type_name(array.data_type())
            )),
        };
        let values = floats.as_primitive::<Float64Type>().values().iter().enumerate();
        values.map(|(row, value)| id(*value).map_err(|cause| (row, cause))).collect()
    }
}

/// A file whose header has been read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NumericFile {
    pub path: PathBuf,
    pub pieces: Vec<Piece>,
    /// Exact, except for text.
    pub rows: u64,
    /// The type of its rows, if it shows one. Set by `inspect_feature`.
    pub tensor: Option<TensorType>,
    /// What reading all its columns takes beside the batches.
    pub reader_bytes: u64,
    contents: Contents,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Contents {
    Nothing,
    Text(NumericText),
    Numpy(TensorType, Shard),
    Parquet,
}

impl NumericFile {
    fn inspect(path: &Path, format: Format, piece_bytes: u64) -> Result<(Self, Option<Parquet>)> {
        let mut parquet = None;
        let (pieces, rows, contents) = match format {
            _ if disk::open(path)?.1 == 0 => (Vec::new(), 0, Contents::Nothing),
            Format::Csv(delimiter) => match NumericText::inspect(path, delimiter)? {
                text if text.is_empty() => (Vec::new(), 0, Contents::Nothing),
                text => {
                    (text.pieces(piece_bytes), text.estimated_rows.max(1), Contents::Text(text))
                }
            },
            Format::Numpy => {
                let (tensor, shard) = npy::inspect(path)?;
                let row_bytes = tensor.row_bytes() as u64;
                let piece = |span: Range<u64>| Piece { bytes: length(&span) * row_bytes, span };
                let step = piece_bytes.checked_div(row_bytes).unwrap_or(u64::MAX);
                (
                    steps(shard.rows.clone(), step).map(piece).collect(),
                    shard.rows.end,
                    Contents::Numpy(tensor, shard),
                )
            }
            Format::Parquet => {
                let file = parquet.insert(Parquet::open(path)?);
                (file.pieces(piece_bytes), file.rows(), Contents::Parquet)
            }
        };
        let pieces = if rows == 0 { Vec::new() } else { pieces };
        let reader_bytes = parquet.iter().flat_map(Parquet::reader_bytes).sum();
        Ok((
            Self { path: path.to_owned(), pieces, rows, tensor: None, reader_bytes, contents },
            parquet,
        ))
    }

    /// Opens a file whose first `wanted` columns are ids. Also tells how many columns it has.
    pub fn inspect_ids(
        path: &Path,
        format: Format,
        wanted: usize,
        piece_bytes: u64,
    ) -> Result<(Self, usize)> {
        let ((file, parquet), name) = (Self::inspect(path, format, piece_bytes)?, path.display());
        let is_id = |data_type: &DataType| data_type.is_integer() || data_type.is_floating();
        let columns = match (&file.contents, &parquet) {
            _ if file.rows == 0 => wanted,
            (Contents::Text(text), _) => text.require_fields(wanted).map(|()| text.fields)?,
            (Contents::Numpy(tensor, _), _) => {
                let fits = tensor.shape == [wanted] && is_id(&tensor.element.data_type());
                let shape = tensor.full_shape(file.rows);
                ensure!(
                    fits,
                    Input,
                    "{name}: expected N x {wanted} ids, not {} of shape {shape:?}",
                    tensor.element
                );
                wanted
            }
            (_, parquet) => {
                let columns = parquet.iter().flat_map(Parquet::columns).collect::<Vec<_>>();
                ensure!(
                    columns.len() >= wanted,
                    Input,
                    "{name}: expected {wanted} columns of ids, not {}",
                    columns.len()
                );
                for (_, field) in &columns[..wanted] {
                    let data_type = plain_type(field.data_type());
                    ensure!(
                        is_id(&data_type),
                        Input,
                        "{name}: column `{}` is {data_type}, but ids are numbers",
                        field.name()
                    );
                }
                columns.len()
            }
        };
        Ok((file, columns))
    }

    pub fn inspect_feature(path: &Path, format: Format, piece_bytes: u64) -> Result<Self> {
        let (file, parquet) = Self::inspect(path, format, piece_bytes)?;
        let tensor = match (&file.contents, &parquet) {
            (Contents::Text(text), _) => {
                Some(npy::checked_tensor(text.element, &[text.fields]).reading(path)?)
            }
            (Contents::Numpy(tensor, _), _) => Some(tensor.clone()),
            // Writers give a file without rows any type.
            (_, Some(parquet)) if file.rows == 0 => {
                Tensors::of(parquet).and_then(|t| t.tensor()).unwrap_or(None)
            }
            (_, Some(parquet)) => Tensors::of(parquet)?.tensor()?,
            (_, None) => None,
        };
        Ok(Self { tensor, ..file })
    }

    pub fn rows_are_exact(&self) -> bool {
        !matches!(self.contents, Contents::Text(_))
    }

    /// The rows as a shard, if they can be read where they lie.
    pub fn in_place(&self) -> Option<&Shard> {
        match &self.contents {
            Contents::Numpy(_, shard) => Some(shard),
            _ => None,
        }
    }

    pub fn read_ids<const N: usize>(
        &self,
        piece: &Piece,
        columns: &[IdColumn; N],
        batch_bytes: usize,
        mut emit: impl FnMut(&[[u64; N]]) -> Result<()>,
    ) -> Result<()> {
        let batch_rows = batch_bytes.div_ceil(16 * N);
        let mut emit_arrays = |first: u64, arrays: &[ArrayRef]| {
            let mut rows = vec![[0; N]; arrays[0].len()];
            for (field, (column, array)) in columns.iter().zip(arrays).enumerate() {
                let ids = column.ids(array).map_err(|(row, cause)| {
                    error!(Input, "{}, row {}: {cause}", self.path.display(), first + row as u64)
                })?;
                rows.iter_mut().zip(ids).for_each(|(row, id)| row[field] = id);
            }
            emit(&rows)
        };
        match &self.contents {
            Contents::Text(text) => text.read_ids(piece, columns, batch_bytes, emit),
            Contents::Numpy(tensor, Shard { storage: Storage::Raw(array), .. }) => {
                let file = disk::open(&self.path)?.0;
                steps(piece.span.clone(), batch_rows as u64).try_for_each(|rows| {
                    let read = raw::read(&file, array, &tensor.shape, self.rows, rows.clone())
                        .reading(&self.path)?;
                    let every =
                        |field: usize| (field..N * read.len()).step_by(N).collect::<Vec<_>>();
                    let arrays =
                        (0..N).map(|field| crate::table::take(elements(&read), &every(field)));
                    emit_arrays(rows.start, &arrays.collect::<Result<Vec<_>>>()?)
                })
            }
            _ => {
                let file = Parquet::open(&self.path)?;
                let positions: Vec<_> =
                    file.columns().iter().take(N).map(|(position, _)| *position).collect();
                let emit =
                    |first, batch: crate::table::Batch| emit_arrays(first, &batch.0).map(|()| true);
                file.read(piece, &positions, batch_rows, emit).map(drop)
            }
        }
    }

    /// Reads rows of a feature as `tensor`s. A null becomes NaN, or among integers `fill`. Returns
    /// false, at once, on a fraction or a NaN that `tensor` cannot hold.
    pub fn read_feature(
        &self,
        piece: &Piece,
        tensor: &TensorType,
        fill: Option<i32>,
        batch_bytes: usize,
        mut emit: impl FnMut(ArrayRef, usize) -> Result<()>,
    ) -> Result<bool> {
        let emit = |values: ArrayRef| {
            let nulls = values.null_count();
            let Some(values) = without_nulls(&values, tensor.element, fill).reading(&self.path)?
            else {
                return Ok(false);
            };
            emit(tensor.nest(values.len() / tensor.width().max(1), values), nulls).map(|()| true)
        };
        match &self.contents {
            Contents::Text(text) => text.read_values(piece, tensor.element, batch_bytes, emit),
            _ => Tensors::of(&Parquet::open(&self.path)?)?.read(piece, tensor, batch_bytes, emit),
        }
    }
}

/// The values as `element`s, with nulls replaced; none if that takes a NaN that they cannot hold.
pub fn without_nulls(
    values: &ArrayRef,
    element: Element,
    fill: Option<i32>,
) -> Result<Option<ArrayRef>> {
    let values = convert(values, element)?;
    let Some(nulls) = values.nulls().filter(|nulls| nulls.null_count() > 0) else {
        return Ok(Some(values));
    };
    let Some(fill) = element.is_float().then_some(f64::NAN).or(fill.map(|fill| fill as f64)) else {
        return Ok(None);
    };
    let stand_in =
        arrow_cast::cast(&arrow_array::Float64Array::from(vec![fill]), values.data_type())?;
    let kept = arrow_cast::cast(&stand_in, &DataType::Float64)?;
    let fits = element.is_float() || kept.as_primitive::<Float64Type>().iter().eq([Some(fill)]);
    ensure!(fits, Input, "`fill_nulls` = {fill} is not a value of type {element}");
    let valid = arrow_array::BooleanArray::from(nulls.inner().clone());
    Ok(Some(arrow_select::zip::zip(&valid, &values, &arrow_array::Scalar::new(stand_in))?))
}

/// Scalars as another type, which must hold them exactly.
pub fn convert(values: &ArrayRef, element: Element) -> Result<ArrayRef> {
    let options = arrow_cast::CastOptions { safe: false, ..Default::default() };
    let converted = arrow_cast::cast_with_options(values, &element.data_type(), &options)?;
    if element == Element::Float64
        && matches!(values.data_type(), DataType::Int64 | DataType::UInt64)
    {
        let mut floats = converted.as_primitive::<Float64Type>().iter().flatten();
        if let Some(value) = floats.find(|value| value.abs() >= 2f64.powi(53)) {
            bail!(Input, "an integer near {value} {TOO_LARGE_FOR_FLOATS}");
        }
    }
    Ok(converted)
}
