//! `verify` passes what is right, and names what is not.

use crate::support::graph::Graph;
use crate::support::{Invocation, Sandbox, files_below, shipped};

fn verify(sandbox: &Sandbox) -> Invocation {
    sandbox.run(
        "verify.toml",
        "--set graph=graph/metadata.json --set assignment=assignment --set out=out",
    )
}

#[test]
fn sound_outputs_pass_in_every_format() {
    for seed in 0..20 {
        let format = ["coo", "csc,csr", "graphbolt", "numpy", "csr"][seed as usize % 5];
        let graph = Graph::random(seed).served(format);
        let sandbox = graph.saved();
        sandbox.dispatch(&format!("--set format={format}")).succeeds();
        let run = verify(&sandbox).threads(1 + seed as usize % 3);
        let facts =
            if seed % 2 == 0 { run.cramped() } else { run }.succeeds().stage("verify")["facts"]
                .clone();
        assert_eq!(
            facts["edges"],
            graph.edges.iter().map(|edges| edges.pairs.len()).sum::<usize>()
        );
    }
}

/// The bytes that a reader looks at: not the padding of DGL's header, nor the dates of a zip.
fn meaningful_bytes(name: &str, file: &[u8]) -> Vec<usize> {
    if name.ends_with(".pt") {
        let mut archive = zip::ZipArchive::new(std::io::Cursor::new(file)).unwrap();
        let records = (0..archive.len()).flat_map(|at| {
            let record = archive.by_index(at).unwrap();
            let start = record.data_start().unwrap() as usize;
            start..start + record.size() as usize
        });
        return records.collect();
    }
    let padding = if name.ends_with("graph.dgl") { 32..4096 } else { 0..0 };
    (0..file.len()).filter(|at| !padding.contains(at)).collect()
}

#[test]
fn a_changed_byte_anywhere_is_caught() {
    let mut rng = fastrand::Rng::with_seed(1);
    for format in ["coo,csr,csc", "graphbolt"] {
        let sandbox = Graph::shop(2).saved();
        sandbox.dispatch(&format!("--set format={format}")).succeeds();
        verify(&sandbox).succeeds();
        for (name, sound) in
            sandbox.snapshot("out").into_iter().filter(|(name, _)| name.starts_with("part1"))
        {
            let name = format!("out/{}", name.display());
            let places = meaningful_bytes(&name, &sound);
            for _ in 0..if name.contains("graph") { 48 } else { 8 } {
                let mut damaged = sound.clone();
                let at = *rng.choice(&places).unwrap();
                damaged[at] ^= 1 << rng.u8(..8);
                sandbox.write(&name, damaged);
                println!("{name}, byte {at}");
                verify(&sandbox).threads(2).fails(9, &[]);
            }
            sandbox.write(&name, &sound[..sound.len() - 1]);
            verify(&sandbox).fails(9, &[&name]);
            sandbox.write(&name, sound);
        }
    }
}

#[test]
fn the_first_difference_is_named() {
    let sandbox = Graph::shop(2).saved();
    sandbox.dispatch("--set format=numpy").succeeds();
    type Damage = fn(&mut [u8]);
    let cases: [(&str, Damage, &[&str]); 5] = [
        (
            "node_feat-0",
            |rows| rows[48..96].rotate_left(24),
            &["`item/feat`, row 2: element 0 is", "in row 5 of the input"],
        ),
        ("orig_nids-1", |ids| ids.copy_within(..8, 8), &["row 1: id 1 comes after 1"]),
        ("orig_nids-1", |ids| ids[0] = 0, &["row 0: id 0 belongs in partition 0"]),
        ("edge_index", |ends| ends[24] ^= 1, &["entry 3 of the edges' sources"]),
        ("halo", |ids| ids[0] ^= 1, &["entry 0 of the halo"]),
    ];
    for (file, damage, words) in cases {
        let name = format!("out/part1/{file}.npy");
        let sound = sandbox.read(&name);
        let mut damaged = sandbox.read(&name);
        damage(&mut damaged[128..]);
        sandbox.write(&name, damaged);
        verify(&sandbox).mpi(2).fails(9, words).says(&[&name]);
        sandbox.write(&name, sound);
    }
    sandbox.edit_json("out/metadata.json", |index| index["num_edges"] = 89.into());
    verify(&sandbox).fails(9, &["metadata.json"]);
}

#[test]
fn it_can_follow_publishing_in_one_plan_and_looks_again_on_every_run() {
    let sandbox = Sandbox::new();
    let verify = "[stages.verify]\nop = 'verify'\npartitions = '${out}'\nafter = 'publish'
        inputs = { edges = 'graph.edges', owners = 'owners', node_features = 'graph.node_features' }";
    sandbox
        .write("plan.toml", std::fs::read_to_string(shipped("edge-list.toml")).unwrap() + verify);
    sandbox.write("edges.txt", "1 2\n2 3\n3 1\n4 1\n");
    let run = sandbox.run("plan.toml", "--set parts=2 --set split=[0.5,0.5,0]");
    for publish in ["ran", "reused"] {
        let outcome = run.succeeds();
        assert_eq!(outcome.stage("publish")["status"], publish);
        assert_eq!(outcome.stage("verify")["status"], "ran");
        assert_eq!(outcome.stage("verify")["facts"]["features"], 3);
    }
}

#[test]
fn an_output_without_original_ids_is_refused_and_not_called_different() {
    let sandbox = Graph::shop(2).saved();
    sandbox.dispatch("--set save_orig_eids=false").succeeds();
    verify(&sandbox).fails(3, &["no original ids of edges", "--save-orig-eids"]);
}

#[test]
fn an_array_that_the_index_promises_must_be_there() {
    let sandbox = Graph::shop(2).saved();
    sandbox.dispatch("--set format=graphbolt --set store_eids=false").succeeds();
    verify(&sandbox).succeeds();
    sandbox.edit_json("out/metadata.json", |index| {
        index["shuffle"]["extras"]["edge_ids"] = true.into()
    });
    verify(&sandbox).fails(9, &["partition 0 lacks the edges' ids in CSC order"]);
    sandbox.forget();
    sandbox.dispatch("").succeeds();
    sandbox.edit_json("out/metadata.json", |index| index["shuffle"]["format"] = "coo,csc".into());
    verify(&sandbox).fails(9, &["partition 0 lacks the CSC pointers"]);
}

#[test]
fn it_uses_none_of_the_code_that_numbers_and_lays_out_partitions() {
    let source = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for folder in ["stages/verify", "formats/readback"] {
        for file in files_below(&source.join(folder)) {
            let code = std::fs::read_to_string(&file).unwrap();
            for name in ["::partition::", "Numbering", "find_halo", "Streams", "::output::"] {
                assert!(!code.contains(name), "{} uses {name}", file.display());
            }
        }
    }
}
