//! `init`: the shipped plans, built into the binary.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use clap::Args;

use super::print::print;
use super::propose::propose;
use crate::disk::{self, Durability};
use crate::error::{InFile, Result, ensure, error};
use crate::plan::shipped;

macro_rules! tool {
    ($name:literal) => {
        ($name, include_str!(concat!("dgl_tools/", $name)))
    };
}

type File = (&'static str, &'static str);

const TOOLS: &str = "dgl-tools";
const DATABASE: &str = "database";

#[derive(Args)]
pub struct InitArgs {
    /// What to write
    #[arg(value_parser = names())]
    pub template: String,
    /// Where to write it, by default here. For `database`: a folder of tables, for which a plan is
    /// proposed and written here
    pub dir: Option<PathBuf>,
    /// Replace files that are there
    #[arg(long)]
    pub force: bool,
}

fn names() -> Vec<&'static str> {
    shipped::names().chain([TOOLS]).collect()
}

fn files_of(template: &str) -> Vec<File> {
    let mut files = Vec::from_iter(shipped::find(template));
    if template == "sweep" {
        files.push(("arguments.csv", include_str!("../../plans/arguments.csv")));
    } else if template == "purchases" {
        files.extend([
            ("shop/buys/sample.csv", include_str!("../../plans/shop/buys/sample.csv")),
            ("shop/users/sample.csv", include_str!("../../plans/shop/users/sample.csv")),
            ("shop/spend/sample.csv", include_str!("../../plans/shop/spend/sample.csv")),
        ]);
    } else if template == "recommender" {
        files.extend([
            ("sales/web.csv", include_str!("../../plans/sales/web.csv")),
            ("sales/store.csv", include_str!("../../plans/sales/store.csv")),
        ]);
    } else if template == DATABASE {
        files.extend([
            ("tables/users.csv", include_str!("../../plans/tables/users.csv")),
            ("tables/products.csv", include_str!("../../plans/tables/products.csv")),
            ("tables/orders.csv", include_str!("../../plans/tables/orders.csv")),
        ]);
    } else if template == TOOLS {
        files.extend([
            tool!("dispatch_data.py"),
            tool!("gpartition.py"),
            tool!("pm_dglpart"),
            tool!("distpartitioning/parmetis_preprocess.py"),
            tool!("distpartitioning/parmetis_postprocess.py"),
        ]);
        let plan = shipped::find("partition");
        files.extend(plan.map(|(_, text)| ("distpartitioning/partition.toml", text)));
    }
    files
}

pub fn init(args: &InitArgs) -> Result<()> {
    // A JSON string is a Python string too.
    let binary = serde_json::Value::from(
        std::env::current_exe().reading("this program".as_ref())?.to_string_lossy(),
    );
    let dir = args.dir.clone().unwrap_or(".".into());
    let dir = disk::join("".as_ref(), &dir).map_err(|cause| error!(Plan, "{cause}"))?;
    let mut files = Vec::new();
    if args.template == DATABASE && args.dir.is_some() {
        files.push((PathBuf::from("./database.toml"), propose(&dir)?));
    } else {
        for (name, text) in files_of(&args.template) {
            files.push((dir.join(name), text.replace("\"@BINARY@\"", &binary.to_string())));
        }
    }
    for (path, text) in files.iter().filter(|_| !args.force) {
        let same = || disk::read_own(path).is_ok_and(|found| found == text.as_bytes());
        ensure!(
            !disk::exists(path)? || same(),
            Plan,
            "{} exists and differs; --force replaces it",
            path.display()
        );
    }
    files.iter().try_for_each(|(path, text)| {
        disk::create_folder(disk::parent(path), Durability::Unsynced)?;
        disk::replace(path, text.as_bytes(), Durability::Synced)?;
        if text.starts_with("#!") && disk::properties(path).is_posix {
            std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).writing(path)?;
        }
        print(format_args!("wrote {}", path.display()))
    })
}
