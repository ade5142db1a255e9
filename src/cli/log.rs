//! Messages on stderr: plain lines, or JSON. Each is one write, so that ranks do not interleave.

use std::fmt;
use std::io::Write;
use std::sync::OnceLock;
use std::time::Instant;

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

use super::args::{LogFormat, LogLevel};
use crate::error::Error;

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

pub fn start(level: LogLevel, format: LogFormat) {
    let level = match level {
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Info => Level::INFO,
        LogLevel::Warning => Level::WARN,
        LogLevel::Error => Level::ERROR,
    };
    let builder = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(level)
        .with_ansi(false)
        .log_internal_errors(false);
    // What the libraries say of requests may quote a secret.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    match FORMAT.get_or_init(|| format) {
        LogFormat::Text => builder.event_format(Plain(Instant::now())).finish().with(ours).init(),
        LogFormat::Json => {
            let json = builder.json().flatten_event(true).with_span_list(false).with_target(false);
            json.finish().with(ours).init()
        }
    }
    // Panics are caught and reported like any failure, once.
    std::panic::set_hook(Box::new(|panic| {
        tracing::debug!("{panic}\n{}", std::backtrace::Backtrace::capture())
    }));
}

/// Shows the error that ends a command.
pub fn report(error: &Error) {
    if error.is_interruption() && tracing::enabled!(Level::WARN) {
        tracing::warn!(exit_code = error.exit_code(), "{error}");
    } else {
        tracing::error!(exit_code = error.exit_code(), "{error}");
    }
}

/// Shows a table, where messages are for people.
pub fn block(text: &str) {
    if FORMAT.get() == Some(&LogFormat::Text) && tracing::enabled!(Level::INFO) {
        let _ = std::io::stderr().write_all(format!("{}\n", printable(text)).as_bytes());
    }
}

/// Names from users' files must not steer the terminal.
pub fn printable(text: &str) -> String {
    let shown = |letter: char| match letter.is_control() && letter != '\n' {
        true => letter.escape_default().to_string(),
        false => letter.to_string(),
    };
    text.chars().map(shown).collect()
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
