//! Holding a run at a chosen disk operation.

use serde_json::{Value, json};

use super::{Invocation, Outcome, Sandbox, signal, wait_for};

impl Sandbox {
    /// Runs with a trace in the folder `trace`, going on with any that is there. Returns its lines.
    pub fn traced(&self, run: &Invocation, mut hooks: Value) -> Vec<String> {
        std::fs::create_dir_all(self.path("trace")).unwrap();
        self.renumber_trace();
        hooks["trace"] = json!(self.path("trace"));
        run.clone().hooks(hooks).succeeds();
        self.text("trace/log").lines().map(str::to_owned).collect()
    }

    /// Frees the low numbers, with which every run starts, and which name the files it destroys.
    fn renumber_trace(&self) {
        const SHIFT: u64 = 1 << 20;
        let mut log = String::new();
        for line in std::fs::read_to_string(self.path("trace/log")).unwrap_or_default().lines() {
            let (number, operation): (u64, Value) = serde_json::from_str(line).unwrap();
            let destroyed = |number: u64| self.path(&format!("trace/{number}"));
            if destroyed(number).exists() {
                std::fs::rename(destroyed(number), destroyed(number + SHIFT)).unwrap();
            }
            log += &format!("{}\n", json!([number + SHIFT, operation]));
        }
        self.write("trace/log", log);
    }

    /// The number of the `nth` operation of a fresh run whose line in the trace has all the words.
    pub fn operation(&self, run: &Invocation, hooks: Value, words: &[&str], nth: usize) -> Value {
        let log = self.traced(run, hooks);
        let mut lines = log.iter().filter(|line| words.iter().all(|word| line.contains(word)));
        self.remove("trace");
        self.forget();
        serde_json::from_str::<Value>(lines.nth(nth).unwrap()).unwrap()[0].clone()
    }
}

/// A field of what the kernel says of a process; empty if that is gone.
pub fn process_status(process: i32, field: &str) -> String {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.unwrap_or_default().trim().to_owned()
}

impl Invocation {
    /// Stops the run before operation `at`, for as long as `meanwhile` takes.
    pub fn paused(&self, mut hooks: Value, at: &Value, meanwhile: impl FnOnce()) -> Outcome {
        hooks["fault"] = json!([at, {"signal": libc::SIGSTOP}]);
        let running = self.clone().hooks(hooks).start();
        wait_for("the run to stop", || process_status(running.id(), "State").starts_with('T'));
        meanwhile();
        signal(running.id(), libc::SIGCONT);
        running.finish()
    }
}
