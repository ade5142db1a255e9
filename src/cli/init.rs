//! `init`: the shipped plans, built into the binary.

use super::args::InitArgs;
use super::print;
use crate::disk::{self, Durability};
use crate::error::{InFile, Result, ensure};

macro_rules! shipped {
    ($name:literal) => {
        ($name, include_str!(concat!("../../plans/", $name)))
    };
}

type File = (&'static str, &'static str);

pub const DISPATCH: File = shipped!("dispatch.toml");

const TEMPLATES: &[(&str, &[File])] = &[
    ("demo", &[shipped!("demo.toml")]),
    ("dispatch", &[DISPATCH]),
    ("partition", &[shipped!("partition.toml")]),
    ("edge-list", &[shipped!("edge-list.toml")]),
    ("restore-order", &[shipped!("restore-order.toml")]),
    ("verify", &[shipped!("verify.toml")]),
    ("degrees", &[shipped!("degrees.toml")]),
    ("sum", &[shipped!("sum.toml")]),
    ("sort", &[shipped!("sort.toml")]),
    ("sweep", &[shipped!("sweep.json"), shipped!("arguments.csv")]),
    ("dgl-tools", &[("dispatch_data.py", include_str!("dispatch_data.py"))]),
];

pub fn names() -> Vec<&'static str> {
    TEMPLATES.iter().map(|(name, _)| *name).collect()
}

pub fn init(args: &InitArgs) -> Result<()> {
    // A JSON string is a Python string too.
    let binary = serde_json::Value::from(
        std::env::current_exe().reading("this program".as_ref())?.to_string_lossy(),
    );
    let files =
        TEMPLATES.iter().filter(|(name, _)| *name == args.template).flat_map(|(_, files)| *files);
    let files: Vec<_> = files
        .map(|(name, text)| {
            (args.dir.join(name), text.replace("\"@BINARY@\"", &binary.to_string()))
        })
        .collect();
    for (path, text) in files.iter().filter(|(path, _)| path.exists() && !args.force) {
        let same = std::fs::read(path).is_ok_and(|found| found == text.as_bytes());
        ensure!(same, Plan, "{} exists and differs; --force replaces it", path.display());
    }
    disk::create_folder(&args.dir, Durability::Unsynced)?;
    files.iter().try_for_each(|(path, text)| {
        disk::replace(path, text.as_bytes(), Durability::Synced)?;
        print(format_args!("wrote {}", path.display()))
    })
}
