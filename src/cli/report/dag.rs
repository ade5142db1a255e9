//! The figures of a plan. An included plan or a pipeline is one box, and has a figure of its own.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::layers::{BOX_HEIGHT, BOX_WIDTH, Point, lay_out};
use crate::cli::{diagram, tables};
use crate::executor::{Plan, Status, Summary};

/// What a box stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Unit {
    Stage(usize),
    Group(usize),
}

/// The plan, or one of its groups.
#[derive(Default)]
struct Figure {
    /// With the states of the stages in each.
    boxes: IndexMap<Unit, Vec<Status>>,
    /// Between boxes; true where it is only an `after`.
    arrows: BTreeMap<[usize; 2], bool>,
}

/// The figures that show a stage, from the plan's inwards, each with the box that holds it.
fn path_to(plan: &Plan, stage: usize) -> Vec<(Option<usize>, Unit)> {
    let mut path = vec![(plan.stages[stage].group, Unit::Stage(stage))];
    while let Some(&(Some(group), _)) = path.last() {
        path.push((plan.groups[group].parent, Unit::Group(group)));
    }
    path.reverse();
    path
}

fn fold(plan: &Plan, summary: &Summary) -> BTreeMap<Option<usize>, Figure> {
    let paths = Vec::from_iter((0..plan.stages.len()).map(|stage| path_to(plan, stage)));
    let mut figures = BTreeMap::<_, Figure>::new();
    for (path, stage) in paths.iter().zip(&summary.stages) {
        for &(figure, unit) in path {
            figures.entry(figure).or_default().boxes.entry(unit).or_default().push(stage.status);
        }
    }
    for (from, to, label) in diagram::arrows(plan) {
        let parting = paths[from].iter().zip(&paths[to]).find(|(a, b)| a != b);
        let Some((&(figure, from), &(_, to))) = parting else { continue };
        let Figure { boxes, arrows } = figures.entry(figure).or_default();
        let ends = [from, to].map(|unit| boxes.get_index_of(&unit).expect("every stage has a box"));
        *arrows.entry(ends).or_insert(true) &= label.is_none();
    }
    figures
}

fn state(stages: &[Status]) -> &'static str {
    let worst = [Status::Failed, Status::Pending].into_iter().find(|state| stages.contains(state));
    tables::state(worst.unwrap_or(Status::Reused))
}

/// Curves in the gaps between columns, and straight lines across those.
fn svg_path(way: &[[Point; 2]]) -> String {
    let step = |(at, &[[x0, y0], [x1, y1]]): (usize, &[Point; 2])| {
        let command = if at == 0 { 'M' } else { 'L' };
        let middle = x0.midpoint(x1);
        format!("{command}{x0} {y0}C{middle} {y0} {middle} {y1} {x1} {y1}")
    };
    way.iter().enumerate().map(step).collect()
}

fn draw(plan: &Plan, figure: &Figure) -> Option<Value> {
    let layout = lay_out(figure.boxes.len(), &Vec::from_iter(figure.arrows.keys().copied()))?;
    let boxes = figure.boxes.iter().zip(&layout.corners).map(|((unit, stages), [x, y])| {
        let mut shown = match *unit {
            Unit::Stage(at) => {
                let stage = &plan.stages[at];
                json!({"name": stage.name, "label": stage.local_name, "note": stage.interface.name})
            }
            Unit::Group(at) => {
                let name = &plan.groups[at].name;
                let note = format!("{} stages", stages.len());
                json!({"name": name, "label": name.rsplit('.').next(), "note": note, "group": at})
            }
        };
        shown["x"] = json!(x);
        shown["y"] = json!(y);
        shown["state"] = state(stages).into();
        shown
    });
    let arrows = figure.arrows.iter().zip(&layout.ways).map(|((&[from, to], after), way)| {
        let points_back = layout.corners[to][0] < layout.corners[from][0];
        json!({"path": svg_path(way), "after": after, "back": points_back})
    });
    Some(json!({
        "size": layout.size,
        "box": [BOX_WIDTH, BOX_HEIGHT],
        "boxes": Vec::from_iter(boxes),
        "arrows": Vec::from_iter(arrows),
    }))
}

/// The plan's comes first.
pub fn figures(plan: &Plan, summary: &Summary) -> Value {
    let describe = |(group, figure): (Option<usize>, Figure)| {
        let stages = Vec::from_iter(figure.boxes.values().flatten().copied());
        let named = |at: usize| json!({"number": at, "name": plan.groups[at].name, "origin": plan.groups[at].origin});
        json!({
            "group": group.map(named),
            "stages": stages.len(),
            "state": state(&stages),
            "drawing": draw(plan, &figure),
        })
    };
    fold(plan, summary).into_iter().map(describe).collect()
}
