//! A plan's DAG as DOT or Mermaid. A stage's name holds only letters, digits, `_`, `-` and `.`, so
//! inside quotes it is plain text in both.

use super::args::DiagramFormat;
use crate::executor::Plan;

/// An arrow between two stages' positions, with its label; none for an `after`.
pub fn arrows(plan: &Plan) -> Vec<(usize, usize, Option<&'static str>)> {
    let mut arrows = Vec::new();
    for (at, stage) in plan.stages.iter().enumerate() {
        for link in stage.links() {
            let outputs = plan.stages[link.stage].interface.outputs;
            arrows.push((
                link.stage,
                at,
                Some(if outputs.len() > 1 { outputs[link.output].name } else { "" }),
            ));
        }
        // All stages of an included plan have its `after`; it is drawn to the first ones.
        let is_implied = |before: &usize| {
            stage.links().any(|link| plan.stages[link.stage].after.contains(before))
        };
        let after =
            stage.after.iter().filter(|before| stage.group.is_none() || !is_implied(before));
        arrows.extend(after.map(|&before| (before, at, None)));
    }
    arrows
}

/// The lines that declare a group's stages, and the groups within it. With `None`, the plan's.
fn boxes(plan: &Plan, format: DiagramFormat, group: Option<usize>, depth: usize) -> Vec<String> {
    let indent = "  ".repeat(depth);
    let mut lines = Vec::new();
    for (at, stage) in plan.stages.iter().enumerate().filter(|(_, stage)| stage.group == group) {
        let name = &stage.name;
        let op = stage.interface.name;
        lines.push(match format {
            DiagramFormat::Dot => format!("{indent}\"{name}\" [label=\"{name}\\n{op}\"];"),
            DiagramFormat::Mermaid => format!("{indent}s{at}[\"{name}<br>{op}\"]"),
        });
    }
    for (at, inner) in plan.groups.iter().enumerate().filter(|(_, inner)| inner.parent == group) {
        let name = &inner.name;
        let (start, end) = match format {
            DiagramFormat::Dot => (format!("subgraph cluster_{at} {{ label=\"{name}\";"), "}"),
            DiagramFormat::Mermaid => (format!("subgraph g{at} [\"{name}\"]"), "end"),
        };
        lines.push(format!("{indent}{start}"));
        lines.extend(boxes(plan, format, Some(at), depth + 1));
        lines.push(format!("{indent}{end}"));
    }
    lines
}

pub fn render(plan: &Plan, format: DiagramFormat) -> String {
    let arrow = |(from, to, label): (usize, usize, Option<&str>)| match (format, label) {
        (DiagramFormat::Dot, _) => {
            let style = match label {
                Some("") => String::new(),
                Some(label) => format!(" [label=\"{label}\"]"),
                None => " [style=dashed]".to_owned(),
            };
            format!("  \"{}\" -> \"{}\"{style};", plan.stages[from].name, plan.stages[to].name)
        }
        (DiagramFormat::Mermaid, Some("")) => format!("  s{from} --> s{to}"),
        (DiagramFormat::Mermaid, Some(label)) => format!("  s{from} -->|{label}| s{to}"),
        (DiagramFormat::Mermaid, None) => format!("  s{from} -.-> s{to}"),
    };
    let mut lines = boxes(plan, format, None, 1);
    lines.extend(arrows(plan).into_iter().map(arrow));
    match format {
        DiagramFormat::Dot => {
            format!("digraph plan {{\n  node [shape=box];\n{}\n}}", lines.join("\n"))
        }
        DiagramFormat::Mermaid => format!("flowchart TD\n{}", lines.join("\n")),
    }
}
