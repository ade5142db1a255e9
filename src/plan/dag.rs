//! The references between stages, and the order that follows from them.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use indexmap::IndexMap;
use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex};

use super::stage::Draft;
use super::{Link, Stage, Target};
use crate::error::suggest;
use crate::formats::document::Fault;

/// Suggestions compare a name with every stage's, so only the first faults get them.
const MOST_SUGGESTIONS: usize = 100;

struct Wires {
    inputs: Vec<Vec<Link>>,
    after: Vec<usize>,
}

/// The stages in walking order, unless something is wrong with them.
pub fn arrange<Op>(drafts: Vec<Draft<Op>>, faults: &mut Vec<Fault>) -> Option<Vec<Stage<Op>>> {
    let by_name: IndexMap<&str, &Draft<Op>> =
        drafts.iter().map(|draft| (draft.name.as_str(), draft)).collect();
    let mut graph = DiGraph::<&str, ()>::new();
    by_name.keys().for_each(|name| _ = graph.add_node(name));
    let wires: Vec<Wires> = drafts
        .iter()
        .enumerate()
        .map(|(at, draft)| wire(at, draft, &by_name, &mut graph, faults))
        .collect();
    check_targets(&drafts, &wires, faults);
    faults.extend(cycles(&graph));

    let order = walking_order(&graph);
    let mut new_position = vec![0; drafts.len()];
    order.iter().enumerate().for_each(|(position, &old)| new_position[old] = position);
    let stage = |(draft, wires): (Draft<Op>, Wires)| {
        let relink = |links: Vec<Link>| {
            links.iter().map(|link| Link { stage: new_position[link.stage], ..*link }).collect()
        };
        Some(Stage {
            name: draft.name,
            interface: draft.interface?,
            built: draft.built?,
            inputs: wires.inputs.into_iter().map(relink).collect(),
            after: wires.after.iter().map(|&stage| new_position[stage]).collect(),
            keep: draft.wiring.keep,
        })
    };
    let mut stages: Vec<_> = drafts.into_iter().zip(wires).map(stage).collect();
    order.iter().map(|&old| stages[old].take()).collect()
}

fn wire<Op>(
    at: usize,
    draft: &Draft<Op>,
    by_name: &IndexMap<&str, &Draft<Op>>,
    graph: &mut DiGraph<&str, ()>,
    faults: &mut Vec<Fault>,
) -> Wires {
    let mut follow = |keys: &[&str], reference: &str, wants_output: bool| {
        let (name, output) = reference
            .split_once('.')
            .filter(|_| wants_output)
            .map_or((reference, None), |(n, o)| (n, Some(o)));
        let link = match by_name.get_full(name) {
            Some((stage, _, producer)) => {
                graph.add_edge(NodeIndex::new(stage), NodeIndex::new(at), ());
                (if wants_output { find_output(producer, output) } else { Ok(0) })
                    .map(|output| Link { stage, output })
            }
            None if faults.len() > MOST_SUGGESTIONS => Err(format!("unknown stage `{name}`")),
            None => Err(format!("unknown stage `{name}`; {}", suggest(name, by_name.keys()))),
        };
        let is_listed = faults.len() < super::MOST_FAULTS;
        link.map_err(|cause| {
            faults
                .extend(is_listed.then(|| Fault::new(keys, cause).under(&["stages", &draft.name])))
        })
        .ok()
    };
    let mut by_port = HashMap::new();
    for (port, references) in &draft.wiring.inputs {
        let links =
            references.names().iter().filter_map(|name| follow(&["inputs", port], name, true));
        by_port.insert(port.as_str(), links.collect());
    }
    let after =
        draft.wiring.after.names().iter().filter_map(|name| follow(&["after"], name, false));
    let ports = draft.interface.iter().flat_map(|interface| interface.inputs);
    Wires {
        after: after.map(|link| link.stage).collect(),
        inputs: ports.map(|port| by_port.remove(port.name).unwrap_or_default()).collect(),
    }
}

fn find_output<Op>(producer: &Draft<Op>, wanted: Option<&str>) -> Result<usize, String> {
    let (Some(interface), stage) = (producer.interface, &producer.name) else { return Ok(0) };
    let names = interface.outputs.iter().map(|port| port.name);
    match wanted {
        _ if names.len() == 0 => Err(format!("`{stage}` has no output; name it in `after`")),
        None if names.len() == 1 => Ok(0),
        None => Err(format!(
            "`{stage}` has several outputs; {}",
            suggest("", names.map(|name| format!("{stage}.{name}")))
        )),
        Some(wanted) => {
            let unknown = || {
                format!("`{stage}` has no output `{wanted}`; {}", suggest(wanted, names.clone()))
            };
            names.clone().position(|name| name == wanted).ok_or_else(unknown)
        }
    }
}

fn check_targets<Op>(drafts: &[Draft<Op>], wires: &[Wires], faults: &mut Vec<Fault>) {
    // Broken references would make written files look forgotten.
    let sound = faults.is_empty();
    let consumed: HashSet<usize> = wires
        .iter()
        .flat_map(|wires| wires.inputs.iter().flatten())
        .map(|link| link.stage)
        .collect();
    let mut writers = HashMap::new();
    for (at, draft) in drafts.iter().enumerate() {
        let Some(target) = draft.built.as_ref().and_then(|built| built.target.as_ref()) else {
            continue;
        };
        let mut fault = |cause: String| faults.push(Fault::new(&["stages", &draft.name], cause));
        if let Some(other) = writers.insert(target.path(), &draft.name) {
            fault(format!("stage `{other}` also writes {}", target.path().display()));
        } else if sound && matches!(target, Target::Staged { .. }) && !consumed.contains(&at) {
            fault(
                "its files would never appear; list it among the `files` of a `publish` stage"
                    .to_owned(),
            );
        }
    }
}

/// One cycle, spelled out, for each knot of stages.
fn cycles(graph: &DiGraph<&str, ()>) -> Vec<Fault> {
    let spell = |knot: Vec<NodeIndex>| {
        let members: HashSet<_> = knot.iter().copied().collect();
        let (mut path, mut next) = (IndexMap::new(), *knot.iter().min()?);
        while !path.contains_key(&next) {
            path.insert(next, graph[next]);
            next = graph
                .neighbors_directed(next, Incoming)
                .filter(|needed| members.contains(needed))
                .min()?;
        }
        let names: Vec<_> =
            path[path.get_index_of(&next)?..].values().copied().chain([graph[next]]).collect();
        Some(Fault::new(
            &["stages", graph[next]],
            format!("a cycle, in which each stage needs the next: {}", names.join(" -> ")),
        ))
    };
    petgraph::algo::kosaraju_scc(graph).into_iter().filter_map(spell).collect()
}

/// Of the stages that are ready, the first by name goes next.
fn walking_order(graph: &DiGraph<&str, ()>) -> Vec<usize> {
    let mut waiting_for: Vec<_> =
        graph.node_indices().map(|node| graph.neighbors_directed(node, Incoming).count()).collect();
    let mut ready: BinaryHeap<_> =
        graph.externals(Incoming).map(|node| Reverse((graph[node], node))).collect();
    let mut order = Vec::new();
    while let Some(Reverse((_, node))) = ready.pop() {
        order.push(node.index());
        for next in graph.neighbors_directed(node, Outgoing) {
            waiting_for[next.index()] -= 1;
            ready.extend((waiting_for[next.index()] == 0).then_some(Reverse((graph[next], next))));
        }
    }
    order
}
