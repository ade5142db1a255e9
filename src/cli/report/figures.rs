//! The geometry of the report's figures, in the units of their SVG.

use serde_json::{Value, json};

use crate::executor::Summary;
use crate::graph::{Quality, Sampling};
use crate::store::Usage;

/// Beyond this many ranks, the timeline shows the busiest.
const MOST_LANES: usize = 64;

/// Beyond this many partitions, a bar stands for the largest of several.
const MOST_BARS: usize = 128;

pub fn colour(stage: usize) -> String {
    format!("hsl({} 55% 52%)", (210 + 137 * stage) % 360)
}

/// The stages stand end to end. Each rank's time is work, waiting within the stage, and the
/// barrier.
pub fn timeline(summary: &Summary, usage: &[Vec<Usage>]) -> Value {
    const WIDTH: f64 = 1000.0;
    let longest = |ranks: &[Usage]| ranks.iter().map(|usage| usage.seconds).fold(0.0, f64::max);
    let total: f64 = usage.iter().map(|ranks| longest(ranks)).sum();
    let scale = WIDTH / total.max(1e-9);
    let count = usage.iter().map(Vec::len).max().unwrap_or(0);
    let busy = |rank: usize| {
        usage
            .iter()
            .filter_map(|ranks| ranks.get(rank))
            .map(|usage| usage.seconds - usage.waiting)
            .sum::<f64>()
    };
    let mut ranks: Vec<_> = (0..count).map(|rank| (busy(rank), rank)).collect();
    ranks.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranks.truncate(MOST_LANES);
    ranks.sort_by_key(|(_, rank)| *rank);

    let mut start = 0.0;
    let mut bars = Vec::new();
    let mut labels = Vec::new();
    for (at, (stage, of_ranks)) in summary.stages.iter().zip(usage).enumerate() {
        let seconds = longest(of_ranks);
        for (lane, (rank, usage)) in ranks
            .iter()
            .enumerate()
            .filter_map(|(lane, (_, rank))| Some((lane, (rank, of_ranks.get(*rank)?))))
        {
            let mut x = start;
            for (kind, spent) in [
                ("working", usage.seconds - usage.waiting),
                ("waiting", usage.waiting),
                ("barrier", seconds - usage.seconds),
            ] {
                let title = format!(
                    "{}, rank {rank}: {spent:.3} s {}",
                    stage.name,
                    kind.replace("barrier", "at the barrier")
                );
                bars.push(json!({
                    "lane": lane,
                    "x": x * scale,
                    "width": spent.max(0.0) * scale,
                    "kind": kind,
                    "colour": colour(at),
                    "title": title,
                }));
                x += spent;
            }
        }
        labels.extend(
            (seconds * scale > 6.5 * stage.name.len() as f64)
                .then(|| json!({"x": (start + seconds / 2.0) * scale, "text": stage.name})),
        );
        start += seconds;
    }
    let ticks: Vec<_> = (0..=5)
        .map(|tick| {
            json!({
                "x": WIDTH * f64::from(tick) / 5.0,
                "text": format!("{:.2} s", total * f64::from(tick) / 5.0),
            })
        })
        .collect();
    json!({
        "ranks": ranks.iter().map(|(_, rank)| rank).collect::<Vec<_>>(),
        "all_ranks": count,
        "bars": bars,
        "labels": labels,
        "ticks": ticks,
    })
}

/// For each stage that has them, a bar for each rank's CPU time outside waiting.
pub fn busy(summary: &Summary, usage: &[Vec<Usage>]) -> Value {
    let mut rows = Vec::new();
    let mut critical_path = 0.0;
    let mut even_path = 0.0;
    for (at, (stage, of_ranks)) in summary.stages.iter().zip(usage).enumerate() {
        let seconds = Vec::from_iter(of_ranks.iter().map(|usage| usage.spent.busy_seconds));
        let most = seconds.iter().copied().fold(0.0, f64::max);
        if most == 0.0 {
            continue;
        }
        let mean = seconds.iter().sum::<f64>() / seconds.len() as f64;
        critical_path += most;
        even_path += mean;
        let bar = |(rank, seconds): (usize, &f64)| {
            json!({
                "share": format!("{:.3}", seconds / most),
                "title": format!("{}, rank {rank}: {seconds:.4} s busy", stage.name),
            })
        };
        rows.push(json!({
            "name": stage.name,
            "colour": colour(at),
            "most": format!("{most:.3}"),
            "mean": format!("{mean:.3}"),
            "bars": seconds.iter().enumerate().map(bar).collect::<Vec<_>>(),
        }));
    }
    json!({
        "stages": rows,
        "critical_path": format!("{critical_path:.3}"),
        "even_path": format!("{even_path:.3}"),
    })
}

pub fn partitions(stage: &str, quality: &Quality) -> Value {
    let chart = |(title, counts): (&str, &Vec<u64>)| {
        let most = counts.iter().copied().max().unwrap_or(0);
        let group = counts.len().div_ceil(MOST_BARS).max(1);
        let bar = |(at, counts): (usize, &[u64])| {
            let (within, count) =
                counts.iter().enumerate().max_by_key(|(_, count)| **count).unwrap_or((0, &0));
            json!({
                "share": *count as f64 / most.max(1) as f64,
                "title": format!("partition {}: {count}", at * group + within),
            })
        };
        json!({
            "title": title,
            "least": counts.iter().min(),
            "most": most,
            "bars": counts.chunks(group).enumerate().map(bar).collect::<Vec<_>>(),
        })
    };
    let most = quality.matrix.iter().flatten().copied().max().unwrap_or(0).max(1);
    let cells = quality.matrix.iter().enumerate().flat_map(|(row, counts)| {
        counts.iter().enumerate().map(move |(column, count)| {
            let [from, to] = [column, row].map(|cell| cell * quality.parts_per_cell);
            let title = format!("{count} edges from partition {from} to {to}");
            json!({
                "row": row,
                "column": column,
                "shade": (*count as f64 / most as f64).cbrt(),
                "title": title,
            })
        })
    });
    let balances = quality
        .balance
        .iter()
        .map(|(name, balance)| (format!("largest over the mean: {name}"), balance));
    let measures = [
        ("edge cut".to_owned(), &quality.edge_cut),
        ("halo nodes a node".to_owned(), &quality.halo),
    ]
    .into_iter()
    .chain(balances);
    let measures = measures.map(|(name, measure)| {
        json!({
            "name": name,
            "value": format!("{:.3}", measure.value),
            "random": format!("{:.3}", measure.random),
        })
    });
    let of_batch = quality.batch.iter().map(|batch| {
        let Sampling { batch_size, fanout } = &batch.sampling;
        json!({
            "name": format!("remote rows of a batch: {batch_size} seeds, fanout {fanout:?}"),
            "value": format!("{:.0}", batch.remote_rows),
            "random": format!("{:.0}", batch.random_remote_rows),
        })
    });
    let charted =
        [("Nodes", &quality.nodes), ("Edges", &quality.edges), ("Halo nodes", &quality.halo_nodes)];
    json!({
        "stage": stage,
        "parts": quality.nodes.len(),
        "measures": measures.chain(of_batch).collect::<Vec<_>>(),
        "charts": charted.map(chart),
        "side": quality.matrix.len(),
        "parts_per_cell": quality.parts_per_cell,
        "cells": cells.collect::<Vec<_>>(),
    })
}
