//! A column's values as words: one a row, or the items of a list or of separated text.

use std::ops::Range;

use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StringArray};
use arrow_schema::{ArrowError, DataType};

use crate::error::Result;
use crate::formats::encode::as_text;
use crate::formats::tensors::RowFault;
use crate::table::floats_as_text;

pub struct Words {
    /// Of all rows, end to end. They are spelt as Python spells them.
    pub all: StringArray,
    /// Where each row's begin, and then the end.
    starts: Vec<usize>,
}

fn spelt(scalars: &ArrayRef) -> Result<StringArray, RowFault> {
    if let Some(floats) = floats_as_text(scalars) {
        return Ok(floats);
    }
    let flag = |flag: bool| if flag { "True" } else { "False" };
    Ok(match scalars.data_type() {
        DataType::Boolean => scalars.as_boolean().iter().map(|value| value.map(flag)).collect(),
        _ => as_text(scalars).map_err(|cause| (0, cause.to_string()))?,
    })
}

impl Words {
    /// A null list has no words, and neither has separated text that is null or empty.
    pub fn of(array: &ArrayRef, separator: Option<&str>) -> Result<Self, RowFault> {
        if array.data_type().is_nested() {
            let broken = |cause: ArrowError| (0, cause.to_string());
            let lists = match array.data_type() {
                DataType::FixedSizeList(item, _) => {
                    arrow_cast::cast(array, &DataType::List(item.clone())).map_err(broken)?
                }
                _ => array.clone(),
            };
            let lists = lists.as_list_opt::<i32>().ok_or((0, "it is not a list".to_owned()))?;
            let rows = lists.iter().map(|items| items.as_ref().map(spelt).transpose());
            let rows = rows.collect::<Result<Vec<_>, _>>()?;
            return Ok(Self::of_rows(rows.iter().map(|words| words.iter().flatten())));
        }
        let texts = spelt(array)?;
        let Some(separator) = separator else {
            return Ok(Self { starts: (0..=texts.len()).collect(), all: texts });
        };
        let filled = texts.iter().map(|text| text.filter(|text| !text.is_empty()));
        Ok(Self::of_rows(
            filled.map(|text| text.into_iter().flat_map(|text| text.split(separator).map(Some))),
        ))
    }

    pub fn of_rows<S: AsRef<str>>(
        rows: impl Iterator<Item = impl IntoIterator<Item = Option<S>>>,
    ) -> Self {
        let mut all = StringBuilder::new();
        let mut starts = vec![0];
        for row in rows {
            let words = row.into_iter().map(|word| all.append_option(word)).count();
            starts.push(starts[starts.len() - 1] + words);
        }
        Self { all: all.finish(), starts }
    }

    /// Each row's positions among all words.
    pub fn rows(&self) -> impl Iterator<Item = Range<usize>> {
        self.starts.windows(2).map(|ends| ends[0]..ends[1])
    }

    pub fn get(&self, position: usize) -> Option<&str> {
        self.all.is_valid(position).then(|| self.all.value(position))
    }

    pub fn row_of(&self, position: usize) -> usize {
        self.starts.partition_point(|start| *start <= position) - 1
    }

    /// The ids in each row. Text without a separator is a list in JSON, or else one id.
    pub fn of_ids(array: &ArrayRef, separator: Option<&str>) -> Result<Self, RowFault> {
        let words = Self::of(array, separator)?;
        let is_text = *array.data_type() == DataType::Utf8;
        let is_float = crate::formats::tensors::element_of(array.data_type())
            .is_some_and(|element| element.is_float());
        let ids = |word: &str| match serde_json::from_str::<Vec<serde_json::Value>>(word) {
            Ok(items) if is_text && separator.is_none() => {
                let spelt = |item: &serde_json::Value| {
                    item.as_str().map_or_else(|| item.to_string(), str::to_owned)
                };
                items.iter().filter(|item| !item.is_null()).map(spelt).collect()
            }
            _ if is_float => vec![word.trim_end_matches(".0").to_owned()],
            _ => vec![word.to_owned()],
        };
        let row = |row: Range<usize>| row.filter_map(|at| words.get(at)).flat_map(ids).map(Some);
        Ok(Self::of_rows(words.rows().map(row)))
    }
}
