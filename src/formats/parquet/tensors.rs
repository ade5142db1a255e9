//! Parquet columns as the rows of one tensor: several scalar columns, or one column of lists.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, UInt64Array};
use arrow_schema::DataType;

use super::{Parquet, plain_type};
use crate::error::{InFile, Result, bail, error, quoted};
use crate::formats::Piece;
use crate::formats::npy::checked_tensor;
use crate::table::tensor::{Element, TensorType};
use crate::table::{concat, take};

/// How a file's columns make a tensor.
pub struct Tensors<'a> {
    file: &'a Parquet,
    positions: Vec<usize>,
    element: Element,
    /// The shape of a row as the columns or lists have it; none if no row reveals it.
    lengths: Option<Vec<usize>>,
}

fn item_type(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(item) | DataType::FixedSizeList(item, _) => Some(item.data_type()),
        _ => None,
    }
}

/// The element of a column of numbers, or of lists of them.
pub fn element_of(data_type: &DataType) -> Option<Element> {
    item_type(data_type).map_or_else(|| Element::of(data_type), element_of)
}

/// A type that holds the values of both.
pub fn common_element(a: Element, b: Element) -> Element {
    match (a, b) {
        _ if a == b => a,
        _ if a.is_float() || b.is_float() => Element::Float64,
        _ => Element::Int64,
    }
}

/// The lengths of the first row that has lists all the way down.
pub fn list_lengths(array: &ArrayRef) -> Option<Vec<usize>> {
    if item_type(array.data_type()).is_none() {
        return Some(Vec::new());
    }
    (0..array.len()).filter(|row| array.is_valid(*row)).find_map(|row| {
        let items = array
            .as_list_opt::<i32>()
            .map_or_else(|| array.as_fixed_size_list().value(row), |l| l.value(row));
        Some(std::iter::once(items.len()).chain(list_lengths(&items)?).collect())
    })
}

/// The elements of all rows, end to end; a null list gives null elements. The error is the first
/// row with a list of another length.
pub fn flatten(array: &ArrayRef, lengths: &[usize]) -> Result<ArrayRef, (usize, String)> {
    let (Some((&length, inner)), Some(item)) =
        (lengths.split_first(), item_type(array.data_type()))
    else {
        return Ok(array.clone());
    };
    let broken = |cause: arrow_schema::ArrowError| (0, cause.to_string());
    let lists = arrow_cast::cast(array, &DataType::new_list(item.clone(), true)).map_err(broken)?;
    let lists = lists.as_list::<i32>();
    let ragged = |row: &usize| lists.is_valid(*row) && lists.value_length(*row) as usize != length;
    if let Some(row) = (0..lists.len()).find(ragged) {
        return Err((
            row,
            format!("a list has {} values, but others have {length}", lists.value_length(row)),
        ));
    }
    let start = |row: usize| lists.value_offsets()[row] as usize;
    let items = if lists.null_count() == 0 {
        lists.values().slice(start(0), lists.len() * length)
    } else {
        let of_row =
            |row| (0..length).map(move |at| lists.is_valid(row).then(|| (start(row) + at) as u64));
        let positions: UInt64Array = (0..lists.len()).flat_map(of_row).collect();
        arrow_select::take::take(lists.values(), &positions, None).map_err(broken)?
    };
    flatten(&items, inner).map_err(|(item, cause)| (item / length.max(1), cause))
}

/// Scalar columns as the elements of rows, end to end.
pub fn side_by_side(columns: &[ArrayRef], element: Element) -> Result<ArrayRef> {
    let options = arrow_cast::CastOptions { safe: false, ..Default::default() };
    let cast =
        |column: &ArrayRef| arrow_cast::cast_with_options(column, &element.data_type(), &options);
    let joined = concat(&columns.iter().map(cast).collect::<Result<Vec<_>, _>>()?)?;
    let (rows, width) = (columns[0].len(), columns.len());
    if width == 1 {
        return Ok(joined);
    }
    let order: Vec<_> =
        (0..rows).flat_map(|row| (0..width).map(move |at| at * rows + row)).collect();
    take(&joined, &order)
}

