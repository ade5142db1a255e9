//! Builds the MPI driver (`src/comm/mpi/driver`) once for each family of MPI whose `mpi.h` is found.
//!
//! The `mpi` crate is bound to one family when it is compiled, and needs libclang. So it is compiled
//! by a cargo of its own, and a machine without those gets a build that runs on threads alone.

use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Lists `mpicc` programs, separated by colons, in place of the search. Each must give a driver.
const COMPILERS_VARIABLE: &str = "SHUFFLE_MPICC";

/// Each family's constant in the generated file, and a macro that only its `mpi.h` defines.
const FAMILIES: [(&str, &str); 2] = [("OPEN_MPI", "OMPI_MAJOR_VERSION"), ("MPICH", "MPICH_NAME")];

const SOURCES: [&str; 2] = ["src/comm/mpi/driver/lib.rs", "src/comm/mpi/interface.rs"];

const MANIFEST: &str = r#"
[package]
name = "driver"
edition = "2024"

[workspace]

[dependencies]
mpi = { version = "0.8.2", default-features = false }

[profile.release]
lto = true
panic = "abort"
strip = true

[lib]
crate-type = ["cdylib"]
"#;

fn main() -> Result<()> {
    println!("cargo::rerun-if-env-changed={COMPILERS_VARIABLE}");
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
    }
    let given = env::var_os(COMPILERS_VARIABLE);
    let compilers = match &given {
        Some(list) if list.is_empty() => Vec::new(),
        Some(list) => env::split_paths(list).collect(),
        None => usual_compilers(),
    };
    let mut headers = Vec::new();
    for compiler in compilers {
        match Header::of(&compiler) {
            Ok(header) => headers.push(header),
            Err(cause) if given.is_some() => fail(&format!("{}: {cause}", compiler.display())),
            Err(_) => {}
        }
    }

    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut code = String::new();
    let mut has_driver = false;
    for (family, _) in FAMILIES {
        let header = headers.iter().find(|header| header.family == family);
        let value = match header.map(|header| driver(header, &out)) {
            Some(Ok(library)) => {
                has_driver = true;
                let copy = out.join(format!("{family}.so"));
                fs::copy(library, &copy)?;
                format!("Ok(include_bytes!({copy:?}))")
            }
            Some(Err(cause)) if given.is_some() => {
                fail(&format!("no driver for {family}: {cause}"))
            }
            Some(Err(cause)) => format!("Err({:?})", cause.to_string()),
            None => r#"Err("its mpi.h was not found")"#.to_owned(),
        };
        code += &format!("const {family}: Embedded = {value};\n");
    }
    if !has_driver && given.is_none() {
        println!("cargo::warning=this build will not run under mpirun; see docs/cluster.md");
    }
    Ok(fs::write(out.join("mpi_drivers.rs"), code)?)
}

fn fail(message: &str) -> ! {
    eprintln!("{COMPILERS_VARIABLE}: {message}");
    std::process::exit(1)
}

/// The system's compilers come first, then those that `scripts/other-mpis` installs.
fn usual_compilers() -> Vec<PathBuf> {
    let mut compilers = Vec::from_iter(env::var_os("MPICC").map(PathBuf::from));
    compilers.extend(["mpicc", "mpicc.openmpi", "mpicc.mpich"].map(PathBuf::from));
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    if let Some(cache) = cache.or(env::home_dir().map(|home| home.join(".cache"))) {
        compilers
            .extend(["openmpi5", "mpich"].map(|n| cache.join(format!("shuffle/{n}/bin/mpicc"))));
    }
    compilers
}

/// The `mpi.h` of an installation.
#[derive(Hash)]
struct Header {
    family: &'static str,
    folder: PathBuf,
    text: String,
}

impl Header {
    fn of(compiler: &Path) -> Result<Self> {
        let shown = String::from_utf8(Command::new(compiler).arg("-show").output()?.stdout)?;
        let folders = shown.split_whitespace().filter_map(|word| word.strip_prefix("-I"));
        for folder in folders.chain(["/usr/include"]) {
            let folder = PathBuf::from(folder.trim_matches(['"', '\'']));
            if let Ok(text) = fs::read_to_string(folder.join("mpi.h"))
                && let Some((family, _)) = FAMILIES.iter().find(|(_, mark)| text.contains(mark))
            {
                return Ok(Self { family, folder, text });
            }
        }
        Err("it names no mpi.h of Open MPI, MPICH or their kin".into())
    }
}

