//! JSON, with comments and trailing commas. The values are built straight from the tokens: a syntax
//! tree in between would double their memory, and could not be stopped at a limit.

use jsonc_parser::Scanner;
use jsonc_parser::tokens::Token;
use serde_json::Value;

use super::tree::{Refusal, TABLE_WEIGHT, Tally, Trail};

pub fn parse(text: &str, tally: &mut Tally) -> Result<Value, Refusal> {
    let mut parser = Parser { scanner: Scanner::new(text, &Default::default()), tally };
    let first = parser.next()?.ok_or((0, "the file is empty".to_owned()))?;
    parser.tally.place(Trail::default(), 0, parser.scanner.token_start())?;
    let value = parser.value(first, Trail::default(), 0)?;
    match parser.next()? {
        Some(_) => Err(parser.refuse("more text follows the value")),
        None => Ok(value),
    }
}

struct Parser<'a> {
    scanner: Scanner<'a>,
    tally: &'a mut Tally,
}

impl<'a> Parser<'a> {
    fn refuse(&self, cause: &str) -> Refusal {
        (self.scanner.token_start(), cause.to_owned())
    }

    fn next(&mut self) -> Result<Option<Token<'a>>, Refusal> {
        loop {
            match self.scanner.scan() {
                Ok(Some(Token::CommentLine(_) | Token::CommentBlock(_))) => {}
                Ok(token) => return Ok(token),
                Err(error) => return Err((error.range().start, error.kind().to_string())),
            }
        }
    }

    /// The next token inside the list or object that starts at `opened`.
    fn next_within(&mut self, opened: usize) -> Result<Token<'a>, Refusal> {
        self.next()?.ok_or_else(|| (opened, "the list or object is not closed".to_owned()))
    }

    /// The first token of the next item, unless `close` comes.
    fn next_item(
        &mut self,
        opened: usize,
        close: &Token,
        is_first: bool,
    ) -> Result<Option<Token<'a>>, Refusal> {
        let end_of_last = self.scanner.token_end();
        let mut token = self.next_within(opened)?;
        if !is_first && token != *close {
            if token != Token::Comma {
                return Err((end_of_last, format!("expected a comma or `{}`", close.as_str())));
            }
            token = self.next_within(opened)?;
        }
        Ok((token != *close).then_some(token))
    }

    fn value(&mut self, first: Token, trail: Trail, depth: usize) -> Result<Value, Refusal> {
        let weight = if first == Token::OpenBrace { TABLE_WEIGHT } else { 1 };
        self.tally.count(weight, self.scanner.token_start())?;
        match first {
            Token::String(text) => Ok(text.as_ref().into()),
            // Python writes NaN, which JSON has no number for.
            Token::Number(number) => Ok(number.parse().unwrap_or_else(|_| number.into())),
            Token::Boolean(flag) => Ok(flag.into()),
            Token::Null => Ok(Value::Null),
            Token::OpenBracket => self.list(trail, depth + 1),
            Token::OpenBrace => self.object(trail, depth + 1),
            _ => Err(self.refuse("expected a value")),
        }
    }

    fn list(&mut self, trail: Trail, depth: usize) -> Result<Value, Refusal> {
        let opened = self.scanner.token_start();
        let mut items = Vec::with_capacity(1);
        while let Some(token) = self.next_item(opened, &Token::CloseBracket, items.is_empty())? {
            let trail = trail.then_item(items.len());
            self.tally.place(trail, depth, self.scanner.token_start())?;
            let item = self.value(token, trail, depth)?;
            items.push(item);
        }
        items.shrink_to_fit();
        Ok(Value::Array(items))
    }

    fn object(&mut self, trail: Trail, depth: usize) -> Result<Value, Refusal> {
        let opened = self.scanner.token_start();
        let mut entries = serde_json::Map::new();
        while let Some(token) = self.next_item(opened, &Token::CloseBrace, entries.is_empty())? {
            let Token::String(key) = token else {
                return Err(self.refuse("expected a key in quotes"));
            };
            if entries.contains_key(key.as_ref()) {
                return Err(self.refuse(&format!("the key `{key}` stands twice")));
            }
            let trail = trail.then(&key);
            self.tally.count(1, self.scanner.token_start())?;
            self.tally.place(trail, depth, self.scanner.token_start())?;
            if self.next_within(opened)? != Token::Colon {
                return Err(self.refuse("expected a colon after the key"));
            }
            let first = self.next_within(opened)?;
            entries.insert(key.into_owned(), self.value(first, trail, depth)?);
        }
        Ok(Value::Object(entries))
    }
}
