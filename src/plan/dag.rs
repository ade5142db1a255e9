//! The references between stages, and the order that follows from them.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::rc::Rc;

use indexmap::IndexSet;
use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex};

use super::draft::{Draft, Reference, Wire};
use super::resolver::{Resolver, Wanted};
use super::scope::{Expanded, Faults, Named, Scope};
use super::signature::{Arity, Fallback, Holds, IfAbsent, Link, Port, Target};
use super::stage::Stage;

#[derive(Default)]
struct Wires {
    /// By port; `None` unless the plan names something there that is known. It may be absent.
    inputs: Vec<Option<Vec<Link>>>,
    after: Vec<usize>,
    awaits: Vec<usize>,
    wants: Vec<usize>,
    /// For a stage that is left out: what stands for its outputs.
    left_out: Option<Vec<Link>>,
}

/// The stages in walking order, unless something is wrong with them.
pub fn arrange<Op>(
    scopes: &[Scope],
    mut drafts: Vec<Draft<Op>>,
    kept: &[Reference],
    macros: &[Expanded],
    faults: &mut Faults,
) -> Option<Vec<Stage<Op>>> {
    let resolver = Resolver::new(scopes, &drafts);
    let mut wires = Vec::from_iter(drafts.iter().map(|draft| wire(draft, &resolver, faults)));
    // An input or an output is checked even if nothing reads it.
    for scope in scopes {
        let inputs = scope.names.values().flat_map(|named| match named {
            Named::Input(given) => &given[..],
            _ => &[],
        });
        for named in inputs.chain(scope.outputs.values()) {
            resolver.outputs(named, Wanted::Whole, faults);
        }
    }
    let mut kept_links = Vec::new();
    for named in kept {
        kept_links.extend(resolver.outputs(named, Wanted::Whole, faults).unwrap_or_default());
    }
    for link in &kept_links {
        drafts[link.stage].keep = true;
    }
    for expanded in macros {
        leave_out_unread(expanded, &kept_links, &mut wires);
        wire_macro(expanded, &mut drafts, &mut wires);
    }

    let graph = graph_of(&drafts, &wires);
    let mut order = walking_order(&drafts, &graph);
    for &at in &order {
        leave_out_absent(&drafts[at], &mut wires, at, faults);
    }
    order.retain(|&at| wires[at].left_out.is_none());
    let is_present = Vec::from_iter(wires.iter().map(|wires| wires.left_out.is_none()));
    for wires in &mut wires {
        wires.wants.retain(|&stage| is_present[stage]);
    }
    check_kinds(&drafts, &wires, &order, faults);
    check_targets(&drafts, &wires, faults);
    check_cycles(&drafts, &graph, faults);

    let mut new_position = vec![0; drafts.len()];
    order.iter().enumerate().for_each(|(position, &old)| new_position[old] = position);
    let stage = |(draft, wires): (Draft<Op>, Wires)| {
        let relink = |links: Option<Vec<Link>>| {
            let links = links.into_iter().flatten();
            links.map(|link| Link { stage: new_position[link.stage], ..link }).collect()
        };
        Some(Stage {
            place: scopes[draft.scope].place_of(&draft.spelt_name),
            name: draft.name,
            local_name: draft.local_name,
            group: draft.group,
            interface: draft.interface?,
            built: draft.built?,
            inputs: wires.inputs.into_iter().map(relink).collect(),
            after: wires.after.iter().map(|&stage| new_position[stage]).collect(),
            awaits: wires.awaits.iter().map(|&stage| new_position[stage]).collect(),
            wants: wires.wants.iter().map(|&stage| new_position[stage]).collect(),
            keep: draft.keep,
        })
    };
    let mut stages: Vec<_> = drafts.into_iter().zip(wires).map(stage).collect();
    order.iter().map(|&old| stages[old].take()).collect()
}

fn wire<Op>(draft: &Draft<Op>, resolver: &Resolver<Op>, faults: &mut Faults) -> Wires {
    let mut by_port = HashMap::<&str, Vec<Link>>::new();
    for (port, wire) in &draft.inputs {
        let ports = draft.interface.map_or(&[][..], |interface| interface.inputs);
        let holds =
            ports.iter().find(|known| known.name == port).map_or(Holds::Tables, |p| p.holds);
        let links = match wire {
            Wire::Named(reference) => resolver.outputs(reference, Wanted::Holding(holds), faults),
            Wire::Direct(link) => Some(vec![*link]),
        };
        if let Some(links) = links {
            by_port.entry(port).or_default().extend(links);
        }
    }
    let mut wires = Wires::default();
    for port in draft.interface.iter().flat_map(|interface| interface.inputs) {
        let links = by_port.remove(port.name).or_else(|| fall_back(draft, port, resolver));
        if port.arity != Arity::Many && links.as_ref().is_some_and(|links| links.len() > 1) {
            let cause = "expected one stage, not a list".to_owned();
            faults.add(draft.scope, draft.fault(&["inputs", port.name], cause));
        }
        wires.inputs.push(links);
    }
    let mut stages = |lists: &[Rc<[Reference]>]| {
        let named = lists.iter().flat_map(|list| list.iter());
        let named = named.take_while(|_| resolver.is_within_limit());
        named.flat_map(|named| resolver.stages(named, faults)).collect()
    };
    wires.after = stages(&draft.after);
    wires.wants = stages(std::slice::from_ref(&draft.wants));
    wires
}

