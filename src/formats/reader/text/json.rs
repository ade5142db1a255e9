//! JSON lines, or an array of objects: one object a row. Its values go on as text, so that numbers keep every digit.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::json_array;
use super::lines::{BYTE_ORDER_MARK, Line, Lines};
use super::records::Record;
use crate::error::Result;
use crate::formats::reader::{Role, recognise};
use crate::formats::tensors::RowFault;

/// The keys are those that these first bytes have.
pub const SAMPLED_BYTES: u64 = 4 << 20;

/// How a text of JSON objects is read.
#[derive(Clone, Serialize, Deserialize)]
pub struct Objects {
    pub keys: Arc<IndexSet<String>>,
    /// Whether a key that comes later would be a column that is lost.
    pub all_keys_count: bool,
    /// Whether a line is no object, but an id or a pair of them.
    pub is_bare: bool,
    /// Whether the objects are the items of one array.
    pub is_array: bool,
}

/// One JSON object, whose values are not parsed yet.
pub type Object<'a> = IndexMap<Cow<'a, str>, &'a RawValue>;

/// Whole documents count too, so that they are refused by name.
pub fn is_json(lines: &[Line]) -> bool {
    let first = lines.iter().find(|line| !line.is_filler());
    let bytes = first.into_iter().flat_map(|line| &line.bytes).copied();
    let start: Vec<u8> = bytes.filter(|byte| !byte.is_ascii_whitespace()).take(2).collect();
    matches!(&start[..], b"{" | b"[" | b"{\"" | b"{}" | b"[{" | b"[[")
}

/// Whether a text that starts with these bytes is an array of objects.
pub fn starts_array(start: &[u8]) -> bool {
    let start = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start).trim_ascii_start();
    start.strip_prefix(b"[").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"{"))
}

/// Gives `visit` the offset and the text of each object, for as long as it returns true.
pub fn each_object(
    mut lines: Lines,
    is_array: bool,
    mut visit: impl FnMut(u64, &[u8]) -> Result<bool>,
) -> Result<()> {
    if is_array {
        return json_array::each_item(lines.text, visit);
    }
    while let Some((offset, line)) = lines.next()? {
        if !line.trim_ascii().is_empty() && !visit(offset, line.trim_ascii())? {
            break;
        }
    }
    Ok(())
}

pub fn parse(line: &[u8]) -> Result<Object<'_>, String> {
    serde_json::from_slice(line).map_err(|error| {
        let cause = error.to_string().replace("at line 1 column", "at column");
        match memchr::memmem::find(line, b": NaN") {
            Some(_) => format!("JSON has no NaN, so save it as null: {cause}"),
            None => format!(
                "JSON is read as one object a line, or one array of them, but here: {cause}"
            ),
        }
    })
}

/// Whether a file that is named as JSON has ids, or pairs, in place of objects. GraphStorm lists the
/// members of a split so.
pub fn has_bare_ids(path: &Path, lines: &[Line], role: &Role) -> bool {
    let first = lines.iter().find(|line| !line.is_filler()).and_then(|line| bare_ids(&line.bytes));
    let is_named = ["json", "jsonl"].contains(&recognise::ending(path).as_str());
    is_named && first.is_some() && matches!(role, Role::Graph { .. })
}

fn bare_ids(line: &[u8]) -> Option<Vec<&RawValue>> {
    let lone = || serde_json::from_slice(line).map(|id| vec![id]);
    let ids: Vec<&RawValue> = serde_json::from_slice(line).or_else(|_| lone()).ok()?;
    ids.iter().all(|id| !id.get().starts_with(['{', '['])).then_some(ids)
}

/// The field that the keys in `path` lead to in each of the `objects`, as its text.
pub fn field(
    objects: &StringArray,
    path: &[String],
    keep_quotes: bool,
) -> Result<ArrayRef, RowFault> {
    let find = |mut value: &str| {
        for key in path {
            match parse(value.as_bytes())?.get(key.as_str()).map(|found| found.get()) {
                None | Some("null") => return Ok(None),
                Some(found) => value = found,
            }
        }
        if value.starts_with('"') && !keep_quotes {
            return serde_json::from_str(value).map_err(|error| error.to_string());
        }
        Ok(Some(value.to_owned()))
    };
    let mut fields = Vec::new();
    for (row, object) in objects.iter().enumerate() {
        fields.push(object.map_or(Ok(None), find).map_err(|cause| (row, cause))?);
    }
    Ok(Arc::new(StringArray::from(fields)))
}

impl Objects {
    pub fn share_with(&mut self, earlier: &Self) {
        if self.keys.iter().eq(earlier.keys.iter()) {
            self.keys = earlier.keys.clone();
        }
    }

    /// Returns how many objects it has passed before the offset `end`, and the last of them.
    pub fn visit(
        &self,
        lines: Lines,
        end: u64,
        keep_quotes: bool,
        mut visit: impl FnMut(&Record) -> Result<bool>,
    ) -> Result<(u64, Record)> {
        let text = lines.text;
        let mut record = Record::default();
        let mut count = 0;
        each_object(lines, self.is_array, |offset, object| {
            if offset >= end {
                return Ok(false);
            }
            record.restart(offset);
            self.fill(&mut record, object, keep_quotes)
                .map_err(|cause| text.fault(offset, cause))?;
            count += 1;
            visit(&record)
        })?;
        Ok((count, record))
    }

    fn name_ids<'a>(&'a self, line: &'a [u8]) -> Result<Object<'a>, String> {
        let expected = if self.keys.len() == 1 { "one id" } else { "one pair of ids" };
        let ids = bare_ids(line).filter(|ids| ids.len() == self.keys.len());
        let ids = ids.ok_or_else(|| format!("expected {expected} a line, in JSON"))?;
        Ok(self.keys.iter().map(Cow::from).zip(ids).collect())
    }

    fn fill(&self, record: &mut Record, line: &[u8], keep_quotes: bool) -> Result<(), String> {
        let object = if self.is_bare { self.name_ids(line)? } else { parse(line)? };
        let mut unknown = object.keys().filter(|key| !self.keys.contains(key.as_ref()));
        if let Some(key) = unknown.next().filter(|_| self.all_keys_count) {
            return Err(format!(
                "the key `{key}` is in no object of the first {} MiB; add it to the first, as null",
                SAMPLED_BYTES >> 20
            ));
        }
        for key in self.keys.iter() {
            match object.get(key.as_str()).map(|value| value.get()) {
                None | Some("null") => record.push(None),
                Some(string) if string.starts_with('"') && !keep_quotes => {
                    let string: String = serde_json::from_str(string).map_err(|e| e.to_string())?;
                    record.push(Some(string.as_bytes()));
                }
                Some(other) => record.push(Some(other.as_bytes())),
            }
        }
        Ok(())
    }
}
