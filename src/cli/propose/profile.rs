//! What a sample shows of a table and of each of its columns.

use std::collections::HashSet;

use arrow_array::Array;
use arrow_schema::DataType;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::Result;
use crate::features::frame::{NEVER, as_ticks, ticks_per_second};
use crate::formats::encode::as_text;
use crate::formats::reader::plain_name;
use crate::source::Sample;
use crate::sql::is_moment;

pub struct Profile {
    pub name: String,
    /// The file or the subfolder.
    pub entry: String,
    /// It is an estimate for text.
    pub rows: u64,
    pub is_whole: bool,
    pub columns: Vec<ColumnProfile>,
}

pub struct ColumnProfile {
    pub name: String,
    /// The name in small letters and digits, without a prefix that all columns share, as `o_`.
    pub word: String,
    pub data_type: DataType,
    /// For a column that is named like an id: a hash of each sampled value, or `None` for a null.
    pub ids: Vec<Option<u64>>,
    /// For a time: the sampled seconds, ascending.
    pub seconds: Vec<i64>,
    pub is_text: bool,
}

impl Profile {
    pub fn of(name: &str, entry: &str, sample: &Sample) -> Result<Self> {
        let all = &sample.table.columns;
        let prefix = all[0].name.split_inclusive('_').next().filter(|prefix| {
            prefix.len() <= 3
                && all.len() > 1
                && all.iter().all(|column| column.name.starts_with(prefix))
        });
        let mut columns = Vec::new();
        for (column, array) in all.iter().zip(&sample.rows.0) {
            let own = &column.data_type;
            let word = plain_name(&column.name[prefix.map_or(0, str::len)..]);
            let is_string = *own == DataType::Utf8;
            let is_id = ["id", "key", "code"].iter().any(|ending| word.ends_with(ending))
                && (is_string || own.is_numeric() || matches!(own, DataType::FixedSizeBinary(_)));
            let mut ids = Vec::new();
            let mut is_text = false;
            if is_id || is_string {
                let texts = crate::sql::cast(array, &DataType::Utf8, true)
                    .and_then(|texts| as_text(&texts))?;
                let hash = |text: &str| xxh3_64(text.trim_end_matches(".0").as_bytes());
                ids = texts.iter().map(|text| text.map(hash)).collect();
                let filled = texts.len() - texts.null_count();
                let distinct = HashSet::<&u64>::from_iter(ids.iter().flatten()).len();
                let is_long = texts.iter().flatten().map(str::len).sum::<usize>() > 30 * filled;
                is_text = is_string
                    && (2 * distinct > filled && (filled >= 100 || is_long) || distinct > 20_000);
            }
            if !is_id {
                ids = Vec::new();
            }
            let mut seconds = Vec::new();
            if is_moment(own) {
                let ticks =
                    as_ticks(array).unwrap_or_default().into_iter().filter(|tick| *tick != NEVER);
                seconds.extend(ticks.map(|tick| tick.div_euclid(ticks_per_second(own))));
                seconds.sort_unstable();
            }
            let (name, data_type) = (column.name.clone(), own.clone());
            columns.push(ColumnProfile { name, word, data_type, ids, seconds, is_text });
        }
        let (name, entry) = (name.to_owned(), entry.to_owned());
        Ok(Self { name, entry, rows: sample.table.rows, is_whole: sample.is_whole, columns })
    }

    /// Whether these columns are like ids, and together tell the sampled rows apart.
    pub fn is_unique(&self, columns: &[usize]) -> bool {
        let rows = self.columns[columns[0]].ids.len();
        let mut seen = HashSet::with_capacity(rows);
        let key = |row: usize| {
            let mut parts =
                columns.iter().map(|&at| self.columns[at].ids.get(row).copied().flatten());
            parts.try_fold(0u64, |key, part| Some(key.rotate_left(17) ^ part?))
        };
        rows > 0 && (0..rows).all(|row| key(row).is_some_and(|key| seen.insert(key)))
    }

    /// The column that most likely says when a row became known.
    pub fn time(&self) -> Option<&ColumnProfile> {
        const OF_BEGINNINGS: [&str; 6] = ["creat", "insert", "placed", "joined", "start", "debut"];
        let mut times = self.columns.iter().filter(|column| {
            !column.seconds.is_empty()
                && !["birth", "dob"].iter().any(|word| column.word.contains(word))
        });
        let begins =
            |column: &&ColumnProfile| OF_BEGINNINGS.iter().any(|word| column.word.contains(word));
        times.clone().find(begins).or_else(|| times.next())
    }

    /// A column of years, which may stand in for a time.
    pub fn year(&self) -> Option<&ColumnProfile> {
        self.columns.iter().find(|column| {
            column.data_type.is_integer() && ["year", "yearid"].contains(&&*column.word)
        })
    }
}
