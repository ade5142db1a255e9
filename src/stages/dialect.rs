//! The parameters that say how a text is to be read, which `read` and a graph's tables share.

use arrow_schema::{DataType, TimeUnit};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::formats::document::typed;
use crate::formats::reader::{self, DateOrder};
use crate::table::UTC;
use crate::table::tensor::Element;

/// Up to eight signs, or whichever the data shows: `"auto"`.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Delimiter(pub Option<reader::Delimiter>);

impl TryFrom<String> for Delimiter {
    type Error = String;

    fn try_from(spelling: String) -> Result<Self, String> {
        if spelling == "auto" { Ok(Self(None)) } else { Ok(Self(Some(spelling.try_into()?))) }
    }
}

impl From<Delimiter> for String {
    fn from(delimiter: Delimiter) -> Self {
        delimiter.0.map_or("auto".to_owned(), Self::from)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Decimal {
    #[default]
    #[serde(rename = "auto")]
    Auto,
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}

impl Decimal {
    pub fn mark(self) -> Option<reader::DecimalMark> {
        match self {
            Self::Auto => None,
            Self::Point => Some(reader::DecimalMark::Point),
            Self::Comma => Some(reader::DecimalMark::Comma),
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Dates {
    #[default]
    Auto,
    DayFirst,
    MonthFirst,
}

impl Dates {
    pub fn order(self) -> Option<DateOrder> {
        match self {
            Self::Auto => None,
            Self::DayFirst => Some(DateOrder::DayFirst),
            Self::MonthFirst => Some(DateOrder::MonthFirst),
        }
    }
}

/// One of the labels by which the web knows an encoding. None stands for UTF-8.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Encoding(pub Option<String>);

impl TryFrom<String> for Encoding {
    type Error = String;

    fn try_from(label: String) -> Result<Self, String> {
        match encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()) {
            Some(known) => Ok(Self((known != encoding_rs::UTF_8).then(|| known.name().to_owned()))),
            None => Err(format!(
                "unknown encoding {label:?}; give one such as \"windows-1252\", \"utf-16le\" or \
                 \"shift_jis\""
            )),
        }
    }
}

impl From<Encoding> for String {
    fn from(encoding: Encoding) -> Self {
        encoding.0.unwrap_or("utf-8".to_owned())
    }
}

/// A count of lines, or whichever the data shows: `"auto"`.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value", into = "serde_json::Value")]
pub struct Skip(pub Option<u64>);
crate::params::schema!(Skip, {"anyOf": [{"type": "integer", "minimum": 0}, {"type": "string"}]});

impl TryFrom<serde_json::Value> for Skip {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        match (value.as_str(), value.as_u64().or_else(|| value.as_str()?.parse().ok())) {
            (Some("auto"), _) => Ok(Self(None)),
            (_, Some(lines)) => Ok(Self(Some(lines))),
            _ => Err(format!("expected a count of lines or \"auto\", not {value}")),
        }
    }
}

impl From<Skip> for serde_json::Value {
    fn from(skip: Skip) -> Self {
        skip.0.map_or("auto".into(), Self::from)
    }
}

/// The words that mark a null, or the usual ones: `"auto"`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list of words, or \"auto\"")]
pub enum Nulls {
    Given(crate::params::Names),
    #[default]
    Usual,
}

impl Nulls {
    pub fn marks(&self) -> Option<Vec<String>> {
        match self {
            Self::Given(words) if words.0 != ["auto"] => Some(words.0.clone()),
            _ => None,
        }
    }

    pub fn are_usual(&self) -> bool {
        self.marks().is_none()
    }
}

/// The name of a type that a column of text may be given.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct TypeName {
    name: String,
    pub data_type: DataType,
}

impl TryFrom<String> for TypeName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let data_type = match name.as_str() {
            "string" => DataType::Utf8,
            "date" => DataType::Date32,
            "time" => DataType::Time64(TimeUnit::Microsecond),
            "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, None),
            "timestamptz" => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
            _ => typed::<Element>(&name.as_str().into()).map(Element::data_type).map_err(
                |fault| {
                    format!(
                        "{}; or `string`, `date`, `time`, `timestamp` or `timestamptz`",
                        fault.cause
                    )
                },
            )?,
        };
        Ok(Self { name, data_type })
    }
}

