//! The live progress bar of a terminal, which follows the events about progress.

use std::fmt::Debug;
use std::sync::Mutex;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

use super::print::printable;

const STARTING: &str = "{spinner} {prefix}";
const WORKING: &str = "{spinner} {prefix}: {msg} {wide_bar} {percent:>3}%, {eta} left";

/// It exists from the first stage to the end of the run.
static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

fn current() -> Option<ProgressBar> {
    BAR.lock().ok()?.clone()
}

/// Lets `print` write whole lines above the bar.
pub fn above<T>(print: impl FnOnce() -> T) -> T {
    match current() {
        Some(bar) => bar.suspend(print),
        None => print(),
    }
}

pub fn remove() {
    if let Some(bar) = BAR.lock().ok().and_then(|mut bar| bar.take()) {
        bar.finish_and_clear();
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are constants")
}

/// The fields of the events that the bar shows.
#[derive(Default)]
struct Fields {
    stage: String,
    group: Option<String>,
    position: Option<u64>,
    stages: u64,
    phase: Option<String>,
    done: u64,
    total: u64,
    is_first: bool,
}

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        match field.name() {
            "position" => self.position = Some(value),
            "stages" => self.stages = value,
            "done" => self.done = value,
            "total" => self.total = value,
            _ => {}
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "stage" => self.stage = printable(value),
            "group" => self.group = Some(printable(value)),
            "phase" => self.phase = Some(printable(value)),
            _ => {}
        }
    }

    fn record_bool(&mut self, _: &Field, value: bool) {
        self.is_first = value;
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}

pub struct Bar;

impl<S: Subscriber> Layer<S> for Bar {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let Ok(mut bar) = BAR.lock() else { return };
        if let Some(position) = fields.position {
            let bar = bar.get_or_insert_with(|| {
                let bar = ProgressBar::new_spinner();
                bar.enable_steady_tick(Duration::from_millis(120));
                bar
            });
            let name = fields.group.unwrap_or(fields.stage);
            bar.set_style(style(STARTING));
            bar.set_prefix(format!("[{}/{}] {name}", position + 1, fields.stages));
        } else if let (Some(phase), Some(bar)) = (fields.phase, &*bar) {
            if fields.is_first {
                bar.reset();
                bar.set_style(style(WORKING));
                bar.set_message(phase);
            }
            // Some phases only guess how much they have to do.
            bar.set_length(fields.total.max(fields.done + 1));
            bar.set_position(fields.done);
        }
    }
}
