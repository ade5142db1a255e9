//! The text of a proposed plan. Every line that rests on a guess says so.

use std::collections::HashSet;
use std::path::Path;

use super::keys::Keys;
use super::profile::{ColumnProfile, Profile};
use crate::error::Error;
use crate::features::frame::TIME;

const WRITERS: &str = r#"
[stages.pyg]
op = "write_pyg"
inputs.graph = "db"
out = "${out}/pyg"
"#;

/// A user's text as a string of the plan, in which it refers to no parameter.
fn string(text: &str) -> String {
    serde_json::Value::from(text.replace("${", "$${")).to_string()
}

fn list<'a>(columns: impl IntoIterator<Item = &'a ColumnProfile>) -> String {
    format!(
        "[{}]",
        Vec::from_iter(columns.into_iter().map(|column| string(&column.name))).join(", ")
    )
}

pub fn plan(folder: &Path, tables: &[Profile], keys: &[Keys], unread: &[Error]) -> String {
    let mut text = "# Proposed from samples of the tables. Check each line that is marked `guessed`, and drop every\n\
        # column that is filled in after its row's time: a model would see the future in it.\n"
        .to_owned();
    for cause in unread {
        text += &format!("# Left out: {}\n", cause.to_string().replace(char::is_control, " "));
    }
    text += "version = 1\n\n[params]\nout = \"out\"\n\n[stages.db]\nop = \"database\"\n";
    text += &cuts(tables);
    for (table, keys) in tables.iter().zip(keys) {
        let path = folder.join(&table.entry);
        text += &format!("\n[stages.db.tables.{}]\n", bare_or_quoted(&table.name));
        text += &format!("path = {}\n", string(&path.to_string_lossy()));
        text += &describe(table, keys, tables);
    }
    text + WRITERS
}

fn bare_or_quoted(name: &str) -> String {
    if name.is_ascii() { name.to_owned() } else { string(name) }
}

/// The two times, from the largest table that has any.
fn cuts(tables: &[Profile]) -> String {
    let timed = tables.iter().filter_map(|table| Some((table, &table.time()?.seconds)));
    let Some((table, seconds)) = timed.max_by_key(|(table, _)| table.rows) else {
        let has_years = tables.iter().any(|table| table.year().is_some());
        let advice = "# Set val_timestamp and test_timestamp, such as 2025-01-01.\n";
        return if has_years { advice.to_owned() } else { String::new() };
    };
    let mut text = String::new();
    for (name, percent) in [("val", 80), ("test", 90)] {
        let time = chrono::DateTime::from_timestamp(seconds[seconds.len() * percent / 100], 0);
        let day = time.unwrap_or_default().date_naive();
        text += &format!(
            "{name}_timestamp = \"{day}\"  # guessed: after {percent}% of `{}`\n",
            table.name
        );
    }
    text
}

fn describe(table: &Profile, keys: &Keys, tables: &[Profile]) -> String {
    let columns = |positions: &[usize]| list(positions.iter().map(|&at| &table.columns[at]));
    let mut text = String::new();
    if !keys.primary.is_empty() {
        text += &format!("key = {}  # guessed: unique in the sample\n", columns(&keys.primary));
    }
    let time = table.time();
    if let Some(time) = time {
        text += &format!("time = {}  # guessed\n", string(&time.name));
    } else if let Some(year) = table.year() {
        let last_day = format!("(\"{}\" || '-12-31')::DATE", year.name.replace('"', "\"\""));
        text += &format!("time = {}  # guessed: the year's last day\n", string(&last_day));
    }
    let mut used = HashSet::<usize>::from_iter(keys.primary.iter().copied());
    used.extend(keys.foreign.iter().flat_map(|(own, _)| own));
    let features =
        (0..table.columns.len()).filter(|at| !used.contains(at)).map(|at| &table.columns[at]);

    // A relation may be named neither like another nor like a feature.
    let mut taken =
        HashSet::<String>::from_iter(features.clone().map(|column| column.name.clone()));
    taken.extend([TIME, "row_id"].map(str::to_owned));
    for (own, target) in &keys.foreign {
        let target = &tables[*target].name;
        let mut name = target.clone();
        if keys.foreign.iter().filter(|(_, other)| tables[*other].name == *target).count() > 1 {
            name = table.columns[own[0]].word.chars().take(14).collect();
        }
        while !taken.insert(name.clone()) {
            name.push('2');
        }
        let (name, own, target) = (bare_or_quoted(&name), columns(own), string(target));
        text += &format!(
            "foreign_keys.{name} = {{ columns = {own}, table = {target} }}  # guessed: by name\n"
        );
    }

    let is_other_time = |column: &&ColumnProfile| {
        time.is_some_and(|time| {
            let is_mostly_later = column.seconds.get(column.seconds.len() / 2)
                > time.seconds.get(time.seconds.len() / 2);
            column.name != time.name && (is_mostly_later || column.name == TIME)
        })
    };
    let later = Vec::from_iter(features.clone().filter(is_other_time));
    if !later.is_empty() {
        text += &format!("drop = {}  # guessed: later than the row's time\n", list(later));
    }
    let free_text =
        Vec::from_iter(features.filter(|column| column.is_text && !is_other_time(column)));
    if !free_text.is_empty() {
        text += &format!("text = {}  # guessed: few values repeat\n", list(free_text));
    }
    text
}
