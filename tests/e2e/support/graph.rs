//! Graphs in memory, and their chunked form on disk.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, Int64Array};
use fastrand::Rng;
use serde_json::{Value, json};

use super::Sandbox;
use super::files::{npy, npy_in_order, parquet};

#[derive(Clone)]
pub struct Graph {
    pub parts: usize,
    pub nodes: Vec<NodeType>,
    pub edges: Vec<EdgeType>,
}

#[derive(Clone)]
pub struct NodeType {
    pub name: String,
    pub owners: Vec<usize>,
    pub features: Vec<Feature>,
}

#[derive(Clone)]
pub struct EdgeType {
    pub name: String,
    /// The positions of its node types.
    pub ends: [usize; 2],
    pub pairs: Vec<[usize; 2]>,
    pub features: Vec<Feature>,
}

#[derive(Clone)]
pub struct Feature {
    pub name: String,
    pub descriptor: &'static str,
    pub shape: Vec<usize>,
    pub rows: Vec<Vec<u8>>,
}

impl Feature {
    pub fn random(
        rng: &mut Rng,
        name: &str,
        descriptor: &'static str,
        shape: &[usize],
        rows: usize,
    ) -> Self {
        let bytes = descriptor[2..].parse::<usize>().unwrap() * shape.iter().product::<usize>();
        let most = if descriptor == "|b1" { 1 } else { 63 };
        let rows = (0..rows).map(|_| (0..bytes).map(|_| rng.u8(0..=most)).collect()).collect();
        Self { name: name.to_owned(), descriptor, shape: shape.to_vec(), rows }
    }
}

