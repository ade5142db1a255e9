//! TOML. Its parser takes the whole text at once, so the tokens are counted beforehand.

use serde_json::{Map, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use toml_parser::lexer::TokenKind;

use super::tree::{Refusal, TABLE_WEIGHT, Tally, Trail};

/// The parser also holds every space, comma and line end.
const MOST_TOKENS: usize = 2_500_000;

pub fn parse(text: &str, tally: &mut Tally) -> Result<Value, Refusal> {
    count(text, tally)?;
    let table = DeTable::parse(text)
        .map_err(|error| (error.span().map_or(0, |span| span.start), error.message().to_owned()))?;
    let root = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
    tally.place(Trail::default(), 0, root.span().start)?;
    convert(root, Trail::default(), 0, tally)
}

fn count(text: &str, tally: &mut Tally) -> Result<(), Refusal> {
    // One dot is that of a number, unless `=` follows. Any other makes a table.
    let mut dotted = false;
    for (number, token) in toml_parser::Source::new(text).lex().enumerate() {
        let offset = token.span().start();
        if number == MOST_TOKENS {
            let cause = format!("more than the limit of {MOST_TOKENS} words, signs and line ends");
            return Err((offset, cause));
        }
        let weight = match token.kind() {
            TokenKind::Whitespace => continue,
            TokenKind::Dot | TokenKind::Equals if dotted => TABLE_WEIGHT + 1,
            TokenKind::LeftCurlyBracket => TABLE_WEIGHT,
            // It may open a table.
            TokenKind::LeftSquareBracket => TABLE_WEIGHT,
            TokenKind::Atom => usize::from(!dotted),
            kind => usize::from(kind.encoding().is_some()),
        };
        let is_word = token.kind() == TokenKind::Atom || token.kind().encoding().is_some();
        dotted = token.kind() == TokenKind::Dot || dotted && is_word;
        tally.count(weight, offset)?;
    }
    Ok(())
}

/// Takes the parser's tree apart as it goes, so that the two are not held side by side.
fn convert(
    node: Spanned<DeValue>,
    trail: Trail,
    depth: usize,
    tally: &mut Tally,
) -> Result<Value, Refusal> {
    let offset = node.span().start;
    let out_of_range = |text: &str| (offset, format!("the number {text} is out of range"));
    Ok(match node.into_inner() {
        DeValue::String(text) => text.as_ref().into(),
        DeValue::Integer(number) => {
            let value = i64::from_str_radix(number.as_str(), number.radix());
            value.map_err(|_| out_of_range(number.as_str()))?.into()
        }
        DeValue::Float(number) => {
            let value = number.as_str().parse().ok().and_then(serde_json::Number::from_f64);
            value.ok_or_else(|| out_of_range(number.as_str()))?.into()
        }
        DeValue::Boolean(flag) => flag.into(),
        DeValue::Datetime(time) => time.to_string().into(),
        DeValue::Array(items) => {
            let mut values = Vec::with_capacity(items.len());
            for item in items {
                let trail = trail.then_item(values.len());
                tally.place(trail, depth + 1, item.span().start)?;
                values.push(convert(item, trail, depth + 1, tally)?);
            }
            Value::Array(values)
        }
        DeValue::Table(table) => {
            let mut values = Map::with_capacity(table.len());
            for (key, item) in table {
                let trail = trail.then(key.get_ref());
                tally.place(trail, depth + 1, key.span().start)?;
                values.insert(key.into_inner().into(), convert(item, trail, depth + 1, tally)?);
            }
            Value::Object(values)
        }
    })
}
