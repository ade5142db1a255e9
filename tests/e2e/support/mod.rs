//! A folder to work in, and a way to run the binary there.

pub mod files;
pub mod graph;
mod memory;
mod mpi_settings;
pub mod pause;
pub mod power_cut;
pub mod proxy;
pub mod reference;
pub mod s3;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

/// `scripts/test` names one that is optimised more than the tests are.
pub const BINARY: &str = match option_env!("SHUFFLE") {
    Some(binary) => binary,
    None => env!("CARGO_BIN_EXE_shuffle"),
};

pub fn shipped(plan: &str) -> String {
    format!("{}/plans/{plan}", env!("CARGO_MANIFEST_DIR"))
}

pub struct Sandbox(tempfile::TempDir);

pub type Snapshot = BTreeMap<PathBuf, Vec<u8>>;

impl Sandbox {
    /// In memory where possible: some tests sync many thousands of times.
    pub fn new() -> Self {
        Self(tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    pub fn edit_json(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut value = self.json(name);
        edit(&mut value);
        self.write(name, format!("{value:#}"));
    }

    pub fn exists(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    /// Whether the folder of the default work directories holds none.
    pub fn notes_only_the_latest_run(&self) -> bool {
        let folder = self.path(".shuffle");
        let mut files = files_below(&folder);
        files.sort();
        files == [".gitignore", "latest.txt"].map(|name| folder.join(name))
    }

    /// The folder of the one result that a stage has in a work directory.
    #[track_caller]
    pub fn result(&self, work: &str, stage: &str) -> String {
        let stages = format!("{work}/shuffle-stages");
        let entries = fs::read_dir(self.path(&stages)).unwrap();
        let mut names =
            Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
        names.retain(|name| name.rsplit_once('.').is_some_and(|(own, _)| own == stage));
        assert_eq!(names.len(), 1, "{stage}: {names:?}");
        format!("{stages}/{}", names[0])
    }

    /// The files of a stage's result, or of one of its outputs.
    #[track_caller]
    pub fn stored_files(&self, work: &str, stage: &str, output: &str) -> Vec<PathBuf> {
        files_below(&self.path(&self.result(work, stage)).join(output))
    }

    pub fn remove(&self, name: &str) {
        let _ = fs::remove_file(self.path(name)).or_else(|_| fs::remove_dir_all(self.path(name)));
    }

    pub fn snapshot(&self, folder: &str) -> Snapshot {
        snapshot(&self.path(folder))
    }

    /// The arguments are split at spaces.
    pub fn shuffle(&self, arguments: &str) -> Invocation {
        let arguments = arguments.split_whitespace().map(str::to_owned).collect();
        Invocation {
            folder: self.0.path().to_owned(),
            arguments,
            launcher: Vec::new(),
            environment: Vec::new(),
        }
    }

    pub fn run(&self, plan: &str, arguments: &str) -> Invocation {
        let plan = if self.exists(plan) { plan.to_owned() } else { shipped(plan) };
        self.shuffle("run --json").arg(&plan).args(arguments)
    }

    /// The shipped dispatch plan, from `graph` and `assignment` to `out`.
    pub fn dispatch(&self, arguments: &str) -> Invocation {
        self.run(
            "dispatch.toml",
            "--set graph=graph/metadata.json --set assignment=assignment --set out=out",
        )
        .args(arguments)
    }

    /// Runs stages that are given as TOML.
    pub fn stages(&self, stages: &str) -> Invocation {
        self.write("plan.toml", format!("version = 1\n{stages}"));
        self.run("plan.toml", "")
    }

    /// Removes the output and the work directories.
    pub fn forget(&self) {
        ["out", ".shuffle"].into_iter().for_each(|name| self.remove(name));
    }

    /// The processes that work in this folder.
    pub fn processes(&self) -> Vec<i32> {
        let inside = |entry: fs::DirEntry| {
            let id = entry.file_name().to_str()?.parse().ok()?;
            fs::read_link(entry.path().join("cwd")).ok()?.starts_with(self.0.path()).then_some(id)
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(inside).collect()
    }
}

/// Every file below `root`, but for shuffle's private ones.
pub fn snapshot(root: &Path) -> Snapshot {
    let mut files = Snapshot::new();
    for path in files_below(root) {
        let name = path.strip_prefix(root).unwrap();
        if !name.iter().any(|part| part == ".shuffle") {
            files.insert(name.to_owned(), fs::read(&path).unwrap());
        }
    }
    files
}

pub fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries
        .flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] })
        .collect();
    files.sort();
    files
}

#[track_caller]
pub fn assert_same(found: &Snapshot, expected: &Snapshot) {
    assert_eq!(found.keys().collect::<Vec<_>>(), expected.keys().collect::<Vec<_>>());
    assert!(!expected.is_empty());
    for (name, bytes) in expected {
        assert!(found[name] == *bytes, "{} differs", name.display());
    }
}

/// Far longer than anything takes: it turns a hang into a failure, and measures nothing.
const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn wait_for(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(1).max(start.elapsed() / 50));
    }
}

