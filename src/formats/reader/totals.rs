//! Whether a row holds the totals of the others.
//!
//! Small numbers add up by chance, as 1, 2 and 3 do. So the less a row is marked as one of totals,
//! the more rows must add up to it. An ordinary row is ruled out within the first few others.

use super::cell::amount;
use super::number::DecimalMark;

/// A row is judged by this many of its first columns.
pub const JUDGED_COLUMNS: usize = 32;

/// What spreadsheets, pandas and R call the row, less `grand`, punctuation and capitals.
const WORDS: [&str; 24] = [
    "total",
    "totals",
    "subtotal",
    "sum",
    "all",
    "overall",
    "summe",
    "gesamt",
    "gesamtergebnis",
    "insgesamt",
    "totale",
    "totaal",
    "totalt",
    "totalgénéral",
    "totalgeneral",
    "somme",
    "suma",
    "summa",
    "razem",
    "итого",
    "всего",
    "合计",
    "总计",
    "合計",
];

pub fn names_totals(field: &str) -> bool {
    const LONGEST: usize = 24;
    field.len() <= LONGEST && {
        let word = super::plain_name(field);
        WORDS.contains(&word.strip_prefix("grand").unwrap_or(&word))
    }
}

/// One column of numbers, held against the row's.
struct Sum {
    column: usize,
    total: f64,
    /// What the total's last digit is worth.
    unit: f64,
    sum: f64,
    /// How many values are not 0.
    addends: u64,
    least: f64,
    greatest: f64,
}

impl Sum {
    fn add(&mut self, value: f64) {
        if value != 0.0 {
            self.sum += value;
            self.addends += 1;
            self.least = self.least.min(value);
            self.greatest = self.greatest.max(value);
        }
    }

    /// A total is larger than each addend, and than any sum of addends that all have its sign.
    fn is_ruled_out(&self) -> bool {
        let has_both_signs = self.least < 0.0 && self.greatest > 0.0;
        self.addends > 0 && self.least.abs().max(self.greatest.abs()) >= self.total.abs()
            || !has_both_signs && self.sum.abs() > 1.01 * self.total.abs()
    }

    /// A spreadsheet adds up before it rounds for display, and floats may have had 32 bits.
    fn adds_up(&self, may_be_rounded: bool) -> bool {
        let tolerance = match (self.unit < 1.0, may_be_rounded) {
            (true, true) => (self.unit * (self.addends as f64).sqrt()).max(1e-6 * self.total.abs()),
            (true, false) => 1e-6 * self.total.abs(),
            (false, _) => 1e-12 * self.total.abs(),
        };
        self.addends > 0 && (self.sum - self.total).abs() <= tolerance
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Blank,
    Number,
    Text,
}

/// Running sums that test whether one row holds the totals of the others. The caller adds the
/// table's rows in order.
pub struct Tally {
    /// The column that may mark the row, and the row's field there.
    label: (usize, String),
    is_named: bool,
    /// Whether no other label so far is of its kind, as a blank one among names is not.
    stands_out: bool,
    has_met_itself: bool,
    sums: Vec<Sum>,
    rows: u64,
    mark: DecimalMark,
}

impl Tally {
    /// `ids` are the columns that hold no amounts. Gives `None` for a row without any amount.
    pub fn of(row: &[(usize, String)], ids: &[usize], mark: DecimalMark) -> Option<Self> {
        let named = row.iter().find(|(_, field)| names_totals(field));
        let sum = |(column, field): &(usize, String)| {
            let total = amount(field, mark).filter(|total| *total != 0.0)?;
            let fraction =
                field.rsplit_once(if mark == DecimalMark::Comma && field.contains(',') {
                    ','
                } else {
                    '.'
                });
            let digits =
                fraction.map_or(0, |(_, end)| end.bytes().filter(u8::is_ascii_digit).count());
            (!ids.contains(column)).then(|| Sum {
                column: *column,
                total,
                unit: 0.1f64.powi(digits as i32),
                sum: 0.0,
                addends: 0,
                least: f64::INFINITY,
                greatest: f64::NEG_INFINITY,
            })
        };
        let sums = Vec::from_iter(row.iter().filter_map(sum));
        let label = named.or(row.first()).filter(|_| !sums.is_empty())?.clone();
        Some(Self {
            stands_out: amount(&label.1, mark).is_none(),
            label,
            is_named: named.is_some(),
            has_met_itself: false,
            sums,
            rows: 0,
            mark,
        })
    }

    pub fn is_named(&self) -> bool {
        self.is_named
    }

    /// Whether the row by itself gives a reason to suspect it.
    pub fn is_marked(&self) -> bool {
        self.is_named || self.label.1.is_empty()
    }

    /// The columns whose fields `add` takes.
    pub fn columns(&self) -> Vec<usize> {
        [self.label.0].into_iter().chain(self.sums.iter().map(|sum| sum.column)).collect()
    }

    fn kind(&self, field: &str) -> Kind {
        match amount(field, self.mark) {
            Some(_) => Kind::Number,
            None if field.is_empty() => Kind::Blank,
            None => Kind::Text,
        }
    }

    /// Takes the table's next row, and says whether later ones could change the verdict.
    pub fn add(&mut self, fields: &[&str]) -> bool {
        /// A marked row is given this many rows in which to meet values of the other sign.
        const PATIENCE: u64 = 1000;
        let values = Vec::from_iter(fields[1..].iter().map(|one| amount(one, self.mark)));
        let is_itself = fields[0] == self.label.1
            && self.sums.iter().zip(&values).all(|(sum, value)| *value == Some(sum.total));
        if is_itself && !self.has_met_itself {
            self.has_met_itself = true;
            // A named row sums those above it, or if it comes first, those below.
            return !self.is_named || self.rows == 0;
        }
        self.rows += 1;
        self.stands_out &= self.kind(fields[0]) != self.kind(&self.label.1);
        for (sum, value) in self.sums.iter_mut().zip(values) {
            sum.add(value.unwrap_or(0.0));
        }
        let open = self.sums.iter().filter(|sum| !sum.is_ruled_out()).count();
        match self.is_named || self.stands_out {
            true => open > 0 || self.rows < PATIENCE,
            false => 2 * open >= self.sums.len(),
        }
    }

    /// A column that shows the row to be one of totals, if it is. It has seen all rows that it wanted.
    pub fn verdict(&self) -> Option<usize> {
        const LEAST_UNITS: f64 = 20.0;
        let is_marked = self.is_named || self.stands_out;
        let convinces = |sum: &&Sum| match (self.is_named, self.stands_out) {
            (true, _) => true,
            (_, true) => sum.addends >= 3 || sum.addends == 2 && sum.total.abs() >= LEAST_UNITS,
            _ => {
                let unit = if sum.total.fract() == 0.0 { 1.0 } else { sum.unit };
                let varies = sum.least < sum.greatest && sum.total.abs() >= LEAST_UNITS * unit;
                sum.addends >= 3 && varies && !sum.is_ruled_out()
            }
        };
        let found = self.sums.iter().filter(|sum| sum.adds_up(is_marked)).filter(convinces);
        let found = Vec::from_iter(found);
        let addends = found.iter().map(|sum| sum.addends).sum::<u64>();
        let is_enough = is_marked || addends >= 4 && 2 * found.len() >= self.sums.len();
        found.first().filter(|_| is_enough && self.has_met_itself).map(|sum| sum.column)
    }
}
