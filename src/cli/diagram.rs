//! A plan's DAG as DOT or Mermaid. A stage's name holds only letters, digits, `_` and `-`, so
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
        arrows.extend(stage.after.iter().map(|&before| (before, at, None)));
    }
    arrows
}

pub fn render(plan: &Plan, format: DiagramFormat) -> String {
    let (stages, arrows) = (plan.stages.iter().enumerate(), arrows(plan).into_iter());
    let lines: Vec<String> = match format {
        DiagramFormat::Dot => {
            let nodes = stages.map(|(_, stage)| {
                format!("  \"{0}\" [label=\"{0}\\n{1}\"];", stage.name, stage.interface.name)
            });
            let arrows = arrows.map(|(from, to, label)| {
                let style = match label {
                    Some("") => String::new(),
                    Some(label) => format!(" [label=\"{label}\"]"),
                    None => " [style=dashed]".to_owned(),
                };
                format!("  \"{}\" -> \"{}\"{style};", plan.stages[from].name, plan.stages[to].name)
            });
            ["digraph plan {\n  node [shape=box];".to_owned()]
                .into_iter()
                .chain(nodes)
                .chain(arrows)
                .chain(["}".to_owned()])
                .collect()
        }
        DiagramFormat::Mermaid => {
            let nodes = stages.map(|(at, stage)| {
                format!("  s{at}[\"{}<br>{}\"]", stage.name, stage.interface.name)
            });
            let arrows = arrows.map(|(from, to, label)| match label {
                Some("") => format!("  s{from} --> s{to}"),
                Some(label) => format!("  s{from} -->|{label}| s{to}"),
                None => format!("  s{from} -.-> s{to}"),
            });
            ["flowchart TD".to_owned()].into_iter().chain(nodes).chain(arrows).collect()
        }
    };
    lines.join("\n")
}