pub fn signal(process: i32, signal: i32) {
    let process = rustix::process::Pid::from_raw(process);
    let signal = rustix::process::Signal::from_named_raw(signal);
    rustix::process::kill_process(process.unwrap(), signal.unwrap()).unwrap();
}

#[derive(Clone)]
pub struct Invocation {
    folder: PathBuf,
    arguments: Vec<String>,
    launcher: Vec<String>,
    environment: Vec<(String, String)>,
}

impl Invocation {
    pub fn arg(mut self, argument: &str) -> Self {
        self.arguments.push(argument.to_owned());
        self
    }

    pub fn args(self, arguments: &str) -> Self {
        arguments.split_whitespace().fold(self, Self::arg)
    }

    pub fn in_folder(self, folder: &Path) -> Self {
        Self { folder: folder.to_owned(), ..self }
    }

    pub fn threads(self, ranks: usize) -> Self {
        self.args(&format!("--ranks {ranks}"))
    }

    pub fn mpi(self, ranks: usize) -> Self {
        self.under(&["mpirun", "-n", &ranks.to_string()])
    }

    pub fn under(self, launcher: &[&str]) -> Self {
        Self { launcher: launcher.iter().map(|&word| word.to_owned()).collect(), ..self }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.to_owned(), value.to_owned()));
        self
    }

    /// A run whose disk operations are counted commits by no clock, so that it is the same each time.
    pub fn hooks(self, mut hooks: Value) -> Self {
        let is_counted = hooks.get("fault").is_some() || hooks.get("trace").is_some();
        if is_counted && hooks.get("commit_interval").is_none() {
            hooks["commit_interval"] = json!(1e6);
        }
        self.env("SHUFFLE_TEST", &hooks.to_string())
    }

    /// Makes small data take the paths of huge data: many rounds, spills, shards and wide ids.
    pub fn cramped(self) -> Self {
        self.hooks(json!({"batch": 256, "piece": 200, "extent": 64, "hosts": 2, "wide_ids": true, "sharded": true}))
    }

    pub fn start(&self) -> Running {
        let mut words = self
            .launcher
            .iter()
            .map(String::as_str)
            .chain([BINARY])
            .chain(self.arguments.iter().map(String::as_str));
        let logs = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let mut command = Command::new(words.next().unwrap());
        // Nothing may reach a bucket of whoever runs the tests.
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
            command.env_remove(name);
        }
        command
            .args(words)
            .current_dir(&self.folder)
            .envs(mpi_settings::mpi_settings())
            .envs(self.environment.clone())
            .stdin(Stdio::null());
        let child = command
            .stdout(logs[0].reopen().unwrap())
            .stderr(logs[1].reopen().unwrap())
            .spawn()
            .unwrap();
        Running { child, logs }
    }

    pub fn outcome(&self) -> Outcome {
        self.start().finish()
    }

    #[track_caller]
    pub fn succeeds(&self) -> Outcome {
        let outcome = self.outcome();
        assert_eq!(outcome.code, 0, "{:?}\n{}", self.arguments, outcome.stderr);
        outcome
    }

    /// Checks the exit code, and that there is one message, which holds all the words.
    #[track_caller]
    pub fn fails(&self, code: i32, words: &[&str]) -> Outcome {
        let outcome = self.outcome();
        assert_eq!(outcome.code, code, "{words:?}\n{}", outcome.stderr);
        assert_eq!(
            outcome.stderr.lines().filter(|line| line.starts_with("error: ")).count(),
            1,
            "{}",
            outcome.stderr
        );
        outcome.says(words);
        outcome
    }
}

pub struct Running {
    child: Child,
    logs: [tempfile::NamedTempFile; 2],
}

impl Running {
    pub fn id(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.logs[1].path()).unwrap()).into_owned()
    }

    pub fn finish(mut self) -> Outcome {
        wait_for("the run to end", || self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap();
        let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap();
        Outcome {
            code,
            stdout: fs::read_to_string(self.logs[0].path()).unwrap(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn says(&self, words: &[&str]) {
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in:\n{}", self.stderr);
        }
    }

    /// A launcher may print after it.
    pub fn summary(&self) -> Value {
        serde_json::from_str(self.stdout.lines().find(|line| line.starts_with('{')).unwrap())
            .unwrap()
    }

    pub fn stage(&self, name: &str) -> Value {
        self.summary()["stages"]
            .as_array()
            .unwrap()
            .iter()
            .find(|stage| stage["name"] == name)
            .unwrap()
            .clone()
    }

    /// The stages with this status, by name.
    pub fn stages(&self, status: &str) -> Vec<String> {
        let summary = self.summary();
        let stages =
            summary["stages"].as_array().unwrap().iter().filter(|stage| stage["status"] == status);
        let mut names: Vec<_> =
            stages.map(|stage| stage["name"].as_str().unwrap().to_owned()).collect();
        names.sort();
        names
    }
}
