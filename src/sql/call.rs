//! Calls of aggregate functions, from their text.

use sqlparser::dialect::DuckDbDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::error::quoted;

/// A function of at most one column, such as `sum(x)`, `count(*)` or `count`.
pub struct Call {
    pub function: String,
    pub column: Option<String>,
}

/// Parses a call. The column's name may stand in double quotes, or just as it is.
pub fn parse_call(text: &str) -> Result<Call, String> {
    let text = text.trim();
    let mut tokens = Vec::new();
    // A name that stands as it is may be a fault of syntax. The tokens before that still count.
    let is_sql =
        Tokenizer::new(&DuckDbDialect, text).tokenize_with_location_into_buf(&mut tokens).is_ok();
    let mut parser = Parser::new(&DuckDbDialect).with_tokens_with_locations(tokens);
    let fault =
        || format!("expected a function of a column, such as `sum(x)`, not {}", quoted(text));
    let function = parser.parse_identifier().map_err(|_| fault())?.value;
    if function == text {
        return Ok(Call { function, column: None });
    }
    let rest = text.strip_prefix(&function).unwrap_or_default().trim_start();
    let argument = rest.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let argument = argument.ok_or_else(fault)?.trim();
    let column = match parser.peek_tokens() {
        _ if matches!(argument, "" | "*") => None,
        [Token::LParen, Token::Word(word), Token::RParen, Token::EOF]
            if is_sql && word.quote_style == Some('"') =>
        {
            Some(word.value)
        }
        _ => Some(argument.to_owned()),
    };
    Ok(Call { function, column })
}
