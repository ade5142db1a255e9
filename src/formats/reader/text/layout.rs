//! Finding the table in a text: below a title, beside a margin, and among rulers and counts of rows.

use super::records::Record;
use crate::formats::reader::cell::Cell;
use crate::formats::reader::moment::Moment;

/// A title may have this many lines.
const LONGEST_TITLE: usize = 20;

fn filled(record: &Record) -> impl Iterator<Item = usize> {
    (0..record.len()).filter(|&at| !record.word(at).is_empty())
}

fn is_value(record: &Record, at: usize) -> bool {
    record.cell(at).is_finite_number()
        || record.cell(at) == Cell::Grouped
        || Moment::parse(record.word(at)).is_some()
}

pub fn has_values(record: &Record) -> bool {
    filled(record).any(|at| is_value(record, at))
}

/// Whether a record has nothing but names, and one of them stands above numbers or dates.
pub fn names_values(first: &Record, below: &[Record]) -> bool {
    let heads_values = |at: usize| {
        let mut cells = below.iter().filter(|row| !matches!(row.cell(at), Cell::Empty | Cell::Gap));
        first.cell(at) == Cell::Word
            && cells.clone().next().is_some()
            && cells.all(|row| is_value(row, at))
    };
    !has_values(first) && filled(first).any(heads_values)
}

/// The count of fields that most records have.
pub fn usual_width(sample: &[Record]) -> usize {
    let mut widths = Vec::from_iter(sample.iter().map(Record::len));
    widths.sort_unstable();
    let runs = widths.chunk_by(|one, other| one == other);
    runs.max_by_key(|run| run.len()).map_or(0, |run| run[0])
}

/// How many of the first records are a title. Each has fewer cells than the table's first line.
///
/// A row with gaps may look like a title. So what is skipped must be a lone cell that reads like
/// one, or stand above names that head numbers or dates.
pub fn title_lines(sample: &[Record]) -> usize {
    let start = &sample[..sample.len().min(LONGEST_TITLE)];
    let width = usual_width(&sample[sample.len() / 2..]);
    let cells = |record: &Record| filled(record).count();
    let fullest = start.iter().filter(|record| record.len() == width).map(cells).max().unwrap_or(0);
    let is_first = |record: &Record| {
        // pandas leaves the name of its index empty.
        let lacks_one = cells(record) + 1 == fullest && record.word(0).is_empty();
        record.len() == width && (cells(record) == fullest || lacks_one)
    };
    let Some(first) = start.iter().position(is_first).filter(|_| fullest > 1) else { return 0 };
    let title = &sample[..first];
    if title.iter().any(|record| cells(record) >= fullest) {
        return 0;
    }
    let is_heading = |record: &Record| {
        let mut cells = filled(record);
        let lone = cells.next().filter(|_| cells.next().is_none());
        lone.is_some_and(|at| record.word(at).contains(' ') && !is_value(record, at))
    };
    let is_header = names_values(&sample[first], &sample[first + 1..]);
    if is_header || title.iter().all(is_heading) { first } else { 0 }
}

/// How many first columns have neither a name nor a value, as where lines start with a bar.
pub fn margin(sample: &[Record]) -> usize {
    let first_filled = sample.iter().filter_map(|record| filled(record).next());
    first_filled.min().filter(|_| sample.len() > 1).unwrap_or(0)
}