/// Cuts `0..rows` into one to three stretches, which may be empty.
fn chunks(rng: &mut Rng, rows: usize) -> Vec<Range<usize>> {
    let mut cuts: Vec<_> =
        (0..rng.usize(0..3)).map(|_| rng.usize(0..=rows)).chain([0, rows]).collect();
    cuts.sort();
    cuts.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

pub fn lines(pairs: &[[usize; 2]], line: impl Fn(usize, usize) -> String) -> String {
    pairs.iter().map(|&[source, destination]| line(source, destination)).collect()
}

impl Graph {
    /// With empty types, hubs, loops, duplicates and empty partitions among its cases.
    pub fn random(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let features = |rng: &mut Rng, rows| {
            let feature = |at| {
                let descriptor =
                    rng.choice(["<f4", "<i8", "|b1", "<f2", "|u1", "<i2", "<f8"]).unwrap();
                let shape = rng.choice([&[][..], &[1], &[5], &[2, 3]]).unwrap();
                Feature::random(rng, &format!("f{at}"), descriptor, shape, rows)
            };
            (0..seed as usize % 3).map(feature).collect()
        };
        let parts = rng.usize(1..8);
        let node_type = |name: &&str| {
            let count = rng.choice([0, 1, 3, 40, 90, 300]).unwrap();
            NodeType {
                name: (*name).to_owned(),
                owners: (0..count).map(|_| rng.usize(0..parts)).collect(),
                features: features(rng, count),
            }
        };
        let nodes: Vec<_> =
            ["user", "商品", "area"][..1 + seed as usize / 3 % 3].iter().map(node_type).collect();
        let mut edges = Vec::new();
        for relation in &["to", "also", "by"][..rng.usize(1..4)] {
            let ends = [(); 2].map(|()| rng.usize(0..nodes.len()));
            let sizes = ends.map(|end| nodes[end].owners.len());
            let hub = rng.bool();
            let count = if sizes.contains(&0) { 0 } else { rng.choice([0, 2, 150, 900]).unwrap() };
            let pairs = (0..count)
                .map(|_| sizes.map(|size| if hub && rng.bool() { 0 } else { rng.usize(0..size) }))
                .collect();
            let name = format!("{}:{relation}:{}", nodes[ends[0]].name, nodes[ends[1]].name);
            edges.push(EdgeType { name, ends, pairs, features: features(rng, count) });
        }
        Self { parts, nodes, edges }
    }

    /// With the fewest changes that let DGL's server start on each partition in this format.
    pub fn served(mut self, format: &str) -> Self {
        if format == "numpy" {
            return self;
        }
        let parts = self.parts;
        let are_all = |owners: &[usize]| (0..parts).all(|part| owners.contains(&part));
        let mut of_all_edges = Vec::new();
        for edges in &mut self.edges {
            let of_nodes = &self.nodes[edges.ends[1]].owners;
            let owners = Vec::from_iter(edges.pairs.iter().map(|pair| of_nodes[pair[1]]));
            edges.features.retain(|_| are_all(&owners));
            of_all_edges.extend(owners);
        }
        for nodes in &mut self.nodes {
            nodes.features.retain(|_| are_all(&nodes.owners));
        }
        if format != "graphbolt" && !are_all(&of_all_edges) {
            let ends = [self.nodes.len(); 2];
            let pairs = (0..parts).map(|node| [node; 2]).collect();
            let name = "spare:loops:spare".to_owned();
            self.edges.push(EdgeType { name, ends, pairs, features: Vec::new() });
            let owners = (0..parts).collect();
            self.nodes.push(NodeType { name: "spare".to_owned(), owners, features: Vec::new() });
        }
        self
    }

    /// 41 users who buy 23 items.
    pub fn shop(parts: usize) -> Self {
        let rng = &mut Rng::with_seed(7);
        let mut node_type =
            |name: &str, count: usize, feature: &str, descriptor, shape: &[usize]| NodeType {
                name: name.to_owned(),
                owners: (0..count).map(|node| node * 11 % parts).collect(),
                features: vec![Feature::random(rng, feature, descriptor, shape, count)],
            };
        let nodes = vec![
            node_type("item", 23, "feat", "<f4", &[6]),
            node_type("user", 41, "label", "<i8", &[]),
        ];
        let pairs = (0..90).map(|_| [rng.usize(0..41), rng.usize(0..23)]).collect();
        let features = vec![Feature::random(rng, "price", "<f4", &[], 90)];
        Self {
            parts,
            nodes,
            edges: vec![EdgeType {
                name: "user:buys:item".to_owned(),
                ends: [1, 0],
                pairs,
                features,
            }],
        }
    }

    /// Writes `graph/` and `assignment/`. Seed 0 gives one text or NumPy file a group, named like
    /// `buys-0.csv` and `feat-0.npy`; other seeds give other chunks and formats.
    pub fn save(&self, sandbox: &Sandbox, seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let cut = |rng: &mut Rng, rows| {
            if seed == 0 { std::iter::once(0..rows).collect() } else { chunks(rng, rows) }
        };
        let group = |stem: &str, format: &str, files: Vec<Vec<u8>>| {
            let name = |at| format!("{stem}-{at}.{}", format.replace("numpy", "npy"));
            files
                .iter()
                .enumerate()
                .for_each(|(at, file)| sandbox.write(&format!("graph/{}", name(at)), file));
            json!({"format": {"name": format, "delimiter": " "}, "data": (0..files.len()).map(name).collect::<Vec<_>>()})
        };
        let features = |rng: &mut Rng, owner: &str, features: &[Feature]| -> Value {
            let save = |feature: &Feature| {
                let file = |rows: Range<usize>| {
                    npy_in_order(
                        feature.descriptor,
                        &[&[rows.len()], &feature.shape[..]].concat(),
                        false,
                        &feature.rows[rows].concat(),
                    )
                };
                let stem = if feature.name.len() > 2 {
                    feature.name.clone()
                } else {
                    format!("{owner}-{}", feature.name)
                };
                (
                    feature.name.clone(),
                    group(
                        &stem,
                        "numpy",
                        cut(rng, feature.rows.len()).into_iter().map(file).collect(),
                    ),
                )
            };
            features.iter().map(save).collect()
        };
        let mut meta = json!({
            "graph_name": "shop",
            "node_type": self.nodes.iter().map(|nodes| &nodes.name).collect::<Vec<_>>(),
            "num_nodes_per_type": self.nodes.iter().map(|nodes| nodes.owners.len()).collect::<Vec<_>>(),
            "edge_type": self.edges.iter().map(|edges| &edges.name).collect::<Vec<_>>(),
            "num_edges_per_type": self.edges.iter().map(|edges| edges.pairs.len()).collect::<Vec<_>>(),
        });
        for nodes in &self.nodes {
            meta["node_data"][&nodes.name] = features(rng, &nodes.name, &nodes.features);
            sandbox.write(
                &format!("assignment/{}.txt", nodes.name),
                nodes.owners.iter().map(|part| format!("{part}\n")).collect::<String>(),
            );
        }
        for edges in &self.edges {
            let format =
                if seed == 0 { "csv" } else { rng.choice(["csv", "parquet", "numpy"]).unwrap() };
            let file = |rows: Range<usize>| edge_file(&edges.pairs[rows], format);
            let files = cut(rng, edges.pairs.len()).into_iter().map(file).collect();
            meta["edges"][&edges.name] =
                group(edges.name.split(':').nth(1).unwrap(), format, files);
            meta["edge_data"][&edges.name] = features(rng, &edges.name, &edges.features);
        }
        sandbox.write("graph/metadata.json", format!("{meta:#}"));
        sandbox.write(
            "assignment/partition_meta.json",
            json!({"version": "1.0.0", "num_parts": self.parts, "algo_name": "random"}).to_string(),
        );
    }

    pub fn saved(&self) -> Sandbox {
        let sandbox = Sandbox::new();
        self.save(&sandbox, 0);
        sandbox
    }
}

fn edge_file(pairs: &[[usize; 2]], format: &str) -> Vec<u8> {
    match format {
        "csv" => {
            lines(pairs, |source, destination| format!("{source} {destination}\n")).into_bytes()
        }
        "numpy" => npy("<i8", &[pairs.len(), 2], pairs.as_flattened()),
        _ => {
            let sources: ArrayRef =
                Arc::new(Int32Array::from_iter_values(pairs.iter().map(|pair| pair[0] as i32)));
            let destinations: ArrayRef =
                Arc::new(Int64Array::from_iter_values(pairs.iter().map(|pair| pair[1] as i64)));
            parquet(vec![("b", sources), ("a", destinations)])
        }
    }
}

/// Replaces the files of the group that `keys` lead to. They are numbered, as in `name-0.csv`.
pub fn replace_group(
    sandbox: &Sandbox,
    keys: &[&str],
    name: &str,
    delimiter: &str,
    contents: &[impl AsRef<[u8]>],
) {
    let format = match name.split('.').nth(1).unwrap() {
        "npy" => "numpy",
        other => other,
    };
    let names: Vec<_> =
        (0..contents.len()).map(|at| name.replacen('.', &format!("-{at}."), 1)).collect();
    names
        .iter()
        .zip(contents)
        .for_each(|(name, file)| sandbox.write(&format!("graph/{name}"), file));
    sandbox.edit_json("graph/metadata.json", |meta| {
        *keys.iter().fold(meta, |value, key| &mut value[key]) =
            json!({"format": {"name": format, "delimiter": delimiter}, "data": names});
    });
}

pub const BUYS: &[&str] = &["edges", "user:buys:item"];
pub const FEAT: &[&str] = &["node_data", "item", "feat"];
pub const LABEL: &[&str] = &["node_data", "user", "label"];
