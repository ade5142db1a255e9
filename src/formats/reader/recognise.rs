//! Telling formats apart, and naming those that are not read.

use std::path::Path;

use super::options::Format;
use crate::disk;
use crate::error::{InFile, Result, bail};

pub const ARROW_SIGNATURE: &[u8] = b"ARROW1";
/// Each of Arrow's messages starts with these bytes, and then the length of its header.
const ARROW_CONTINUATION: &[u8] = &[0xff; 4];

/// A file's first bytes, after an offset, and what they show it to be.
const OTHER_SIGNATURES: [(usize, &[u8], &str); 13] = [
    (0, b"PK\x03\x04", "an archive within another"),
    (0, b"PAR1", "a Parquet file that is compressed, or in an archive"),
    (0, b"\x93NUMPY", "a NumPy file that is compressed, or in an archive"),
    (0, b"FEA1", "a Feather file of version 1"),
    (0, b"\xfd7zXZ", "compressed with xz"),
    (0, b"\x04\x22\x4d\x18", "compressed with LZ4"),
    (0, b"7z\xbc\xaf", "compressed with 7-Zip"),
    (0, b"\x89HDF", "a compressed HDF5 file"),
    (0, b"ARROW1\x00", "an Arrow file that is compressed, or in an archive"),
    (0, b"Obj\x01", "an Avro file"),
    (0, b"SQLite format 3\x00", "an SQLite database"),
    (0, b"<?xml", "XML, as GraphML and GEXF are"),
    (0, b"```", "Markdown, with a code fence in line 1"),
];

const OTHER_ENDINGS: [(&str, &str); 5] = [
    ("orc", "an ORC file"),
    ("gml", "a GML file"),
    ("pkl", "a Python pickle"),
    ("xls", "a spreadsheet"),
    ("snappy", "compressed with Snappy"),
];

/// In lower case, and without that of a compression.
pub fn ending(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let mut endings = name.split_once('.').unwrap_or_default().1.split('.');
    endings
        .rfind(|ending| !["gz", "bz2", "zst", "zip", "tar", "tgz"].contains(ending))
        .unwrap_or_default()
        .to_owned()
}

/// None for an empty file.
pub fn format(path: &Path, declared: Option<Format>) -> Result<Option<Format>> {
    let (file, bytes) = disk::open(path)?;
    let start = file.read_at(0, bytes.min(6) as usize).reading(path)?;
    Ok(match (&start[..start.len().min(4)], ending(path).as_str()) {
        ([], _) => None,
        _ if declared.is_some() => declared,
        (b"PK\x03\x04", _) => Some(Format::Text),
        (b"\x93NUM", _) | (_, "npy") => Some(Format::Numpy),
        (b"PAR1", _) | (_, "parquet") => Some(Format::Parquet),
        (b"\x89HDF", _) => Some(Format::Hdf5),
        (first, _) if first == ARROW_CONTINUATION || start == ARROW_SIGNATURE => {
            Some(Format::Arrow)
        }
        _ => Some(Format::Text),
    })
}

/// Refuses a file that starts with these bytes, once unpacked, if they are of another format.
pub fn refuse_others(path: &Path, start: &[u8]) -> Result<()> {
    let signed = OTHER_SIGNATURES.into_iter().find_map(|(offset, signature, what)| {
        start.get(offset..)?.starts_with(signature).then_some(what)
    });
    let named = OTHER_ENDINGS.into_iter().find(|(other, _)| *other == ending(path));
    let Some(what) = signed.or(named.map(|(_, what)| what)) else { return Ok(()) };
    bail!(
        Input,
        "{}: it is {what}; save the table as Parquet, Arrow, NumPy or text, which may be compressed with \
         gzip, zstd or bzip2",
        path.display()
    )
}
