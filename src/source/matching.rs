//! One list of columns for the files of a table, which are matched by name.
//!
//! Files may differ in the order of their columns, in how they store them, and in any way at all
//! in the columns that nobody reads.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::DataType::{self, *};
use arrow_schema::TimeUnit;

use crate::formats::reader::{Heading, TableFile};
use crate::formats::tensors::common_element;
use crate::sql::{common_type, name_of};
use crate::table::tensor::Element;
use crate::table::{UTC, fields_below};

/// Why the files cannot give one column.
pub struct Conflict {
    pub cause: String,
    /// Whether all files have it, so that it can still be read as ids.
    pub is_of_types: bool,
}

/// The columns of a table, after the columns of its files have been matched by name.
pub struct Matched {
    /// The files' columns, and then the fields of those that are structs.
    pub columns: Vec<Heading>,
    /// For each field: its column, and the names that lead to it.
    pub fields: Vec<(usize, Vec<String>)>,
    /// By column.
    pub conflicts: HashMap<usize, Conflict>,
}

/// The type that holds the values of two files' columns, if there is one.
fn unite(a: &DataType, b: &DataType) -> Option<DataType> {
    let number = |stored| Element::of(stored).filter(|element| *element != Element::Bool);
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Timestamp(one, zone), Timestamp(other, other_zone)) => {
            if zone.is_some() != other_zone.is_some() {
                return None;
            }
            Timestamp(*one.max(other), zone.as_ref().map(|_| UTC.into()))
        }
        (Date32 | Date64, Date32 | Date64) => Date32,
        (Timestamp(unit, None), Date32 | Date64) | (Date32 | Date64, Timestamp(unit, None)) => {
            Timestamp(*unit, None)
        }
        (Time32(one) | Time64(one), Time32(other) | Time64(other)) => {
            Time64(*one.max(other).max(&TimeUnit::Microsecond))
        }
        (Duration(one), Duration(other)) => Duration(*one.max(other)),
        (List(one) | FixedSizeList(one, _), List(other) | FixedSizeList(other, _)) => {
            DataType::new_list(unite(one.data_type(), other.data_type())?, true)
        }
        _ if a.is_numeric() && b.is_numeric() && (a.is_decimal() || b.is_decimal()) => {
            common_type(a, b)?
        }
        _ => common_element(&[number(a)?, number(b)?]).data_type(),
    })
}

/// The type of a column that texts have too, whose values may be wider or finer.
fn beside_text(stored: &DataType) -> DataType {
    match stored {
        Timestamp(unit, zone) => Timestamp(*unit.max(&TimeUnit::Microsecond), zone.clone()),
        Time32(_) => Time64(TimeUnit::Microsecond),
        _ if stored.is_integer() && *stored != UInt64 => Int64,
        _ => stored.clone(),
    }
}

/// Finds names in a list of columns: as they are, or else in other capitals.
pub struct NameIndex<'a> {
    exact: HashMap<&'a str, usize>,
    small: HashMap<String, usize>,
}

impl<'a> NameIndex<'a> {
    pub fn of(columns: &'a [Heading]) -> Self {
        let names = columns.iter().map(|column| column.name.as_str()).enumerate().rev();
        Self {
            exact: names.clone().map(|(at, name)| (name, at)).collect(),
            small: names.map(|(at, name)| (name.to_ascii_lowercase(), at)).collect(),
        }
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.exact.get(name).or_else(|| self.small.get(&name.to_ascii_lowercase())).copied()
    }
}

/// Whether a file's columns are the model's, place by place. A piece that was cut from a text has
/// no header of its own.
pub fn goes_by_position(file: &TableFile, model: &TableFile) -> bool {
    let is_piece = file.text().is_some_and(|text| text.is_headless()) && model.text().is_some();
    let have_one_list = Arc::ptr_eq(&file.columns, &model.columns);
    have_one_list || is_piece && file.columns.len() == model.columns.len()
}

impl Matched {
    pub fn of(files: &[TableFile], model: &TableFile) -> Self {
        let columns = model.columns.to_vec();
        let mut matched = Self { columns, fields: Vec::new(), conflicts: HashMap::new() };
        let mut last = model;
        for file in files.iter().filter(|file| file.rows > 0) {
            if !goes_by_position(file, model) && !Arc::ptr_eq(&file.columns, &last.columns) {
                matched.add(file, model);
                last = file;
            }
        }
        if files.iter().any(|file| file.rows > 0 && file.text().is_some()) {
            for column in &mut matched.columns {
                column.stored = column.stored.as_ref().map(beside_text);
            }
        }
        for at in 0..matched.columns.len() {
            let Heading { name, stored } = matched.columns[at].clone();
            let typed = stored.iter().flat_map(fields_below).map(|(path, own)| (path, Some(own)));
            let in_json =
                model.claims.fields.iter().filter(|path| stored.is_none() && path[0] == name);
            for (path, stored) in typed.chain(in_json.map(|path| (path[1..].to_vec(), None))) {
                let name = format!("{name}.{}", path.join("."));
                matched.columns.push(Heading { name, stored });
                matched.fields.push((at, path));
            }
        }
        matched
    }

    fn add(&mut self, file: &TableFile, model: &TableFile) {
        let [path, model_path] = [file, model].map(|one| one.path.display());
        let lacks = |name: &str, has: &dyn std::fmt::Display, lacks: &dyn std::fmt::Display| {
            let cause = format!(
                "{lacks}: there is no column `{name}`, which {has} has; name the `columns` that all \
                 files have"
            );
            Conflict { cause, is_of_types: false }
        };
        let names = NameIndex::of(&file.columns);
        let mut is_matched = vec![false; file.columns.len()];
        for (at, column) in self.columns.iter_mut().enumerate() {
            let Some(position) = names.find(&column.name) else {
                if self.conflicts.get(&at).is_none_or(|known| known.is_of_types) {
                    self.conflicts.insert(at, lacks(&column.name, &model_path, &path));
                }
                continue;
            };
            is_matched[position] = true;
            // Text takes on the type that another file gives the column.
            let Some(own) = &file.columns[position].stored else { continue };
            let so_far = column.stored.get_or_insert_with(|| own.clone());
            match unite(so_far, own) {
                Some(united) => *so_far = united,
                None => {
                    let [name, own, others] = [column.name.clone(), name_of(own), name_of(so_far)];
                    let cause = format!(
                        "{path}: column `{name}` is {own}, but in {model_path} it is {others}"
                    );
                    self.conflicts.entry(at).or_insert(Conflict { cause, is_of_types: true });
                }
            }
        }
        for (column, _) in file.columns.iter().zip(is_matched).filter(|(_, is_matched)| !is_matched)
        {
            self.conflicts.insert(self.columns.len(), lacks(&column.name, &path, &model_path));
            self.columns.push(column.clone());
        }
    }
}
