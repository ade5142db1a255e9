//! Whether an edge table's ends are clear where the plan does not name them.

use arrow_schema::DataType;

use crate::formats::reader::{ends_by_name, named_pair, names_row_ids, plain_name};
use crate::source::Source;

/// Whether the columns are about as many as the rows, or far more, and have no names.
fn is_matrix(source: &Source, names: &[String]) -> bool {
    let count = names.len() as u64;
    let is_bare = names.iter().skip(1).all(|name| name.parse::<u64>().is_ok());
    // The rows of a text are an estimate.
    is_bare && (count > 4 && source.rows <= count + count / 4 || count == 4 && source.rows == 2)
}

/// Why the columns that would be taken may not be the ends. `given` says which the plan names.
pub fn doubt_about_ends(source: &Source, given: [bool; 2]) -> Option<String> {
    let model = source.model();
    let names = &source.names()[..model.own_columns()];
    let index = &model.claims.index;
    if given == [true; 2] {
        return None;
    }
    if let Some(level) = index.iter().find(|name| !names_row_ids(name))
        && named_pair(names).is_none()
    {
        return Some(format!("pandas' index `{level}` may be one of the ends"));
    }
    if let Some(ends) = ends_by_name(names) {
        let may_be_times = ends.iter().all(|&at| at > 1) && plain_name(&names[ends[0]]) == "from";
        return may_be_times.then(|| "`from` and `to` may be the ends, or two times".to_owned());
    }
    let count = names.len().saturating_sub(index.len());
    let has_names = names[..count].iter().any(|name| name.parse::<u64>().is_err());
    let is_number = |at: usize| source.columns[at].stored.as_ref().is_none_or(DataType::is_numeric);
    let has_numbers = model.text().is_none_or(|text| text.has_numeric_ids());
    if count == 2 {
        return None;
    }
    if !given[0] && names_row_ids(&names[0]) {
        let first = &names[0];
        return Some(format!(
            "the first of its {count} columns, `{first}`, seems to number the rows"
        ));
    }
    if given[1] {
        return None;
    }
    if is_matrix(source, names) {
        return Some(format!(
            "{} rows of {count} columns look like an `edge_index` or a matrix, but a row must be \
             one edge",
            source.rows
        ));
    }
    if has_names {
        return Some(format!("the names of its {count} columns do not show the ends"));
    }
    // In a list of triples, the second column is the relation.
    if count > 2 && is_number(0) && is_number(1) && has_numbers {
        return None;
    }
    Some(format!("there are {count} columns"))
}
