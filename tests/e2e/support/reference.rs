//! What a dispatch must produce, worked out naively in memory, and compared with the files.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use serde_json::json;

use super::Sandbox;
use super::files::read_npy;
use super::graph::{Feature, Graph};

#[derive(Debug, PartialEq)]
pub struct Tensor {
    /// DGL's type code, and the bits of an element.
    pub dtype: (u8, u8),
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Tensor {
    pub fn integers(&self) -> Vec<usize> {
        integers(&self.bytes, usize::from(self.dtype.1 / 8))
    }
}

fn integers(bytes: &[u8], width: usize) -> Vec<usize> {
    bytes
        .chunks(width)
        .map(|value| value.iter().rev().fold(0, |high, low| high << 8 | usize::from(*low)))
        .collect()
}

/// Every tensor in one of DGL's files, found by its magic number, with the bytes before it.
fn tensors(mut file: &[u8]) -> Vec<(&[u8], Tensor)> {
    let mut found = Vec::new();
    while let Some(at) = memchr::memmem::find(file, &0xDD5E_40F0_96B4_A13Fu64.to_le_bytes()) {
        let (before, header) = file.split_at(at);
        let (words, rest) = header[32..].split_at(8 * (usize::from(header[24]) + 1));
        let mut shape = integers(words, 8);
        let (bytes, rest) = rest.split_at(shape.pop().unwrap());
        found.push((
            before,
            Tensor { dtype: (header[28], header[29]), shape, bytes: bytes.to_vec() },
        ));
        file = rest;
    }
    found
}

pub fn tensor_file(sandbox: &Sandbox, name: &str) -> BTreeMap<String, Tensor> {
    let file = sandbox.read(name);
    let named = tensors(&file[24..])
        .into_iter()
        .map(|(key, tensor)| (String::from_utf8(key[8..].to_vec()).unwrap(), tensor));
    named.collect()
}

/// (type, input id) of the members of each partition, in their new order.
fn members(parts: usize, owners: &[Vec<usize>]) -> Vec<Vec<(usize, usize)>> {
    let mut members = vec![Vec::new(); parts];
    for (type_id, owners) in owners.iter().enumerate() {
        owners.iter().enumerate().for_each(|(id, &part)| members[part].push((type_id, id)));
    }
    members
}

/// Checks `out`, which was written in this format.
pub fn check(sandbox: &Sandbox, graph: &Graph, format: &str) {
    let node_owners: Vec<_> = graph.nodes.iter().map(|nodes| nodes.owners.clone()).collect();
    let edge_owners = graph
        .edges
        .iter()
        .map(|edges| edges.pairs.iter().map(|pair| node_owners[edges.ends[1]][pair[1]]).collect());
    let nodes = members(graph.parts, &node_owners);
    let edges = members(graph.parts, &edge_owners.collect::<Vec<_>>());
    let node_types: Vec<_> =
        graph.nodes.iter().map(|nodes| (&*nodes.name, &*nodes.features)).collect();
    let edge_types: Vec<_> =
        graph.edges.iter().map(|edges| (&*edges.name, &*edges.features)).collect();
    check_members(sandbox, "node", &node_types, &nodes, format);
    check_members(sandbox, "edge", &edge_types, &edges, format);

    let all_nodes = nodes.concat();
    let new_id: BTreeMap<_, _> = all_nodes.iter().zip(0..).collect();
    for part in 0..graph.parts {
        let ends = |end: usize| -> Vec<usize> {
            edges[part]
                .iter()
                .map(|&(at, id)| {
                    new_id[&(graph.edges[at].ends[end], graph.edges[at].pairs[id][end])]
                })
                .collect()
        };
        let owned: Vec<usize> = nodes[part].iter().map(|node| new_id[node]).collect();
        let halo: BTreeSet<_> = ends(0).into_iter().filter(|id| !owned.contains(id)).collect();
        let node_ids: Vec<_> = owned.iter().chain(&halo).copied().collect();
        let local = |end| {
            ends(end)
                .iter()
                .map(|id| node_ids.iter().position(|other| other == id).unwrap())
                .collect()
        };
        let first_edge = edges[..part].concat().len();
        let expected = Expected {
            ends: [local(0), local(1)],
            edge_ids: (first_edge..first_edge + edges[part].len()).collect(),
            edge_types: edges[part].iter().map(|edge| edge.0).collect(),
            node_types: node_ids.iter().map(|&id| all_nodes[id].0).collect(),
            owned: owned.len(),
            node_ids,
        };
        match format {
            "graphbolt" => {
                expected.check_graphbolt(sandbox, part, node_types.len() + edge_types.len() > 2)
            }
            "numpy" => expected.check_numpy(sandbox, part),
            _ => expected.check_dgl(sandbox, part, format),
        }
    }
}

fn check_members(
    sandbox: &Sandbox,
    kind: &str,
    types: &[(&str, &[Feature])],
    members: &[Vec<(usize, usize)>],
    format: &str,
) {
    let index = sandbox.json("out/metadata.json");
    let mut next = 0;
    assert_eq!(index["num_parts"], members.len());
    for (part, members) in members.iter().enumerate() {
        let load = |entry: &str, key: &str| match &index[format!("part-{part}")][entry] {
            files if format == "numpy" => (
                None,
                read_npy::<u8>(&sandbox.read(&format!("out/{}", files[key].as_str().unwrap()))).1,
            ),
            file => tensor_file(sandbox, &format!("out/{}", file.as_str().unwrap()))
                .remove(key)
                .map(|t| (Some((t.dtype, t.shape)), t.bytes))
                .unwrap(),
        };
        for (type_id, (name, features)) in types.iter().enumerate() {
            let ids: Vec<_> = members
                .iter()
                .filter(|member| member.0 == type_id)
                .map(|member| member.1)
                .collect();
            assert_eq!(index[format!("{}types", &kind[..1])][name], type_id);
            assert_eq!(index[format!("{kind}_map")][name][part], json!([next, next + ids.len()]));
            next += ids.len();
            assert_eq!(integers(&load(&format!("orig_{}ids", &kind[..1]), name).1, 8), ids);
            for feature in *features {
                let (header, bytes) =
                    load(&format!("{kind}_feats"), &format!("{name}/{}", feature.name));
                assert_eq!(
                    bytes,
                    ids.iter().flat_map(|&id| feature.rows[id].clone()).collect::<Vec<_>>()
                );
                let code = ["i", "ub", "f"]
                    .iter()
                    .position(|letters| letters.contains(&feature.descriptor[1..2]))
                    .unwrap();
                let dtype = (code as u8, 8 * feature.descriptor[2..].parse::<u8>().unwrap());
                header.inspect(|header| {
                    assert_eq!(*header, (dtype, [&[ids.len()], &feature.shape[..]].concat()))
                });
            }
        }
    }
    assert_eq!(index[format!("num_{kind}s")], next);
}

struct Expected {
    ends: [Vec<usize>; 2],
    edge_ids: Vec<usize>,
    edge_types: Vec<usize>,
    node_ids: Vec<usize>,
    node_types: Vec<usize>,
    owned: usize,
}

fn pick(values: &[usize], order: &[usize]) -> Vec<usize> {
    order.iter().map(|&at| values[at]).collect()
}

impl Expected {
    /// The pointers, and the order of the edges, when they are grouped by one end.
    fn grouped(&self, end: usize) -> (Vec<usize>, Vec<usize>) {
        let mut order: Vec<_> = (0..self.edge_ids.len()).collect();
        order.sort_by_key(|&edge| self.ends[end][edge]);
        (
            (0..=self.node_ids.len())
                .map(|node| self.ends[end].iter().filter(|other| **other < node).count())
                .collect(),
            order,
        )
    }

