//! Conditions and lists of columns, from their text.

use sqlparser::ast;
use sqlparser::dialect::DuckDbDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::constants::{Parsed, unsupported};
use super::expr::Expr;
use super::translate::{Translator, plain_name};
use crate::error::quoted;

/// Not counting constants and commas. A chain of operators nests as deep as it is long.
const MOST_WORDS: usize = 2000;
const DEEPEST_NESTING: usize = 40;
/// The parser reads a keyword as a name where this limit stops it, and then reports a fault of
/// syntax. So it lies well beyond the limits that are checked here and in the translator.
const DEEPEST_RECURSION: usize = 400;

/// One entry of a list of columns.
#[derive(Clone)]
pub enum Item {
    /// `*`
    All { except: Vec<String> },
    /// A column that keeps its name has none here.
    One { expr: Expr, name: Option<String> },
}

/// How deep parentheses, `CASE` and runs of `NOT` nest.
fn nesting(tokens: &[TokenWithSpan]) -> usize {
    let mut depth = 0usize;
    let mut negations = 0;
    let mut deepest = 0;
    for token in tokens {
        let keyword = if let Token::Word(word) = &token.token { Some(word.keyword) } else { None };
        match (&token.token, keyword) {
            (Token::Whitespace(_), _) => continue,
            (Token::LParen, _) | (_, Some(Keyword::CASE)) => depth += 1,
            (Token::RParen, _) | (_, Some(Keyword::END)) => depth = depth.saturating_sub(1),
            _ => {}
        }
        negations = if keyword == Some(Keyword::NOT) { negations + 1 } else { 0 };
        deepest = deepest.max(depth + negations);
    }
    deepest
}

pub(super) fn parse<T>(
    text: &str,
    read: impl FnOnce(&mut Parser) -> Result<T, ParserError>,
) -> Parsed<T> {
    let tokens = Tokenizer::new(&DuckDbDialect, text).tokenize_with_location();
    let tokens = tokens.map_err(|cause| cause.to_string())?;
    let is_constant = |token: &Token| {
        matches!(
            token,
            Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_)
        )
    };
    if tokens.iter().filter(|token| !is_constant(&token.token)).count() > MOST_WORDS {
        return Err(format!("it has more than the limit of {MOST_WORDS} words and operators"));
    }
    let too_deep = || format!("it is nested deeper than the limit of {DEEPEST_NESTING} levels");
    if nesting(&tokens) > DEEPEST_NESTING {
        return Err(too_deep());
    }
    let mut parser = Parser::new(&DuckDbDialect)
        .with_recursion_limit(DEEPEST_RECURSION)
        .with_tokens_with_locations(tokens);
    let parsed =
        read(&mut parser).and_then(|parsed| parser.expect_token(&Token::EOF).map(|_| parsed));
    parsed.map_err(|cause| match cause {
        ParserError::RecursionLimitExceeded => too_deep(),
        ParserError::ParserError(cause) | ParserError::TokenizerError(cause) => {
            format!("this is not SQL: {}", cause.replace("EOF", "the end"))
        }
    })
}

/// The parser's tree is quoted and dropped by recursion, in frames of several KiB for each word.
pub(super) fn on_a_deep_stack<T: Send>(work: impl FnOnce() -> Parsed<T> + Send) -> Parsed<T> {
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().stack_size(MOST_WORDS * (64 << 10));
        let thread = builder.spawn_scoped(scope, work).map_err(|cause| cause.to_string())?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

pub fn parse_condition(text: &str) -> Parsed<Expr> {
    on_a_deep_stack(|| Translator::default().expr(&parse(text, |parser| parser.parse_expr())?))
}

/// Expressions with commas between them.
pub(super) fn parse_list(text: &str) -> Parsed<Vec<Expr>> {
    on_a_deep_stack(|| {
        let list = parse(text, |parser| parser.parse_comma_separated(Parser::parse_expr))?;
        let mut translator = Translator::default();
        list.iter().map(|sql| translator.expr(sql)).collect()
    })
}

/// Whether the text has the syntax of an expression, even of one that cannot be computed.
pub(super) fn is_expression(text: &str) -> bool {
    on_a_deep_stack(|| parse(text, |parser| parser.parse_expr()).map(drop)).is_ok()
}

/// One item, or several with commas.
pub fn parse_items(text: &str) -> Parsed<Vec<Item>> {
    on_a_deep_stack(|| items_of(text))
}

fn items_of(text: &str) -> Parsed<Vec<Item>> {
    let items = parse(text, |parser| parser.parse_comma_separated(Parser::parse_select_item))?;
    let mut translator = Translator::default();
    let item = |item: &ast::SelectItem| match item {
        ast::SelectItem::UnnamedExpr(sql) => match translator.expr(sql)? {
            expr @ Expr::Column(_) => Ok(Item::One { expr, name: None }),
            _ => Err(format!(
                "{} needs a name: add AS and one, or put a column's name in double quotes",
                quoted(sql.to_string())
            )),
        },
        ast::SelectItem::ExprWithAlias { expr, alias } => {
            Ok(Item::One { expr: translator.expr(expr)?, name: Some(alias.value.clone()) })
        }
        ast::SelectItem::Wildcard(options) => all_columns(options).ok_or_else(|| unsupported(item)),
        other => Err(unsupported(other)),
    };
    items.iter().map(item).collect()
}

fn all_columns(options: &ast::WildcardAdditionalOptions) -> Option<Item> {
    let others = ast::WildcardAdditionalOptions { opt_exclude: None, ..options.clone() };
    let names = match &options.opt_exclude {
        _ if others != ast::WildcardAdditionalOptions::default() => return None,
        None => &[],
        Some(ast::ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
        Some(ast::ExcludeSelectItem::Multiple(names)) => &names[..],
    };
    Some(Item::All { except: names.iter().map(plain_name).collect::<Option<_>>()? })
}
