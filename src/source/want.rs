//! What a column is read for, which decides the type that it gets.

use arrow_schema::DataType;
use serde::Serialize;

use crate::error::{Result, bail};
use crate::formats::reader::{As, Notation};

/// What a column is read for.
#[derive(Clone, PartialEq, Serialize)]
pub enum Want {
    /// In the type that it has, or that its values show.
    Any,
    /// In the type that it has, or as text.
    Text,
    /// As integers or strings.
    Id,
    /// As numbers, or lists of them.
    Feature,
}

impl Want {
    /// For a column that has a type of its own.
    pub fn data_type(&self, name: &str, stored: DataType) -> Result<DataType> {
        Ok(match (stored, self) {
            (DataType::Utf8, Self::Feature) => DataType::new_list(DataType::Float64, true),
            (DataType::Struct(fields), Self::Feature) if fields.find("indices").is_some() => bail!(
                Input,
                "column `{name}` holds vectors of Spark ML, which may be sparse; save them through \
                 `vector_to_array`, or name the field `{name}.values` if all are dense"
            ),
            (stored, Self::Feature) if stored.is_decimal() || stored.is_null() => DataType::Float64,
            (stored, Self::Id) if stored.is_floating() => DataType::Int64,
            (stored, Self::Id) if stored.is_nested() => {
                bail!(
                    Input,
                    "column `{name}` holds ids, so it must be integers or strings, not {stored}"
                )
            }
            (stored, Self::Id) if !stored.is_integer() => DataType::Utf8,
            (stored, _) => stored,
        })
    }

    pub fn how(&self, data_type: DataType, notation: Notation) -> As {
        match self {
            Self::Feature => As::Exactly(data_type, notation),
            _ => As::Type(data_type, notation),
        }
    }
}
