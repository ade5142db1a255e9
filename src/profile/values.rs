//! The ranges, gaps and classes of features, and the times of rows.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_schema::DataType;

use super::contents::{Feature, Members};
use crate::error::Result;
use crate::features::NO_CLASS;
use crate::features::frame::{Frame, NEVER, Stype, TIME};
use crate::store::read;
use crate::table::tensor::elements;
use crate::table::{Column, steps};

const VALUES_A_BLOCK: u64 = 1 << 14;

/// Integers that take more values than this are no classes.
const MOST_CLASSES: usize = 64;

/// What was found in one feature, or in one column of a database.
pub struct Statistics {
    pub name: String,
    /// Its tensor's type, or its semantic type.
    pub kind: String,
    /// The values that were looked at.
    pub values: u64,
    pub is_sampled: bool,
    /// Those that are NaN, or mark a missing label, category or time.
    pub gaps: u64,
    /// The least and the greatest of the others.
    pub range: Option<[f64; 2]>,
    pub is_time: bool,
    /// The rows of each class or category, if it has few.
    pub classes: Vec<(String, u64)>,
}

/// The running statistics of some components of a row.
struct Tally {
    statistics: Statistics,
    components: Range<usize>,
    /// The value that marks a gap, beside NaN.
    gap: f64,
    classes: Option<BTreeMap<i64, u64>>,
    /// What the classes stand for.
    words: Vec<String>,
}

impl Tally {
    fn new(name: &str, kind: String, components: Range<usize>) -> Self {
        let name = name.to_owned();
        let statistics = Statistics {
            name,
            kind,
            values: 0,
            is_sampled: false,
            gaps: 0,
            range: None,
            is_time: false,
            classes: Vec::new(),
        };
        Self { statistics, components, gap: f64::NAN, classes: None, words: Vec::new() }
    }

    fn of_times(mut self) -> Self {
        self.statistics.is_time = true;
        Self { gap: NEVER as f64, classes: None, ..self }
    }

    fn add(&mut self, value: f64) {
        let Statistics { values, gaps, range, .. } = &mut self.statistics;
        *values += 1;
        if value.is_nan() || value == self.gap {
            *gaps += 1;
            return;
        }
        let [least, greatest] = range.get_or_insert([value; 2]);
        (*least, *greatest) = (least.min(value), greatest.max(value));
        if let Some(classes) = &mut self.classes {
            *classes.entry(value as i64).or_default() += 1;
            if classes.len() > MOST_CLASSES {
                self.classes = None;
            }
        }
    }

    fn finish(mut self, is_sampled: bool) -> Statistics {
        for (class, count) in self.classes.unwrap_or_default() {
            let word = usize::try_from(class).ok().and_then(|at| self.words.get(at));
            self.statistics.classes.push((word.cloned().unwrap_or(class.to_string()), count));
        }
        if !self.words.is_empty() {
            self.statistics.range = None;
        }
        Statistics { is_sampled, ..self.statistics }
    }
}

/// One tally for a feature, or one for each column of a frame that its matrix holds.
fn tallies(feature: &Feature, frame: Option<&Frame>) -> Vec<Tally> {
    let width = feature.tensor.width();
    let stype = Frame::STACKED.into_iter().find(|stype| stype.name() == feature.name);
    let Some((frame, stype)) = frame.zip(stype).filter(|(frame, stype)| {
        frame.tensor(*stype).is_some_and(|tensor| tensor.width() == width)
    }) else {
        let mut tally = Tally::new(&feature.name, feature.tensor.to_string(), 0..width);
        if !feature.tensor.element.is_float() {
            tally.gap = NO_CLASS.into();
            tally.classes = (width == 1).then(BTreeMap::new);
        }
        return vec![if feature.name == TIME { tally.of_times() } else { tally }];
    };
    let mut all = Vec::<Tally>::new();
    for column in frame.of_type(stype) {
        let first = all.last().map_or(0, |last| last.components.end);
        let mut tally =
            Tally::new(&column.name, stype.name().to_owned(), first..first + column.width);
        if stype == Stype::Categorical {
            tally.statistics.kind = format!("categorical, {} values", column.words().len());
            (tally.gap, tally.classes, tally.words) =
                (-1.0, Some(BTreeMap::new()), column.words().to_vec());
        }
        all.push(if stype == Stype::Timestamp { tally.of_times() } else { tally });
    }
    all
}

/// Passes on the values of all rows, or of even blocks of them that have about `most` values.
/// Returns the share that it has passed on.
fn sample(column: &Column, most: u64, mut visit: impl FnMut(&[f64])) -> Result<f64> {
    let width = column.tensor().map_or(1, |tensor| tensor.width().max(1)) as u64;
    let every = (column.rows() * width).div_ceil(most).max(1);
    let mut seen = 0;
    for rows in steps(0..column.rows(), (VALUES_A_BLOCK / width).max(1)).step_by(every as usize) {
        seen += rows.end - rows.start;
        let values = arrow_cast::cast(elements(&read(column, rows)?), &DataType::Float64)?;
        visit(values.as_primitive::<Float64Type>().values());
    }
    Ok(if every == 1 { 1.0 } else { seen as f64 / column.rows() as f64 })
}

/// The statistics of all features but the masks, each from at most about `most` values.
pub fn statistics(members: &Members, most: u64) -> Result<Vec<Statistics>> {
    let mut all = Vec::new();
    // Lists are two arrays, of which neither has a row for each member.
    let is_list = |name: &str| name.ends_with(".offsets") || name.ends_with(".values");
    for feature in members.features.iter().filter(|of| !of.is_mask && !is_list(&of.name)) {
        let Some(column) = &feature.column else { continue };
        let mut tallies = tallies(feature, members.frame.as_ref());
        let share = sample(column, most, |values| {
            for tally in &mut tallies {
                for row in values.chunks_exact(feature.tensor.width().max(1)) {
                    for at in tally.components.clone() {
                        tally.add(row[at]);
                    }
                }
            }
        })?;
        all.extend(tallies.into_iter().map(|tally| tally.finish(share < 1.0)));
    }
    Ok(all)
}

/// How many of the members have their time in each of `bins` equal parts of a span of seconds.
pub fn rows_over_time(
    members: &Members,
    [start, end]: [f64; 2],
    bins: usize,
    most: u64,
) -> Result<Option<Vec<u64>>> {
    let times = members.features.iter().find(|feature| feature.name == TIME);
    let Some(times) = times.and_then(|feature| feature.column.as_ref()) else { return Ok(None) };
    let mut counts = vec![0u64; bins];
    let share = sample(times, most, |times| {
        for time in times.iter().filter(|time| (start..=end).contains(time)) {
            counts[(((time - start) / (end - start).max(1.0) * bins as f64) as usize)
                .min(bins - 1)] += 1;
        }
    })?;
    Ok(Some(counts.into_iter().map(|count| (count as f64 / share) as u64).collect()))
}
