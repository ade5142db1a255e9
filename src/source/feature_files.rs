//! The files of one feature of a chunked graph, whose columns together are the rows of a tensor.

use std::path::Path;

use arrow_array::{ArrayRef, new_null_array};
use arrow_schema::DataType;

use crate::budget::Budget;
use crate::comm::Comm;
use crate::error::{InFile, Result, bail, ensure, error, quoted};
use crate::formats::chunked::Feature;
use crate::formats::npy::checked_tensor;
use crate::formats::reader::{
    As, Format, Heading, Options, Piece, Role, TableFile, USUAL_READER_BYTES,
};
use crate::formats::tensors::{
    cast_exactly, common_element, element_of, flatten, list_lengths, side_by_side, without_nulls,
};
use crate::table::Column;
use crate::table::tensor::{Element, TensorType};

/// The open files of one feature of a chunked graph, and the tensor type of their rows.
pub struct FeatureFiles {
    pub files: Vec<TableFile>,
    /// By file: the type of a row as its columns or lists have it; none if no row reveals it.
    natural: Vec<Option<TensorType>>,
    /// The type on which they agree.
    pub tensor: TensorType,
}

fn natural_type(file: &TableFile) -> Result<Option<TensorType>> {
    let path = file.path.display();
    let columns = &file.columns[..];
    let element = |Heading { name, stored }: &Heading| match (stored, file.text()) {
        (_, Some(text)) => Ok(if text.starts_with_flag { Element::Bool } else { Element::Int64 }),
        (stored, None) => stored.as_ref().and_then(element_of).ok_or_else(|| {
            let stored = stored.as_ref().map_or("a time".to_owned(), DataType::to_string);
            error!(Input, "{path}: column `{name}` is {stored}, but a feature holds numbers")
        }),
    };
    let is_nested = |column: &Heading| column.stored.as_ref().is_some_and(DataType::is_nested);
    let mut lengths = match columns {
        [] | [Heading { stored: Some(DataType::Null), .. }] => return Ok(None),
        [only] if is_nested(only) || file.in_place().is_some() => {
            only.stored.as_ref().and_then(TensorType::of).map(|tensor| tensor.shape)
        }
        _ if columns.iter().any(is_nested) => bail!(
            Input,
            "{path}: a feature is scalar columns or one column of lists, but there are {} columns",
            columns.len()
        ),
        _ => Some(vec![columns.len()]),
    };
    let element = common_element(&columns.iter().map(element).collect::<Result<Vec<_>>>()?);
    // Large pages are not unpacked before the budget is checked, if the footer can tell the length.
    if lengths.is_none()
        && file.reader_bytes(0) > USUAL_READER_BYTES
        && let Some(DataType::List(item)) = &columns[0].stored
        && !item.data_type().is_nested()
        && let Some(values) = file.claims.values_without_nulls
        && values.checked_rem(file.rows) == Some(0)
    {
        lengths = Some(vec![(values / file.rows) as usize]);
    }
    for whole in file.pieces(u64::MAX).iter().take(usize::from(lengths.is_none())) {
        file.read(whole, &[(0, As::Stored)], &Budget::new(1 << 22), |_, batch| {
            lengths = list_lengths(&batch.0[0]);
            Ok(lengths.is_none())
        })?;
    }
    lengths.map(|lengths| checked_tensor(element, &lengths).reading(&file.path)).transpose()
}

/// A `shape` in the file's metadata overrides that of its columns.
fn stated_type(file: &TableFile, natural: &TensorType) -> Result<TensorType> {
    let Some(text) = file.claims.shape.as_ref() else { return Ok(natural.clone()) };
    let numbers = text.trim_matches(['(', ')', '[', ']', ' ']).split(',').map(str::trim);
    let shape: Option<Vec<usize>> =
        numbers.filter(|n| !n.is_empty()).map(|n| n.parse().ok()).collect();
    let rows = file.rows;
    let width = natural.width();
    if let Some([stated_rows, shape @ ..]) = shape.as_deref()
        && let Ok(tensor) = checked_tensor(natural.element, shape)
        && (*stated_rows as u64, tensor.width()) == (rows, width)
    {
        return Ok(tensor);
    }
    let path = file.path.display();
    bail!(Input, "{path}: the `shape` {} does not fit {rows} rows of {width} values", quoted(text))
}

