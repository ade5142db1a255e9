//! Makes a value of each parameter that was pasted into an expression.

use std::ops::Range;

use super::expr::Expr;
use super::parse::{is_expression, parse_list};
use crate::error::quoted;

/// The bytes of an expression that came from a plan's parameter.
pub struct Parameter<'a> {
    pub name: &'a str,
    pub range: Range<usize>,
    /// Whether its text was put together from other parameters, whose quotes cannot be told from
    /// the plan's own.
    pub is_composed: bool,
}

/// What a position in an expression lies within.
#[derive(Clone, Copy, PartialEq)]
enum Within {
    Code,
    Quotes(char),
    LineComment,
    /// Block comments nest, to this depth.
    BlockComment(usize),
}

impl Within {
    fn after(mut self, text: &str) -> Self {
        let mut letters = text.chars().peekable();
        while let Some(letter) = letters.next() {
            let mut then = |next: char| letters.next_if_eq(&next).is_some();
            self = match (self, letter) {
                (Self::Code, '\'' | '"' | '`') => Self::Quotes(letter),
                (Self::Code, '-') if then('-') => Self::LineComment,
                (Self::Code, '/') if then('*') => Self::BlockComment(1),
                // A doubled quote ends the quotes and opens them again.
                (Self::Quotes(quote), _) if letter == quote => Self::Code,
                (Self::LineComment, '\n') => Self::Code,
                (Self::BlockComment(depth), '/') if then('*') => Self::BlockComment(depth + 1),
                (Self::BlockComment(1), '*') if then('/') => Self::Code,
                (Self::BlockComment(depth), '*') if then('/') => Self::BlockComment(depth - 1),
                _ => self,
            };
        }
        self
    }
}

/// The expression in which each parameter is a value. One that is a whole expression stays SQL.
pub fn bind(text: &str, parameters: &[Parameter]) -> Result<String, String> {
    let mut bound = String::new();
    let mut within = Within::Code;
    let mut done = 0;
    for parameter in parameters {
        let Range { start, end } = parameter.range;
        within = within.after(&text[done..start]);
        bound += &text[done..start];
        let value = &text[start..end];
        match within {
            Within::Code => bound += &in_code(parameter, &text[..start], value, &text[end..])?,
            Within::Quotes(quote) => bound += &value.replace(quote, &format!("{quote}{quote}")),
            _ if is_word(value) => bound += value,
            _ => bound.push(' '),
        }
        done = end;
    }
    Ok(bound + &text[done..])
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// A plain name, a number without a sign, or a part of either.
fn is_word(value: &str) -> bool {
    !value.is_empty() && value.chars().all(|letter| is_in_word(letter) || letter == '.')
}

fn is_constant_or_name(expr: &Expr) -> bool {
    match expr {
        Expr::Literal(_) | Expr::Column(_) => true,
        Expr::Cast { value, .. } => matches!(**value, Expr::Literal(_)),
        _ => false,
    }
}

/// What stands for a parameter outside quotes and comments.
fn in_code(
    parameter: &Parameter,
    before: &str,
    value: &str,
    after: &str,
) -> Result<String, String> {
    let is_first = before.trim_start().is_empty();
    let continues_word = before.ends_with(is_in_word) || after.starts_with(is_in_word);
    if is_word(value) || is_first && after.trim().is_empty() || value.is_empty() && continues_word {
        return Ok(value.to_owned());
    }
    let has_comment = Within::Code.after(value) != Within::Code;
    let is_number = value.trim().parse::<f64>().is_ok();
    let list = if is_number || has_comment { None } else { parse_list(value).ok() };
    let is_plain = list.as_ref().is_some_and(|list| list.iter().all(is_constant_or_name));
    if is_number || is_plain && !parameter.is_composed {
        // A sign must not merge with the operator before it, nor bind less tightly than a cast.
        let stands_apart = before.chars().next_back().is_none_or(|last| " \t\n(,".contains(last));
        let is_cast = after.trim_start().starts_with("::");
        let needs_parentheses = value.trim().starts_with(['-', '+']) && (!stands_apart || is_cast);
        return Ok(if needs_parentheses { format!("({value})") } else { value.to_owned() });
    }
    if list.is_none() && !is_expression(value) {
        return Ok(format!(" '{}' ", value.replace('\'', "''")));
    }
    let next_word = after.split_whitespace().next().unwrap_or_default();
    let is_named = next_word.eq_ignore_ascii_case("as");
    if is_first && is_named && !has_comment && !parameter.is_composed {
        return Ok(value.to_owned());
    }
    let name = parameter.name;
    Err(format!(
        "parameter `{name}` is {}, which may be text or SQL; write '${{{name}}}' for text, or make \
         the parameter the whole expression",
        quoted(value)
    ))
}
