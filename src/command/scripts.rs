//! The scripts that a command names. An edit to one makes its results stale.

use std::collections::BTreeSet;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::code::program_name;

/// The endings of code and of configuration. A file with another may be the command's output.
const ENDINGS: [&str; 22] = [
    "py", "sh", "bash", "zsh", "r", "pl", "rb", "js", "mjs", "ts", "jl", "lua", "awk", "sed",
    "sql", "jar", "php", "yaml", "yml", "toml", "ini", "cfg",
];

/// The scripts that a `command` which works in `dir` names, also within a shell's code.
pub fn named_by(command: &[String], dir: &Path) -> BTreeSet<PathBuf> {
    let is_between_words = |letter: char| letter.is_whitespace() || "\"';|&<()=".contains(letter);
    let words = command.iter().flat_map(|argument| argument.split(is_between_words));
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
    let mut scripts = BTreeSet::new();
    for word in command.iter().map(String::as_str).chain(words.iter().copied()) {
        let path = within(dir, word);
        // A compiled program counts only if it is the user's own: a new host may have a newer system.
        if is_script(&path) || path.starts_with(dir) && is_executable(&path) {
            scripts.insert(path);
        }
    }
    if words.iter().any(|word| program_name(word) == "python") {
        for pair in words.windows(2).filter(|pair| pair[0] == "-m") {
            let module = pair[1].replace('.', "/");
            let files = [format!("{module}.py"), format!("{module}/__main__.py")];
            scripts.extend(files.iter().map(|file| within(dir, file)).filter(|at| at.is_file()));
        }
    }
    scripts.extend(on_the_path(&command[0]).filter(|program| is_script(program)));
    scripts
}

/// The whole path of a file that a command which works in `dir` names.
pub fn within(dir: &Path, file: &str) -> PathBuf {
    dir.join(file).components().collect()
}

fn on_the_path(program: &str) -> Option<PathBuf> {
    if program.contains('/') {
        return None;
    }
    let folders = std::env::var_os("PATH")?;
    let found =
        std::env::split_paths(&folders).map(|at| at.join(program)).find(|at| is_executable(at));
    found.filter(|path| path.to_str().is_some())
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

fn is_script(path: &Path) -> bool {
    if !path.is_file() {
        return false;
    }
    let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let mut start = [0; 2];
    let is_read =
        std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    ENDINGS.contains(&ending.as_str()) || is_read && start == *b"#!"
}