    fn check_dgl(&self, sandbox: &Sandbox, part: usize, format: &str) {
        let metagraph = [vec![0, 1], vec![0], vec![0]];
        let mut expected = metagraph.to_vec();
        if format.contains("coo") {
            expected.extend(metagraph.iter().chain(&self.ends).cloned().chain([Vec::new()]));
        }
        for end in (0..2).filter(|&end| format.contains(["csr", "csc"][end])) {
            let (pointers, order) = self.grouped(end);
            expected.extend(metagraph.iter().cloned().chain([
                pointers,
                pick(&self.ends[1 - end], &order),
                order,
            ]));
        }
        let inner = (0..self.node_ids.len()).map(|node| usize::from(node < self.owned)).collect();
        expected.extend([self.node_ids.clone(), inner, self.node_types.clone()]);
        expected.extend([
            self.edge_ids.clone(),
            vec![1; self.edge_ids.len()],
            self.edge_types.clone(),
        ]);
        let file = sandbox.read(&format!("out/part{part}/graph.dgl"));
        assert_eq!(
            tensors(&file).iter().map(|(_, tensor)| tensor.integers()).collect::<Vec<_>>(),
            expected
        );
    }

    fn check_graphbolt(&self, sandbox: &Sandbox, part: usize, typed: bool) {
        let (pointers, order) = self.grouped(1);
        let positions = (0..order.len())
            .map(|edge| order.iter().position(|other| *other == edge).unwrap())
            .collect();
        let mut expected = vec![(8, vec![6199]), (4, pointers), (4, pick(&self.ends[0], &order))];
        expected.extend(typed.then(|| (1, pick(&self.edge_types, &order))));
        expected.extend([
            (8, self.node_ids.clone()),
            (4, positions),
            (4, pick(&self.ends[1], &order)),
            (8, pick(&self.edge_ids, &order)),
        ]);
        let file = std::fs::File::open(
            sandbox.path(&format!("out/part{part}/fused_csc_sampling_graph.pt")),
        );
        let mut archive = zip::ZipArchive::new(file.unwrap()).unwrap();
        for (key, (width, values)) in expected.into_iter().enumerate() {
            // Reading an entry to its end checks its CRC.
            let mut bytes = Vec::new();
            archive
                .by_name(&format!("fused_csc_sampling_graph/data/{key}"))
                .unwrap()
                .read_to_end(&mut bytes)
                .unwrap();
            assert_eq!(integers(&bytes, width), values, "tensor {key}");
        }
    }

    fn check_numpy(&self, sandbox: &Sandbox, part: usize) {
        let load = |name: &str, width| {
            integers(&read_npy::<u8>(&sandbox.read(&format!("out/part{part}/{name}.npy"))).1, width)
        };
        assert_eq!(load("edge_index", 8), self.ends.concat());
        assert_eq!(load("edge_types", 4), self.edge_types);
        assert_eq!(load("node_types", 4), self.node_types);
        assert_eq!(load("halo", 8), self.node_ids[self.owned..]);
    }
}
