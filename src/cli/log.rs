//! Messages on stderr: plain lines, or JSON. Each is one write, so that ranks do not interleave. On a
//! terminal, a bar takes the place of those about progress.

use std::fmt;
use std::io::{IsTerminal, Write};
use std::sync::OnceLock;
use std::time::Instant;

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

use super::args::{LogFormat, LogLevel};
use super::bar::{self, Bar};
use super::print::printable;
use crate::dataflow::PROGRESS;
use crate::error::Error;

static FORMAT: OnceLock<LogFormat> = OnceLock::new();
static LEVEL: OnceLock<Level> = OnceLock::new();

pub fn start(level: LogLevel, format: LogFormat) {
    let level = match level {
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Info => Level::INFO,
        LogLevel::Warning => Level::WARN,
        LogLevel::Error => Level::ERROR,
    };
    let lines = tracing_subscriber::fmt::layer().with_writer(|| Stderr).with_ansi(false);
    let lines = lines.log_internal_errors(false);
    // What the libraries say of requests may quote a secret.
    let mut ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let mut bar = None;
    let is_dumb = std::env::var("TERM").map_or(true, |terminal| terminal == "dumb");
    if format == LogFormat::Text
        && level == Level::INFO
        && std::io::stderr().is_terminal()
        && !is_dumb
    {
        ours = ours.with_target(PROGRESS, LevelFilter::OFF);
        bar = Some(Bar.with_filter(Targets::new().with_target(PROGRESS, Level::TRACE)));
    }
    let lines = match FORMAT.get_or_init(|| format) {
        LogFormat::Text => lines.event_format(Plain(Instant::now())).boxed(),
        LogFormat::Json => {
            lines.json().flatten_event(true).with_span_list(false).with_target(false).boxed()
        }
    };
    tracing_subscriber::registry().with(lines.with_filter(ours)).with(bar).init();
    LEVEL.get_or_init(|| level);
    // Panics are caught and reported like any failure, once.
    std::panic::set_hook(Box::new(|panic| {
        tracing::debug!("{panic}\n{}", std::backtrace::Backtrace::capture())
    }));
}

/// Shows the error that ends a command.
pub fn report(error: &Error) {
    bar::remove();
    if error.is_interruption() && shows(Level::WARN) {
        tracing::warn!(exit_code = error.exit_code(), "{error}");
    } else {
        tracing::error!(exit_code = error.exit_code(), "{error}");
    }
}

pub fn shows(level: Level) -> bool {
    LEVEL.get().is_some_and(|least| level <= *least)
}

/// Whether the messages are for people, who want tables too.
pub fn shows_blocks() -> bool {
    FORMAT.get() == Some(&LogFormat::Text) && shows(Level::INFO)
}

/// Shows a table, where messages are for people.
pub fn block(text: &str) {
    if shows_blocks() {
        let _ = std::io::stderr().write_all(format!("{}\n", printable(text)).as_bytes());
    }
}

/// Writes to stderr, above the bar if there is one.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        bar::above(|| std::io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

struct Plain(Instant);

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, N> for Plain
{
    fn format_event(
        &self,
        context: &FmtContext<S, N>,
        mut out: Writer,
        event: &Event,
    ) -> fmt::Result {
        match *event.metadata().level() {
            Level::ERROR => write!(out, "error: ")?,
            Level::WARN => write!(out, "warning: ")?,
            _ => write!(out, "[{:6.1}s] ", self.0.elapsed().as_secs_f64())?,
        }
        // Only at this level do ranks other than 0 speak as a rule.
        if let (Level::DEBUG, Some(span)) = (*event.metadata().level(), context.lookup_current()) {
            span.extensions()
                .get::<FormattedFields<N>>()
                .map_or(Ok(()), |rank| write!(out, "{rank} "))?;
        }
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "message" {
                message = format!("{value:?}");
            }
        });
        writeln!(out, "{}", printable(&message))
    }
}
