//! What the report says of a published graph. It is read from the output, so it costs a run nothing.

use chrono::DateTime;
use serde_json::{Value, json};

use super::schema;
use crate::cli::overview::headline;
use crate::cli::tables::count;
use crate::error::Result;
use crate::features::frame::TIME;
use crate::profile::{self, Contents, Degrees, Members, Statistics};

/// The values that are read of all features together, and of one. Larger ones are sampled.
const MOST_VALUES: u64 = 1 << 29;
const MOST_OF_A_FEATURE: u64 = 1 << 26;
const LEAST_OF_A_FEATURE: u64 = 1 << 16;

const MOST_TYPES: usize = 100;
const TIME_BINS: usize = 120;

fn number(value: f64) -> String {
    match value.abs() {
        size if value.fract() == 0.0 && size < 1e15 => format!("{value}"),
        1e-3..1e3 => format!("{value:.3}"),
        1e3..1e9 => format!("{value:.0}"),
        _ => format!("{value:.2e}"),
    }
}

fn date(seconds: f64) -> String {
    DateTime::from_timestamp(seconds as i64, 0)
        .map_or(number(seconds), |time| time.date_naive().to_string())
}

fn percent(some: u64, all: u64) -> String {
    match 100.0 * some as f64 / all.max(1) as f64 {
        share if some > 0 && share < 0.05 => "<0.1%".to_owned(),
        share => format!("{share:.1}%"),
    }
}

/// The bars of a chart, each as a share of the highest.
fn bars(counts: impl Iterator<Item = (String, u64)> + Clone) -> Vec<Value> {
    let most = counts.clone().map(|(_, count)| count).max().unwrap_or(0).max(1);
    let bar = |(title, rows): (String, u64)| {
        // A bar that is not empty must be seen.
        let share = (rows as f64 / most as f64).max(if rows > 0 { 0.02 } else { 0.0 });
        json!({ "share": format!("{share:.3}"), "title": format!("{title}: {}", count(rows)) })
    };
    counts.map(bar).collect()
}

fn feature(found: &Statistics) -> Value {
    const NAMED_CLASSES: usize = 3;
    let mut largest = Vec::from_iter(&found.classes);
    largest.sort_by_key(|(_, rows)| std::cmp::Reverse(*rows));
    let named = largest
        .iter()
        .take(NAMED_CLASSES)
        .map(|(class, rows)| format!("{class}: {}", percent(*rows, found.values)));
    json!({
        "name": found.name,
        "kind": found.kind,
        "range": found.range.map(|ends| ends.map(if found.is_time { date } else { number })),
        "gaps": if found.gaps == 0 { "none".to_owned() } else { percent(found.gaps, found.values) },
        "has_gaps": found.gaps > 0,
        "is_sampled": found.is_sampled,
        "classes": bars(found.classes.iter().cloned()),
        "largest_classes": Vec::from_iter(named).join(", "),
    })
}

fn members(members: &Members, found: &[Statistics]) -> Value {
    let masks = members.features.iter().filter_map(|mask| {
        let marked = mask.marked?;
        Some(json!({ "name": mask.name, "count": count(marked), "share": percent(marked, members.count) }))
    });
    json!({
        "name": members.name,
        "count": count(members.count),
        "features": Vec::from_iter(found.iter().map(feature)),
        "masks": Vec::from_iter(masks),
    })
}

fn degrees(degrees: &Degrees) -> Value {
    let counts = degrees.by_power.iter().enumerate().map(|(power, nodes)| {
        let span = match power {
            0 | 1 => power.to_string(),
            _ => format!("{} to {}", 1u128 << (power - 1), (1u128 << power) - 1),
        };
        (format!("nodes with {span} edges"), *nodes)
    });
    json!({
        "name": degrees.name,
        "bars": bars(counts),
        "mean": format!("{:.1}", degrees.edges as f64 / degrees.nodes.max(1) as f64),
        "greatest": count(degrees.greatest),
        "isolated": percent(degrees.by_power.first().copied().unwrap_or(0), degrees.nodes),
        "is_sampled": degrees.is_sampled,
    })
}

/// The rows of each type that has times, on one axis with the cuts. It is null if none has.
fn over_time(
    contents: &Contents,
    types: &[(&Members, Vec<Statistics>)],
    most: u64,
) -> Result<Value> {
    let times = types.iter().flat_map(|(_, found)| found).filter(|found| found.name == TIME);
    let mut ends = Vec::from_iter(times.filter_map(|found| found.range).flatten());
    if ends.is_empty() {
        return Ok(Value::Null);
    }
    ends.extend(contents.cuts.into_iter().flatten().map(|cut| cut as f64));
    ends.sort_by(f64::total_cmp);
    let [start, end] = [ends[0], ends[ends.len() - 1]];
    let at = |share: f64| date(start + share * (end - start));
    let mut lanes = Vec::new();
    for (members, _) in types {
        if let Some(counts) = profile::rows_over_time(members, [start, end], TIME_BINS, most)? {
            let titled = counts
                .into_iter()
                .enumerate()
                .map(|(bin, rows)| (format!("from {}", at(bin as f64 / TIME_BINS as f64)), rows));
            lanes.push(json!({ "name": members.name, "bars": bars(titled) }));
        }
    }
    let cuts = contents.cuts.into_iter().flatten().zip(["validation", "test"]).map(|(cut, name)| {
        json!({ "name": name, "date": date(cut as f64), "share": (cut as f64 - start) / (end - start).max(1.0) })
    });
    let ticks = (0..=4)
        .map(|tick| f64::from(tick) / 4.0)
        .map(|share| json!({ "share": share, "date": at(share) }));
    Ok(
        json!({ "lanes": lanes, "bins": TIME_BINS, "cuts": Vec::from_iter(cuts), "ticks": Vec::from_iter(ticks) }),
    )
}

pub fn section(contents: &Contents) -> Result<Value> {
    let lists = [&contents.nodes, &contents.edges, &contents.tasks];
    let features: usize = lists.iter().copied().flatten().map(|of| of.features.len()).sum();
    let most = (MOST_VALUES / features.max(1) as u64).clamp(LEAST_OF_A_FEATURE, MOST_OF_A_FEATURE);
    let mut tables = Vec::new();
    let mut types = Vec::new();
    for (kind, list) in ["Nodes", "Edges", "Labels"].into_iter().zip(lists) {
        let mut rows = Vec::new();
        for one in list.iter().take(MOST_TYPES) {
            let found = profile::statistics(one, most)?;
            rows.push(members(one, &found));
            if kind != "Labels" {
                types.push((one, found));
            }
        }
        tables.push(
            json!({ "kind": kind, "types": rows, "more": list.len().saturating_sub(MOST_TYPES) }),
        );
    }
    // Each row of a database has one edge for a foreign key, which no chart need show.
    let mut distributions = profile::degrees(contents)?;
    distributions.retain(|of| contents.parts.is_some() || of.greatest > 1);
    Ok(json!({
        "folder": contents.folder.display().to_string(),
        "headline": headline(contents),
        "picture": schema::picture(contents),
        "degrees": Vec::from_iter(distributions.iter().take(MOST_TYPES).map(degrees)),
        "tables": tables,
        "time": over_time(contents, &types, most)?,
    }))
}
