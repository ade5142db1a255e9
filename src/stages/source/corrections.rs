//! The inputs that format 1's release misread. Its results for them are made again, with these
//! words as the reason, and all its other results are reused.
//!
//! Only the start of a table's largest file is looked at, since this comes before every run. The
//! words are part of stages' keys, so they must not change.

use arrow_schema::DataType;
use indexmap::IndexMap;

use super::{Source, Want, Wanted};
use crate::comm::Comm;
use crate::error::Result;
use crate::formats::chunked::Feature;
use crate::formats::reader::{Format, Heading, Options, TableFile};
use crate::formats::tensors::{common_element, element_of};
use crate::table::tensor::Element;

pub const ENDS: &str = "the header's names say which columns are the ends";
pub const INDEX: &str = "pandas' named index holds the ids";
pub const LABELS: &str = "nodes without a label are in no mask";
pub const PAIRS: &str = "all edges between two nodes are in the same mask";
const NARROW_FLOATS: &str = "small integers beside floats do not widen them";

fn those_that_apply<const N: usize>(all: [(bool, &str); N]) -> Vec<String> {
    all.into_iter().filter(|(applies, _)| *applies).map(|(_, words)| words.to_owned()).collect()
}

pub fn of_table(source: &Source, wanted: &[Wanted]) -> Result<Vec<String>> {
    let model = source.model();
    let guesses = source.first_guesses(wanted)?;
    let (_, how) = source.settle(wanted, &guesses)?;
    let is_plain = wanted.iter().all(|(_, want)| !matches!(want, Want::Id | Want::Feature));
    let is_wanted = |at: usize| wanted.iter().any(|(position, _)| *position == at);
    let changed = guesses.iter().any(|guess| guess.has_spelling() || guess.looks_numeric());
    let is_far = |guess: &super::Guess| {
        matches!(guess.data_type(), DataType::Timestamp(arrow_schema::TimeUnit::Microsecond, _))
    };
    let is_index = |(at, _): &Wanted| model.claims.index.contains(&source.columns[*at].name);
    let has_range_index = !model.claims.stores_index && wanted.iter().any(is_index);
    let text = model.text();
    if text.is_some() {
        model.first_rows(&how)?;
    }
    Ok(those_that_apply([
        (text.is_some_and(|text| !text.is_delimited()), "the file is read in its own format"),
        (text.is_some_and(|text| text.repeats_header), "a repeated header is no row"),
        (is_plain && has_range_index, "pandas' named index is a column"),
        (is_plain && changed || guesses.iter().any(is_far), "values do not change in passing"),
        ((model.own_columns()..model.columns.len()).any(is_wanted), "folders' names are columns"),
    ]))
}

fn narrows<'a>(columns: impl Iterator<Item = &'a Heading>) -> bool {
    let elements = columns.map(|column| element_of(column.stored.as_ref()?));
    elements.collect::<Option<Vec<_>>>().is_some_and(|elements| {
        elements.iter().any(|element| *element != elements[0])
            && matches!(common_element(&elements), Element::Float16 | Element::Float32)
    })
}

/// `features` has the positions of each one's columns among the `wanted`.
pub fn of_composed(
    source: &Source,
    wanted: &[Wanted],
    features: &IndexMap<String, Vec<usize>>,
) -> Vec<String> {
    let is_narrowed = |of: &Vec<usize>| narrows(of.iter().map(|&at| &source.columns[wanted[at].0]));
    those_that_apply([(features.values().any(is_narrowed), NARROW_FLOATS)])
}

pub fn of_features(comm: &Comm, features: &[Feature]) -> Result<Vec<String>> {
    let groups = features.iter().map(|feature| &feature.group);
    let firsts =
        groups.filter(|group| group.format == Format::Parquet).filter_map(|g| g.paths().next());
    let files = comm.in_turn(firsts, |path| TableFile::open(&path.into(), &Options::default()))?;
    Ok(those_that_apply([
        (
            files.iter().any(|file| file.claims.stores_index),
            "pandas' index is no part of a feature",
        ),
        (files.iter().any(|file| narrows(file.columns.iter())), NARROW_FLOATS),
    ]))
}
