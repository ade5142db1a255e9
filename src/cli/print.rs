//! Results on stdout.

use std::fmt::Display;
use std::io::Write;

use crate::error::{Error, Result};

/// Prints a command's result. A reader that has gone, as `head` does, is no error.
pub fn print(text: impl Display) -> Result<()> {
    match std::io::stdout().write_all(format!("{text}\n").as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::from(error).within("cannot write to stdout"))
        }
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string(value).map_err(Error::other)?)
}

/// Names from users' files must not steer the terminal.
pub fn printable(text: &str) -> String {
    let shown = |letter: char| match letter.is_control() && letter != '\n' {
        true => letter.escape_default().to_string(),
        false => letter.to_string(),
    };
    text.chars().map(shown).collect()
}