impl From<TypeName> for String {
    fn from(type_name: TypeName) -> Self {
        type_name.name
    }
}

/// By column.
pub type Types = IndexMap<String, TypeName>;

pub fn data_types(types: &Types) -> Vec<(String, DataType)> {
    types.iter().map(|(column, given)| (column.clone(), given.data_type.clone())).collect()
}

/// Ends a struct of parameters, which has `types`, with those of text. Serde's `flatten` would let
/// unknown keys pass.
macro_rules! with_dialect {
    ($(#[$attribute:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        $(#[$attribute])*
        pub struct $name {
            $($fields)*
            /// Text: what stands between fields. By default a tab, comma, semicolon, bar or `::`, or
            /// in a graph's tables blanks.
            #[serde(default)]
            delimiter: $crate::stages::dialect::Delimiter,
            /// Text: whether the first line names the columns. Without one they are `0`, `1` and so
            /// on.
            #[serde(default)]
            header: $crate::params::Switch,
            /// Text: whether lines that start with `#` or `%` are comments.
            #[serde(default)]
            comments: $crate::params::Switch,
            /// Text: whether double quotes enclose fields. By default they do, unless they seem to
            /// swallow rows.
            #[serde(default, skip_serializing_if = "crate::params::is_default")]
            quotes: $crate::params::Switch,
            /// Text: the mark before a number's fraction. By default, the one that fits its column.
            #[serde(default, skip_serializing_if = "crate::params::is_default")]
            decimal: $crate::stages::dialect::Decimal,
            /// Text: how a date such as 03/04/2024 is meant. By default, as fits its column.
            #[serde(default, skip_serializing_if = "crate::params::is_default")]
            dates: $crate::stages::dialect::Dates,
            /// Text: the words that mark a null in any column, in place of `\N`, `NULL`, `<NA>` and
            /// `(null)`.
            #[serde(default, skip_serializing_if = "crate::stages::dialect::Nulls::are_usual")]
            nulls: $crate::stages::dialect::Nulls,
            /// Text: its encoding, such as `windows-1252`. UTF-8, if left out. A byte-order mark
            /// overrides it.
            #[serde(default, skip_serializing_if = "crate::params::is_default")]
            encoding: $crate::stages::dialect::Encoding,
            /// Text: how many lines stand above the table. By default, those that are a title.
            #[serde(default, skip_serializing_if = "crate::params::is_default")]
            skip: $crate::stages::dialect::Skip,
            /// Text: what becomes of a row with too few fields. `pad` ends it with nulls.
            #[serde(default, skip_serializing_if = "crate::params::is_default")]
            short_rows: $crate::formats::reader::ShortRows,
            /// Text and Parquet: whether each file ends with a row of totals, which is left out. By
            /// default a row that looks like one is refused.
            #[serde(default, skip_serializing_if = "crate::params::is_default")]
            totals: $crate::params::Switch,
        }

        impl $name {
            fn dialect(&self) -> $crate::formats::reader::Dialect {
                $crate::formats::reader::Dialect {
                    delimiter: self.delimiter.0,
                    header: self.header.0,
                    comments: self.comments.0,
                    quotes: self.quotes.0,
                    encoding: self.encoding.0.clone(),
                    skip: self.skip.0,
                    short_rows: self.short_rows,
                    nulls: self.nulls.marks(),
                    notation: $crate::formats::reader::Notation {
                        mark: self.decimal.mark(),
                        order: self.dates.order(),
                    },
                    types: $crate::stages::dialect::data_types(&self.types),
                    totals: self.totals.0,
                }
            }
        }
    };
}
pub(super) use with_dialect;
