//! The picture of a graph's types: the node types on an ellipse, and a curve for each relation.

use std::collections::HashMap;
use std::f64::consts::TAU;

use indexmap::IndexSet;
use serde_json::{Value, json};

use crate::cli::tables::count;
use crate::profile::{Contents, Members};
use crate::table::graph::split_edge_type;

/// More would hide each other. The tables list them all.
const MOST_NODE_TYPES: usize = 24;
const MOST_RELATIONS: usize = 60;

const BOX: [f64; 2] = [132.0, 42.0];

type Point = [f64; 2];

/// Where the line from a box's middle to `towards` leaves the box.
fn on_edge(middle: Point, towards: Point) -> Point {
    let way = [towards[0] - middle[0], towards[1] - middle[1]];
    let part = ((BOX[0] / 2.0 + 3.0) / way[0].abs()).min((BOX[1] / 2.0 + 3.0) / way[1].abs());
    [middle[0] + part * way[0], middle[1] + part * way[1]]
}

/// The name of the edge type that this one is the reverse of, by its name.
fn forward_of([source, relation, destination]: [&str; 3]) -> Option<String> {
    let forward = relation.strip_suffix("-rev").or(relation.strip_prefix("rev_"))?;
    Some(format!("{destination}:{forward}:{source}"))
}

/// The node types in the order of a walk along the relations, so that neighbours stand near.
fn walking_order<'a>(
    contents: &'a Contents,
    relations: &[([&'a str; 3], &Members)],
) -> IndexSet<&'a str> {
    let mut order = IndexSet::new();
    let mut stack = Vec::from_iter(contents.nodes.iter().rev().map(|nodes| nodes.name.as_str()));
    while let Some(name) = stack.pop() {
        if order.insert(name) {
            for ([source, _, destination], _) in relations {
                stack.extend(
                    [(source, destination), (destination, source)]
                        .into_iter()
                        .filter(|ends| *ends.0 == name)
                        .map(|ends| *ends.1),
                );
            }
        }
    }
    order
}

/// It is null for a graph with too many types.
pub fn picture(contents: &Contents) -> Value {
    let names = IndexSet::<&str>::from_iter(contents.edges.iter().map(|edges| edges.name.as_str()));
    let mut reversed = IndexSet::new();
    let mut relations = Vec::new();
    for edges in &contents.edges {
        let Some(parts) = split_edge_type(&edges.name) else { continue };
        match forward_of(parts).filter(|forward| names.contains(forward.as_str())) {
            Some(forward) => drop(reversed.insert(forward)),
            None => relations.push((parts, edges)),
        }
    }
    if contents.nodes.len() > MOST_NODE_TYPES || relations.len() > MOST_RELATIONS {
        return Value::Null;
    }
    let order = walking_order(contents, &relations);
    let types = order.len() as f64;
    let radius = match order.len() {
        0 | 1 => [0.0, 0.0],
        2 => [210.0, 0.0],
        _ => [(150.0 + 36.0 * types).min(470.0), 30.0 + 20.0 * types],
    };
    let place = |name: &str| {
        let angle = TAU * order.get_index_of(name).unwrap_or(0) as f64 / types;
        [-radius[0] * angle.cos(), -radius[1] * angle.sin()]
    };
    let mut drawn = HashMap::<_, f64>::new();
    let mut curves = Vec::new();
    let mut reach = [radius[0] + BOX[0] / 2.0, radius[1] + BOX[1] / 2.0];
    for ([source, relation, destination], edges) in relations {
        let earlier = drawn.entry([source.min(destination), source.max(destination)]).or_default();
        let number = std::mem::replace(earlier, *earlier + 1.0);
        let [from, to] = [source, destination].map(place);
        let (path, label);
        if source == destination {
            let side = if from[1] > 0.0 { 1.0 } else { -1.0 };
            let [x, y] = [from[0], from[1] + side * (BOX[1] / 2.0 + 2.0)];
            let height = side * (44.0 + 28.0 * number);
            path = format!(
                "M{} {y}C{} {top} {} {top} {} {y}",
                x - 22.0,
                x - 70.0,
                x + 70.0,
                x + 22.0,
                top = y + height
            );
            label = [x, y + 0.75 * height];
        } else {
            // Further curves between two types bend to either side in turn.
            let [first, last] = [source.min(destination), source.max(destination)].map(place);
            let way = [last[0] - first[0], last[1] - first[1]];
            let bend = (number / 2.0).ceil() * if number % 2.0 == 0.0 { -48.0 } else { 48.0 };
            let bend = bend / way[0].hypot(way[1]);
            let middle = [from[0].midpoint(to[0]), from[1].midpoint(to[1])];
            let pull = [middle[0] - bend * way[1], middle[1] + bend * way[0]];
            let [start, end] = [on_edge(from, pull), on_edge(to, pull)];
            path =
                format!("M{} {}Q{} {} {} {}", start[0], start[1], pull[0], pull[1], end[0], end[1]);
            label = [middle[0].midpoint(pull[0]), middle[1].midpoint(pull[1])];
        }
        reach = [reach[0].max(label[0].abs() + 110.0), reach[1].max(label[1].abs() + 10.0)];
        curves.push(json!({
            "path": path,
            "x": label[0],
            "y": label[1],
            "relation": relation.strip_prefix("f2p_").unwrap_or(relation),
            "name": edges.name,
            "count": count(edges.count),
            "has_reverse": reversed.contains(&edges.name),
        }));
    }
    let boxes = contents.nodes.iter().map(|nodes| {
        let [x, y] = place(&nodes.name);
        json!({ "x": x - BOX[0] / 2.0, "y": y - BOX[1] / 2.0, "name": nodes.name, "count": count(nodes.count) })
    });
    json!({ "reach": reach.map(|far| far + 6.0), "box": BOX, "boxes": Vec::from_iter(boxes), "curves": curves })
}
