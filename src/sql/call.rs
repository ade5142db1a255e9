//! Calls of aggregate functions, from their text.

use sqlparser::dialect::DuckDbDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Tokenizer;

use crate::error::quoted;

/// A function of at most one argument, such as `sum(x)`, `count(*)` or `count`.
pub struct Call {
    pub function: String,
    /// Its text, which may be a column's name as it is, and so need not be SQL.
    pub argument: Option<String>,
}

pub fn parse_call(text: &str) -> Result<Call, String> {
    let text = text.trim();
    let mut tokens = Vec::new();
    // A name that stands as it is may be a fault of syntax. The tokens before that still count.
    let _ = Tokenizer::new(&DuckDbDialect, text).tokenize_with_location_into_buf(&mut tokens);
    let mut parser = Parser::new(&DuckDbDialect).with_tokens_with_locations(tokens);
    let fault =
        || format!("expected a function of a column, such as `sum(x)`, not {}", quoted(text));
    let function = parser.parse_identifier().map_err(|_| fault())?.value;
    if function == text {
        return Ok(Call { function, argument: None });
    }
    let rest = text.strip_prefix(&function).unwrap_or_default().trim_start();
    let argument = rest.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let argument = argument.ok_or_else(fault)?.trim();
    let argument = if matches!(argument, "" | "*") { None } else { Some(argument.to_owned()) };
    Ok(Call { function, argument })
}
