//! The fields of a struct column, which are named as `author.id`.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use super::{Table, find_name};
use crate::error::{Result, error};

/// The field that the names in `path` lead to. It is null where a struct above it is.
pub fn field_of(array: &ArrayRef, path: &[String]) -> Result<ArrayRef> {
    let Some((name, rest)) = path.split_first() else { return Ok(array.clone()) };
    let field = array.as_struct_opt().and_then(|structs| structs.column_by_name(name));
    let mut field = field.ok_or_else(|| error!(Input, "there is no field `{name}`"))?.clone();
    if array.null_count() > 0 {
        field = arrow_select::nullif::nullif(&field, &arrow_arith::boolean::is_null(array)?)?;
    }
    field_of(&field, rest)
}

/// Every field below a type, with the names that lead to it.
pub fn fields_below(data_type: &DataType) -> Vec<(Vec<String>, DataType)> {
    let DataType::Struct(fields) = data_type else { return Vec::new() };
    let mut all = Vec::new();
    for field in fields {
        all.push((vec![field.name().clone()], field.data_type().clone()));
        for (mut path, data_type) in fields_below(field.data_type()) {
            path.insert(0, field.name().clone());
            all.push((path, data_type));
        }
    }
    all
}

impl Table {
    /// The position of the column that a name means, and the path to a field within it, if any.
    pub fn locate(&self, name: &str) -> Result<(usize, Vec<String>)> {
        let no_column = match self.position(name) {
            Ok(at) => return Ok((at, Vec::new())),
            Err(error) => error,
        };
        let mut names = Vec::new();
        let mut places = Vec::new();
        for (at, column) in self.columns.iter().enumerate() {
            for (path, _) in fields_below(&column.data_type) {
                names.push(format!("{}.{}", column.name, path.join(".")));
                places.push((at, path));
            }
        }
        find_name(&names, name).map(|found| places.swap_remove(found)).ok_or(no_column)
    }
}