/// The outputs that stand in for an input that the plan does not name.
fn fall_back<Op>(draft: &Draft<Op>, port: &Port, resolver: &Resolver<Op>) -> Option<Vec<Link>> {
    let sibling = |name: &str| {
        let first = draft.interface?.inputs[0].name;
        let (_, Wire::Named(whole)) = draft.inputs.iter().find(|(port, _)| port == first)? else {
            return None;
        };
        // The first input reports what is wrong with that reference.
        let part = format!("{name}?");
        let links = resolver.outputs(whole, Wanted::Part(&part), &mut Faults::default())?;
        if links.is_empty() { None } else { Some(links) }
    };
    match port.fallback {
        Fallback::Nothing => None,
        Fallback::SiblingUnless(other) if sibling(other).is_some() => None,
        Fallback::Sibling | Fallback::SiblingUnless(_) => sibling(port.name),
    }
}

/// Leaves out a macro's outputs on demand that nothing reads, and the members that serve only those.
fn leave_out_unread(expanded: &Expanded, kept: &[Link], wires: &mut [Wires]) {
    let mut needed = HashSet::<usize>::from_iter(kept.iter().map(|link| link.stage));
    let mut unwanted = HashSet::new();
    for (port, link) in expanded.interface.outputs.iter().zip(&expanded.outputs) {
        if port.is_on_demand {
            unwanted.insert(link.stage)
        } else {
            needed.insert(link.stage)
        };
    }
    let read_by = |wires: &Wires| {
        Vec::from_iter(wires.inputs.iter().flatten().flatten().map(|link| link.stage))
    };
    for (at, wires) in wires.iter().enumerate() {
        if !expanded.members.contains(&at) {
            needed.extend(read_by(wires));
        }
    }
    // Each member comes after those that it reads.
    for at in expanded.members.clone().rev() {
        if unwanted.contains(&at) && !needed.contains(&at) {
            unwanted.extend(read_by(&wires[at]));
            wires[at].left_out = Some(Vec::new());
        } else {
            needed.extend(read_by(&wires[at]));
        }
    }
}

/// Makes the stages that read a macro await all its outputs. A macro that no stage reads, or of which
/// an output is kept, keeps all its members, so that a change costs only what depends on it.
fn wire_macro<Op>(expanded: &Expanded, drafts: &mut [Draft<Op>], wires: &mut [Wires]) {
    let mut is_read = false;
    for (at, wires) in wires.iter_mut().enumerate() {
        let mut links = wires.inputs.iter().flatten().flatten();
        if !expanded.members.contains(&at) && links.any(|l| expanded.members.contains(&l.stage)) {
            wires.awaits.extend(expanded.outputs.iter().map(|link| link.stage));
            is_read = true;
        }
    }
    if !is_read || expanded.outputs.iter().any(|link| drafts[link.stage].keep) {
        for member in &mut drafts[expanded.members.clone()] {
            member.keep = true;
        }
    }
}

/// Refuses an input that holds another kind of thing than its port takes.
fn check_kinds<Op>(drafts: &[Draft<Op>], wires: &[Wires], order: &[usize], faults: &mut Faults) {
    // By stage: what its first input holds, if that is known.
    let mut first_inputs = vec![None; drafts.len()];
    for &at in order {
        let Some(interface) = drafts[at].interface else { continue };
        for (position, (port, links)) in interface.inputs.iter().zip(&wires[at].inputs).enumerate()
        {
            for link in links.iter().flatten() {
                let from = &drafts[link.stage];
                let given = match from.interface.map(|found| found.outputs[link.output].holds) {
                    Some(Holds::AsInput) => first_inputs[link.stage],
                    declared => declared,
                };
                if position == 0 {
                    first_inputs[at] = given;
                }
                if let Some(given) = given.filter(|given| !port.holds.takes(*given)) {
                    let [wanted, given] = [port.holds, given].map(Holds::words);
                    let cause = format!("expected {wanted}, but `{}` gives {given}", from.name);
                    faults.add(drafts[at].scope, drafts[at].fault(&["inputs", port.name], cause));
                }
            }
        }
    }
}