impl FeatureFiles {
    pub fn open(comm: &Comm, feature: &Feature) -> Result<Self> {
        let what = &feature.group.what;
        // Writers give a file without rows any type.
        let lenient = |file: &TableFile| {
            natural_type(file).or_else(|e| if file.rows > 0 { Err(e) } else { Ok(None) })
        };
        let (files, natural) = feature.group.open(comm, Role::Feature, lenient)?;
        let natural: Vec<_> = natural.into_iter().collect::<Result<_>>()?;
        let any_rows = files.iter().any(|file| file.rows > 0);
        let mut agreed: Option<(&TableFile, TensorType)> = None;
        for (file, natural) in files.iter().zip(&natural).filter(|(f, _)| f.rows > 0 || !any_rows) {
            let Some(natural) = natural else { continue };
            let mut found = stated_type(file, natural)
                .or_else(|e| if any_rows { Err(e) } else { Ok(natural.clone()) })?;
            if feature.flat && found.shape == [1] {
                found.shape.clear();
            }
            let (first, tensor) = agreed.get_or_insert((file, found.clone()));
            let integers =
                [found.element, tensor.element].iter().all(|e| e.data_type().is_integer());
            if integers && found.shape == tensor.shape {
                tensor.element = common_element(&[tensor.element, found.element]);
            } else if any_rows && found != *tensor {
                let path = file.path.display();
                let first = first.path.display();
                bail!(
                    Input,
                    "{path}: its rows of {what} are {found}, but those in {first} are {tensor}"
                );
            }
        }
        let tensor = agreed.map(|(_, tensor)| tensor);
        ensure!(
            tensor.is_some() || !any_rows,
            Input,
            "{what}: every row is null, so it has no type"
        );
        Ok(Self { tensor: tensor.unwrap_or(TensorType::scalar(Element::Float32)), files, natural })
    }

    /// One file, of a feature that was found to have this type.
    pub(super) fn of_parquet(path: &Path, tensor: TensorType) -> Result<Self> {
        let format = Some(Format::Parquet);
        let options = Options { format, role: Role::Feature, ..Options::default() };
        let file = TableFile::open(&path.to_owned().into(), &options)?;
        Ok(Self { natural: vec![natural_type(&file)?], files: vec![file], tensor })
    }

    /// What reading takes beside the batches.
    pub fn memory(&self) -> u64 {
        let of_file =
            |file: &TableFile| (0..file.columns.len()).map(|at| file.reader_bytes(at)).sum();
        self.files.iter().map(of_file).max().unwrap_or(0)
    }

    pub fn in_place(&self, name: &str) -> Column {
        let mut column = Column::new(name, self.tensor.data_type());
        column.append(self.files.iter().filter_map(|file| file.in_place().cloned()));
        column
    }

    /// Reads rows of file `at` as `tensor`s, each batch with its count of nulls. A null becomes
    /// NaN, or among integers `fill`. Returns false, at once, on a fraction or a NaN that `tensor`
    /// cannot hold.
    pub fn read(
        &self,
        at: usize,
        piece: &Piece,
        tensor: &TensorType,
        fill: Option<i32>,
        budget: &Budget,
        mut emit: impl FnMut(ArrayRef, usize) -> Result<()>,
    ) -> Result<bool> {
        let file = &self.files[at];
        let element = tensor.element;
        let mut fits = true;
        let is_flags = file.text().is_some_and(|text| text.starts_with_flag);
        let how = if is_flags { As::plain(DataType::Boolean) } else { As::Number };
        let wanted: Vec<_> = (0..file.columns.len()).map(|at| (at, how.clone())).collect();
        file.read(piece, &wanted, budget, |first, batch| {
            let fault = |(row, cause)| file.fault(piece, first + row as u64, cause);
            let has_floats = batch.0.iter().any(|array| array.data_type().is_floating());
            let values = match &self.natural[at] {
                _ if has_floats && !element.is_float() => None,
                None => Some(new_null_array(&element.data_type(), batch.rows() * tensor.width())),
                Some(lists) if batch.0[0].data_type().is_nested() => {
                    let values = flatten(&batch.0[0], &lists.shape).map_err(fault)?;
                    let in_rows = |(at, cause)| fault((at / tensor.width(), cause));
                    Some(cast_exactly(&values, &element.data_type()).map_err(in_rows)?)
                }
                Some(_) => Some(side_by_side(&batch.0, element).map_err(fault)?),
            };
            let nulls = values.as_ref().map_or(0, |values| values.null_count());
            let filled = values.map_or(Ok(None), |values| without_nulls(values, fill));
            match filled.reading(&file.path)? {
                Some(values) => emit(tensor.nest(batch.rows(), values), nulls)?,
                None => fits = false,
            }
            Ok(fits)
        })?;
        Ok(fits)
    }
}
