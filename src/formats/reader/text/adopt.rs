//! Sets a table up for a grammar other than delimited fields.

use std::borrow::Cow;
use std::sync::Arc;

use indexmap::IndexSet;

use super::ids::IdRule;
use super::json::{Object, Objects, SAMPLED_BYTES, each_object, parse};
use super::lines::{Line, Lines, STEP};
use super::published::{Adjacency, Matrix};
use super::records::Hashes;
use super::table::{Grammar, TextTable};
use crate::error::Result;
use crate::formats::reader::{Claims, Options, Role};

const SAMPLED_FIELDS: usize = 1 << 18;

/// The columns get the names by which they are asked for.
pub fn bare_ids(table: &mut TextTable, role: &Role) -> Vec<String> {
    let asked = if let Role::Graph { keys, .. } = role { &keys[..] } else { &[] };
    let name =
        |(at, key): (usize, &String)| if key.is_empty() { at.to_string() } else { key.clone() };
    let names = Vec::from_iter(asked.iter().enumerate().map(name));
    let keys = Arc::new(names.iter().cloned().collect());
    table.grammar =
        Grammar::Json(Objects { keys, all_keys_count: false, is_bare: true, is_array: false });
    table.trims_quoted = false;
    names
}

/// Notes the keys that lead to each field of an object, below those in `path`.
fn find_fields(object: &Object, path: &[String], found: &mut IndexSet<Vec<String>>) {
    const DEEPEST: usize = 8;
    const MOST_FIELDS: usize = 1024;
    for (key, value) in object {
        let is_object = value.get().starts_with('{');
        if found.len() >= MOST_FIELDS || path.is_empty() && !is_object {
            continue;
        }
        let own = [path, &[key.to_string()]].concat();
        if is_object
            && own.len() < DEEPEST
            && let Ok(inner) = parse(value.get().as_bytes())
        {
            find_fields(&inner, &own, found);
        }
        if !path.is_empty() {
            found.insert(own);
        }
    }
}

/// Finds the keys of JSON objects, and returns them as the names of the columns.
pub fn json(
    table: &mut TextTable,
    options: &Options,
    is_array: bool,
    claims: &mut Claims,
) -> Result<Vec<String>> {
    let Options { role, known_header, .. } = options;
    let text = &table.text;
    let most = role.most_columns();
    // Spark leaves out nulls, so the parts of one table differ in their keys.
    let mut keys: IndexSet<_> = known_header.iter().cloned().collect();
    let lines = Lines::new(text, table.start..table.start + SAMPLED_BYTES, STEP)?;
    let mut objects = 0;
    let mut fields = IndexSet::new();
    let mut has_values = is_array;
    each_object(lines, is_array, |offset, object| {
        let object = parse(object).map_err(|cause| text.fault(offset, cause))?;
        objects += 1;
        has_values |= object.values().any(|value| !value.get().starts_with(['{', '[']));
        find_fields(&object, &[], &mut fields);
        keys.extend(object.into_keys().map(Cow::into_owned));
        if keys.len() > most {
            return Err(text.fault(offset, format!("the keys are above the limit of {most}")));
        }
        Ok(offset < table.start + SAMPLED_BYTES)
    })?;
    if objects == 1 && !has_values && !keys.is_empty() {
        let cause = "JSON is read as one object a line, or one array of them, but this object holds \
                     whole tables or columns; save just the rows, in pandas with `orient=\"records\"`";
        return Err(text.fault(0, cause));
    }
    claims.fields = fields.into_iter().collect();
    let names: Vec<_> = keys.iter().cloned().collect();
    let keys = Arc::new(keys);
    table.grammar = Grammar::Json(Objects {
        keys,
        all_keys_count: *role == Role::Table,
        is_bare: false,
        is_array,
    });
    table.header = names.clone().into();
    table.trims_quoted = false;
    let mut sample = Vec::new();
    table.visit(table.start..table.start + STEP as u64, true, |record| {
        sample.push(record.clone());
        Ok(sample.len() * names.len() < SAMPLED_FIELDS && record.offset < STEP as u64)
    })?;
    let columns = role.id_columns(&names).into_iter().flatten();
    table.ids = columns.map(|column| IdRule::of(column, &sample)).collect();
    Ok(names)
}

/// Sets the table up if it is in one of the formats, and returns the names of its columns if the
/// format says what they are.
pub fn published(
    table: &mut TextTable,
    lines: &[Line],
    claims: &mut Claims,
) -> Result<Option<Vec<String>>> {
    let banner = lines.first().map(|line| String::from_utf8_lossy(&line.bytes).to_lowercase());
    let banner = banner.unwrap_or_default();
    let rows: Vec<&Line> = lines.iter().filter(|line| !line.is_filler()).collect();
    let (grammar, values) = match banner.split_whitespace().collect::<Vec<_>>()[..] {
        ["%%matrixmarket" | "%matrixmarket", ref kind @ ..] => {
            let (matrix, values) = Matrix::of(kind, &rows, claims)
                .map_err(|cause| table.text.fault(0, format!("Matrix Market: {cause}")))?;
            (Grammar::MatrixMarket(matrix), values)
        }
        ["%", kind @ ("sym" | "asym" | "bip"), ..] => {
            claims.bipartite = kind == "bip";
            claims.undirected = kind == "sym";
            if claims.undirected {
                // This is half a symmetric matrix too, whose size and columns are not stated.
                table.grammar =
                    Grammar::MatrixMarket(Matrix { size: None, negated: Some(Vec::new()) });
            }
            return Ok(None);
        }
        _ => {
            let Some(lists) = Adjacency::of(&table.text, &rows, claims)? else { return Ok(None) };
            let values = &["weight"][..usize::from(lists.weighted)];
            (Grammar::Metis(lists), values)
        }
    };
    table.grammar = grammar;
    table.syntax.hashes = Hashes::Comment;
    table.start = rows[0].end;
    table.width = 2 + values.len();
    table.columns = table.width;
    Ok(Some(["src", "dst"].iter().chain(values).map(|&name| name.to_owned()).collect()))
}