fn graph_of<'d, Op>(drafts: &'d [Draft<Op>], wires: &[Wires]) -> DiGraph<&'d str, ()> {
    let mut graph = DiGraph::new();
    drafts.iter().for_each(|draft| _ = graph.add_node(draft.name.as_str()));
    for (at, wires) in wires.iter().enumerate() {
        let producers = wires.inputs.iter().flatten().flatten().map(|link| link.stage);
        for before in producers.chain(wires.after.iter().chain(&wires.awaits).copied()) {
            graph.add_edge(NodeIndex::new(before), NodeIndex::new(at), ());
        }
    }
    graph
}

/// Settles a stage whose inputs may be absent, once that is done for those before it.
fn leave_out_absent<Op>(draft: &Draft<Op>, all: &mut [Wires], at: usize, faults: &mut Faults) {
    let mut own = std::mem::take(&mut all[at]);
    let present = |link: &Link| all[link.stage].left_out.clone().unwrap_or_else(|| vec![*link]);
    for links in own.inputs.iter_mut().flatten() {
        *links = links.iter().flat_map(present).collect();
    }
    own.after.retain(|&before| all[before].left_out.is_none());
    own.awaits.retain(|&before| all[before].left_out.is_none());
    let ports = draft.interface.map_or(&[][..], |interface| interface.inputs);
    let position =
        |name: &str| ports.iter().position(|port| port.name == name).expect("it is a port");
    for (at, port) in ports.iter().enumerate() {
        match port.if_absent {
            _ if own.left_out.is_some() || own.inputs[at] != Some(Vec::new()) => {}
            IfAbsent::Run => {}
            IfAbsent::LeaveOut => own.left_out = Some(Vec::new()),
            IfAbsent::Refuse => {
                let cause = format!(
                    "`{}` names an input that is not given, or a stage that is left out",
                    port.name
                );
                faults.add(draft.scope, draft.fault(&[], cause));
            }
            IfAbsent::AlsoIgnore(other) => own.inputs[position(other)] = None,
            IfAbsent::HandOn(other) => {
                own.left_out = Some(own.inputs[position(other)].take().unwrap_or_default());
            }
        }
    }
    all[at] = own;
}

fn check_targets<Op>(drafts: &[Draft<Op>], wires: &[Wires], faults: &mut Faults) {
    // Broken references would make written files look forgotten.
    let sound = faults.is_empty();
    let present =
        || drafts.iter().zip(wires).enumerate().filter(|(_, (_, w))| w.left_out.is_none());
    let links = present().flat_map(|(_, (_, wires))| wires.inputs.iter().flatten().flatten());
    let consumed: HashSet<usize> = links.map(|link| link.stage).collect();
    let mut writers = HashMap::new();
    for (at, (draft, _)) in present() {
        let Some(target) = draft.built.as_ref().and_then(|built| built.target.as_ref()) else {
            continue;
        };
        let mut fault = |cause: String| faults.add(draft.scope, draft.fault(&[], cause));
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

/// Spells out one cycle for each knot of stages.
fn check_cycles<Op>(drafts: &[Draft<Op>], graph: &DiGraph<&str, ()>, faults: &mut Faults) {
    let cycle_in = |knot: Vec<NodeIndex>| {
        let members: HashSet<_> = knot.iter().copied().collect();
        let mut path = IndexSet::new();
        let mut next = *knot.iter().min()?;
        while path.insert(next) {
            let needed = graph.neighbors_directed(next, Incoming);
            next = needed.filter(|needed| members.contains(needed)).min()?;
        }
        let cycle = path[path.get_index_of(&next)?..].iter().chain([&next]);
        Some((&drafts[next.index()], Vec::from_iter(cycle.map(|node| graph[*node])).join(" -> ")))
    };
    for (draft, cycle) in petgraph::algo::kosaraju_scc(graph).into_iter().filter_map(cycle_in) {
        let cause = format!("a cycle, in which each stage needs the next: {cycle}");
        faults.add(draft.scope, draft.fault(&[], cause));
    }
}

/// Of the stages that are ready, the first by name goes next. But those that stage files go before
/// the others, and those that publish after, so that the disk has work while the others compute.
fn walking_order<Op>(drafts: &[Draft<Op>], graph: &DiGraph<&str, ()>) -> Vec<usize> {
    let turn = |node: NodeIndex| {
        let target = drafts[node.index()].built.as_ref().and_then(|built| built.target.as_ref());
        let urgency = match target {
            Some(Target::Staged { .. }) => 0,
            Some(Target::Published { .. }) => 2,
            _ => 1,
        };
        Reverse((urgency, graph[node], node))
    };
    let mut waiting_for: Vec<_> =
        graph.node_indices().map(|node| graph.neighbors_directed(node, Incoming).count()).collect();
    let mut ready: BinaryHeap<_> = graph.externals(Incoming).map(turn).collect();
    let mut order = Vec::new();
    while let Some(Reverse((.., node))) = ready.pop() {
        order.push(node.index());
        for next in graph.neighbors_directed(node, Outgoing) {
            waiting_for[next.index()] -= 1;
            ready.extend((waiting_for[next.index()] == 0).then(|| turn(next)));
        }
    }
    order
}
