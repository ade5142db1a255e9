//! The two kinds of number in which `reduce` and `scan` compute: 128-bit integers, which no sum
//! of a real column overflows, and 64-bit floats.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, Float64Array, Int64Array, UInt64Array};
use arrow_schema::DataType;
use serde::de::DeserializeOwned;

use crate::sql::name_of;
use crate::stages::prelude::*;
use crate::table::ids;
use crate::table::tensor::{Element, TensorType};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fold {
    Sum,
    Min,
    Max,
}

impl Fold {
    /// `None` stands for no value yet, and for a null, which is skipped.
    #[inline]
    pub fn apply<N: Number>(self, earlier: Option<N>, later: Option<N>) -> Option<N> {
        let (Some(a), Some(b)) = (earlier, later) else { return earlier.or(later) };
        // Only NaN does not compare with itself, and it wins.
        let is_nan = b.partial_cmp(&b).is_none();
        Some(match self {
            Self::Sum => a + b,
            Self::Min if b < a || is_nan => b,
            Self::Max if b > a || is_nan => b,
            _ => a,
        })
    }

    pub fn result(self, input: Element) -> Element {
        match input {
            _ if self != Self::Sum => input,
            _ if input.is_float() => Element::Float64,
            Element::Uint64 => Element::Uint64,
            _ => Element::Int64,
        }
    }
}

pub trait Number:
    Copy + Default + PartialOrd + std::ops::Add<Output = Self> + Serialize + DeserializeOwned
{
    /// The values of scalars, whatever stands where they are null.
    fn values(scalars: &ArrayRef) -> Result<Vec<Self>>;
    fn array(values: impl Iterator<Item = Option<Self>>, element: Element) -> Result<ArrayRef>;
    fn to_float(self) -> f64;
}

impl Number for f64 {
    fn values(scalars: &ArrayRef) -> Result<Vec<Self>> {
        Ok(arrow_cast::cast(scalars, &DataType::Float64)?
            .as_primitive::<Float64Type>()
            .values()
            .to_vec())
    }

    fn array(values: impl Iterator<Item = Option<Self>>, element: Element) -> Result<ArrayRef> {
        // The bits of a computed NaN differ between processors.
        let floats: Float64Array = values
            .map(|value| value.map(|value| if value.is_nan() { f64::NAN } else { value }))
            .collect();
        Ok(arrow_cast::cast(&floats, &element.data_type())?)
    }

    fn to_float(self) -> f64 {
        self
    }
}

impl Number for i128 {
    fn values(scalars: &ArrayRef) -> Result<Vec<Self>> {
        let signed = scalars.data_type().is_signed_integer();
        Ok(ids::widen(scalars)
            .into_iter()
            .map(|value| if signed { (value as i64).into() } else { value.into() })
            .collect())
    }

    fn array(values: impl Iterator<Item = Option<Self>>, element: Element) -> Result<ArrayRef> {
        fn fit<T: TryFrom<i128>>(value: Option<i128>, element: Element) -> Result<Option<T>> {
            value
                .map(|value| {
                    T::try_from(value)
                        .map_err(|_| error!(Input, "the sum {value} overflows {element}"))
                })
                .transpose()
        }
        if element == Element::Uint64 {
            return Ok(Arc::new(
                values.map(|value| fit::<u64>(value, element)).collect::<Result<UInt64Array>>()?,
            ));
        }
        Ok(arrow_cast::cast(
            &values.map(|value| fit::<i64>(value, element)).collect::<Result<Int64Array>>()?,
            &element.data_type(),
        )?)
    }

    fn to_float(self) -> f64 {
        self as f64
    }
}

/// The elements of a tensor column, end to end, with `None` for nulls.
pub fn numbers<N: Number>(array: &ArrayRef) -> Result<Vec<Option<N>>> {
    let Some(lists) = array.as_fixed_size_list_opt() else {
        return Ok(N::values(array)?
            .into_iter()
            .enumerate()
            .map(|(at, value)| array.is_valid(at).then_some(value))
            .collect());
    };
    let mut values = numbers(lists.values())?;
    let width = values.len() / lists.len().max(1);
    (0..lists.len())
        .filter(|&row| lists.is_null(row))
        .for_each(|row| values[row * width..][..width].fill(None));
    Ok(values)
}

pub fn numeric(column: &Column) -> Result<TensorType> {
    column.tensor().ok_or_else(|| match &column.doubt {
        Some(doubt) => error!(Input, "{doubt}"),
        None => {
            error!(Plan, "column `{}` is {}, not numbers", column.name, name_of(&column.data_type))
        }
    })
}