/// Returns the path of the driver for a header, and compiles it unless an earlier build has.
fn driver(header: &Header, out: &Path) -> Result<PathBuf> {
    // `check`, `clippy`, `build` and `test` may each have an `out` of their own, and share this.
    let folder = out.ancestors().nth(2).ok_or("OUT_DIR is too short")?.join("shuffle-mpi-driver");
    fs::create_dir_all(&folder)?;
    let lock = fs::File::create(folder.join("lock"))?;
    // Some clusters' file systems have no locks.
    let _ = lock.lock();

    let versions = fs::read("Cargo.lock")?;
    let mut key = DefaultHasher::new();
    (header, MANIFEST, &versions, fs::read(SOURCES[0])?, fs::read(SOURCES[1])?).hash(&mut key);
    let library = folder.join(format!("{:016x}.so", key.finish()));
    if !library.exists() {
        let source = fs::canonicalize(SOURCES[0])?;
        fs::write(folder.join("Cargo.toml"), format!("{MANIFEST}path = {source:?}\n"))?;
        fs::write(folder.join("Cargo.lock"), versions)?;
        let draft = library.with_extension("draft");
        fs::copy(compile(header, &folder)?, &draft)?;
        fs::rename(draft, &library)?;
    }
    Ok(library)
}

/// Compiles the package in `folder`, and returns the library's path.
fn compile(header: &Header, folder: &Path) -> Result<PathBuf> {
    // This stand-in for `mpicc` names no library, so the driver binds to the one that is loaded.
    let mpicc = folder.join("mpicc");
    let script = r#"#!/bin/sh
        [ "$1" != -show ] || exec echo "'-I$MPI_INCLUDE'"
        exec ${CC:-cc} "-I$MPI_INCLUDE" "$@""#;
    fs::write(&mpicc, script)?;
    fs::set_permissions(&mpicc, fs::Permissions::from_mode(0o755))?;
    // Where libclang is installed without its own `stddef.h`, the C compiler's serves.
    let own_headers = Command::new("cc").arg("-print-file-name=include").output()?.stdout;
    let clang_arguments = format!(
        "{} -idirafter '{}'",
        env::var("BINDGEN_EXTRA_CLANG_ARGS").unwrap_or_default(),
        String::from_utf8(own_headers)?.trim()
    );

    let target = env::var("TARGET")?;
    let cargo = |arguments: &str| -> Result<()> {
        let mut command = Command::new(env::var("CARGO")?);
        command.args(arguments.split(' ')).args(["--target", &target]).current_dir(folder);
        for name in [
            "RUSTC_WORKSPACE_WRAPPER",
            "CARGO_ENCODED_RUSTFLAGS",
            "MPI_PKG_CONFIG",
            "CRAY_MPICH_DIR",
        ] {
            command.env_remove(name);
        }
        command
            .env("CARGO_TARGET_DIR", folder.join("target"))
            .env("CARGO_BUILD_BUILD_DIR", folder.join("target"))
            .env("CARGO_TERM_COLOR", "never")
            .env("MPICC", &mpicc)
            .env("MPI_INCLUDE", &header.folder)
            .env("BINDGEN_EXTRA_CLANG_ARGS", &clang_arguments);
        run(&mut command)
    };
    cargo("fetch --offline").or_else(|_| cargo("fetch"))?;
    // `mpi-sys` does not notice that it is given another header.
    cargo("clean --offline --release --package mpi-sys")?;
    cargo("build --offline --release")?;
    Ok(folder.join(format!("target/{target}/release/libdriver.so")))
}

/// Runs cargo. The error is one line, and the whole log goes to this script's own.
fn run(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    eprint!("{log}");
    if output.status.success() {
        Ok(())
    } else if log.contains("Unable to find libclang") {
        Err("libclang was not found".into())
    } else {
        let line = log.lines().find_map(|line| line.strip_prefix("error"));
        Err(format!("cargo failed{}", line.unwrap_or_default()).into())
    }
}