impl<'a> Tensors<'a> {
    pub fn of(file: &'a Parquet) -> Result<Self> {
        let (columns, path) = (file.columns(), file.path.display());
        if matches!(columns[..], [(_, field)] if field.data_type().is_null()) {
            return Ok(Self {
                file,
                positions: vec![columns[0].0],
                element: Element::Float64,
                lengths: None,
            });
        }
        let (mut elements, mut lists) = (Vec::new(), false);
        for (_, field) in &columns {
            let data_type = plain_type(field.data_type());
            lists |= item_type(&data_type).is_some();
            let unfit = || {
                error!(
                    Input,
                    "{path}: column `{}` is {data_type}, but a feature holds numbers",
                    field.name()
                )
            };
            elements.push(element_of(&data_type).ok_or_else(unfit)?);
        }
        let Some(element) = elements.into_iter().reduce(common_element) else {
            bail!(Input, "{path}: the file has no columns")
        };
        let positions: Vec<_> = columns.iter().map(|(position, _)| *position).collect();
        let mut lengths = Some(vec![positions.len()]);
        if lists {
            if positions.len() > 1 {
                bail!(
                    Input,
                    "{path}: a feature is scalar columns or one column of lists, but there are \
                     {} columns",
                    positions.len()
                );
            }
            lengths = TensorType::of(columns[0].1.data_type()).map(|tensor| tensor.shape);
            if let (None, [whole]) = (&lengths, file.pieces(u64::MAX).as_slice()) {
                file.read(whole, &positions, 16, |_, batch| {
                    lengths = list_lengths(&batch.0[0]);
                    Ok(lengths.is_none())
                })?;
            }
        }
        Ok(Self { file, positions, element, lengths })
    }

    /// The type of the rows, unless every list is null. A `shape` in the metadata overrides theirs.
    pub fn tensor(&self) -> Result<Option<TensorType>> {
        let (Some(lengths), path) = (&self.lengths, &self.file.path) else { return Ok(None) };
        let found = checked_tensor(self.element, lengths).reading(path)?;
        let Some(text) = self.file.metadata("shape") else { return Ok(Some(found)) };
        let numbers = text.trim_matches(['(', ')', '[', ']', ' ']).split(',').map(str::trim);
        let shape: Option<Vec<usize>> =
            numbers.filter(|n| !n.is_empty()).map(|n| n.parse().ok()).collect();
        let (rows, width) = (self.file.rows(), found.width());
        match shape
            .as_deref()
            .and_then(<[usize]>::split_first)
            .map(|(r, s)| (*r, checked_tensor(self.element, s)))
        {
            Some((stated, Ok(tensor))) if stated as u64 == rows && tensor.width() == width => {
                Ok(Some(tensor))
            }
            _ => bail!(
                Input,
                "{}: the `shape` {} does not fit {rows} rows of {width} values",
                path.display(),
                quoted(text)
            ),
        }
    }

    /// Reads the elements of rows of this type, end to end.
    pub fn read(
        &self,
        piece: &Piece,
        tensor: &TensorType,
        batch_bytes: usize,
        mut emit: impl FnMut(ArrayRef) -> Result<bool>,
    ) -> Result<bool> {
        let path = self.file.path.display();
        let batch_rows = batch_bytes / (8 * tensor.width()).max(8);
        self.file.read(piece, &self.positions, batch_rows, |first, batch| {
            emit(match (&self.lengths, item_type(batch.0[0].data_type())) {
                (None, _) => arrow_array::new_null_array(
                    &tensor.element.data_type(),
                    batch.rows() * tensor.width(),
                ),
                (Some(lengths), Some(_)) => {
                    flatten(&batch.0[0], lengths).map_err(|(row, cause)| {
                        error!(Input, "{path}, row {}: {cause}", first + row as u64)
                    })?
                }
                (Some(_), None) => side_by_side(&batch.0, self.element).reading(&self.file.path)?,
            })
        })
    }
}
