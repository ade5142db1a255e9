//! Opening a Parquet file: its columns, its row groups, and the memory that reading them takes.

use std::path::Path;
use std::sync::Arc;

use arrow_schema::DataType;
use parquet::file::metadata::RowGroupMetaData;

use super::chunks::Chunks;
use super::decoding::decoding;
use super::footer::Footer;
use super::outline::{Origin, Outline};
use super::pages::{self, LargestChunks};
use super::{pandas, statistics, types};
use crate::error::Result;
use crate::formats::reader::header::Opened;
use crate::formats::reader::{Heading, Options};

pub fn open(path: &Path, Options { role, dialect, .. }: &Options) -> Result<Opened<Outline>> {
    let chunks = Chunks::open(path)?;
    let footer = Footer::find(path, &chunks)?;
    let mut section = footer.section(path, &chunks, 0)?;
    let first = section.metadata.clone();
    let schema = first.parquet_schema();
    let index = pandas::Index::of(&first);
    let mut headings = Vec::new();
    let mut fields = Vec::new();
    for (position, (field, int96)) in
        first.schema().fields().iter().zip(types::int96(schema)).enumerate()
    {
        let name = field.name().clone();
        if !(name.starts_with("__index_level_") || role.is_numeric() && index.names.contains(&name))
        {
            let stored = types::plain(&types::decoded(field.data_type(), int96));
            let is_open = int96 && matches!(stored, DataType::Timestamp(_, None));
            headings.push(Heading { name, stored: (!is_open).then_some(stored) });
            fields.push(position);
        }
    }

    let mut groups = Vec::new();
    let mut bytes = 0u64;
    let mut values_without_nulls = Some(0u64);
    let mut largest = Vec::from_iter((0..schema.num_columns()).map(|_| LargestChunks::default()));
    for at in 0..footer.sections() {
        if at > 0 {
            section = footer.section(path, &chunks, at)?;
        }
        let sizes =
            |group: &RowGroupMetaData| (group.num_rows() as u64, group.total_byte_size() as u64);
        groups.extend(section.groups().iter().map(sizes));
        for group in section.groups() {
            for (chunk, largest) in group.columns().iter().zip(&mut largest) {
                bytes = bytes.saturating_add(pages::decoded_bytes(chunk));
                largest.note(chunk);
            }
        }
        let values = statistics::values_without_nulls(&section.metadata, &fields);
        values_without_nulls = values_without_nulls.zip(values).and_then(|(a, b)| a.checked_add(b));
    }
    let mut reader_bytes = vec![0; first.schema().fields().len()];
    for (leaf, largest) in largest.iter().enumerate() {
        let bytes = decoding(path, || largest.reader_bytes(&chunks))?;
        reader_bytes[schema.get_column_root_idx(leaf)] += bytes;
    }

    let field =
        |&position: &usize| Origin::Field { position, reader_bytes: reader_bytes[position] };
    let mut columns = Vec::from_iter(fields.iter().map(field));
    if let Some((name, start, step)) = index.range.filter(|_| !role.is_numeric())
        && headings.iter().all(|heading| heading.name != name)
    {
        headings.push(Heading { name, stored: Some(DataType::Int64) });
        columns.push(Origin::Range { start, step });
    }
    let omits_last_row = dialect.totals == Some(true);
    if omits_last_row && let Some((rows, _)) = groups.iter_mut().rfind(|(rows, _)| *rows > 0) {
        *rows -= 1;
    }
    let rows = groups.iter().map(|(rows, _)| rows).sum::<u64>();
    let outline = Outline { footer, groups, columns: Arc::new(columns), omits_last_row };
    let row_bytes = bytes.div_ceil(rows.max(1)).max(1);
    let mut file = Opened::new(headings, rows, row_bytes, outline);
    file.claims.shape = first.schema().metadata().get("shape").cloned();
    file.claims.values_without_nulls = values_without_nulls;
    file.claims.index = index.names;
    Ok(file)
}
