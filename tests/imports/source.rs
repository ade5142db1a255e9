//! Finds the paths that one Rust file names.

use std::collections::BTreeMap;

/// The segments of a path, such as `crate::comm::Comm`.
pub type ItemPath<'a> = Vec<&'a str>;

/// What a file names outside its unit tests.
#[derive(Default)]
pub struct Source<'a> {
    /// The names that `use` brings into scope, public or not.
    pub aliases: BTreeMap<&'a str, Vec<ItemPath<'a>>>,
    /// The paths in its code and in its private `use`s. A re-export alone is no mention.
    pub mentions: Vec<ItemPath<'a>>,
    /// The modules that are written out within it, such as a prelude.
    pub inline_modules: Vec<(&'a str, Source<'a>)>,
    /// The modules in other files that it declares for unit tests alone.
    pub test_modules: Vec<&'a str>,
}

impl<'a> Source<'a> {
    pub fn parse(text: &'a str) -> Self {
        Self::of_tokens(&tokens(text))
    }

    fn of_tokens(mut rest: &[&'a str]) -> Self {
        let mut source = Self::default();
        let mut is_public = false;
        while !rest.is_empty() {
            let was_public = std::mem::take(&mut is_public);
            rest = match rest {
                ["#", "[", "cfg", "(", "test", ")", "]", item @ ..] => {
                    if let ["mod", name, ";", ..] = item {
                        source.test_modules.push(name);
                    }
                    after_item(item)
                }
                ["pub", "(", _, ")", after @ ..] | ["pub", after @ ..] => {
                    is_public = true;
                    after
                }
                ["mod", name, "{", body @ ..] => {
                    let after = after_item(rest);
                    let module = Self::of_tokens(&body[..body.len() - after.len()]);
                    source.inline_modules.push((name, module));
                    after
                }
                ["use", "<", after @ ..] => after,
                ["use", tree @ ..] => source.use_tree(Vec::new(), tree, was_public),
                // These are declarations, fields and methods.
                [".", ".", after @ ..] | ["mod" | "fn" | "." | "::", _, after @ ..] => after,
                [_, ":", after @ ..] => after,
                [mark, after @ ..] if !mark.starts_with(char::is_alphabetic) => after,
                _ => {
                    let mut path = vec![rest[0]];
                    rest = &rest[1..];
                    while let ["::", segment, after @ ..] = rest {
                        path.push(segment);
                        rest = after;
                    }
                    source.mentions.push(path);
                    rest
                }
            };
        }
        source
    }

    /// Reads one branch of a `use`, and returns the tokens after it.
    fn use_tree<'t>(
        &mut self,
        mut path: ItemPath<'a>,
        mut rest: &'t [&'a str],
        is_public: bool,
    ) -> &'t [&'a str] {
        while let [segment, "::", after @ ..] = rest {
            path.push(segment);
            rest = after;
        }
        if rest[0] == "{" {
            while rest[0] != "}" && rest[1] != "}" {
                rest = self.use_tree(path.clone(), &rest[1..], is_public);
            }
            return &rest[if rest[0] == "}" { 1 } else { 2 }..];
        }
        assert!(!is_public || rest[0] != "*", "a re-export must list its names: {path:?}");
        if rest[0] != "self" {
            path.push(rest[0]);
        }
        let (alias, after) = match rest {
            [_, "as", alias, after @ ..] => (*alias, after),
            _ => (path[path.len() - 1], &rest[1..]),
        };
        if !is_public {
            self.mentions.push(path.clone());
        }
        self.aliases.entry(alias).or_default().push(path);
        after
    }
}

/// Skips to the end of an item, which is a semicolon or a block.
fn after_item<'t, 'a>(tokens: &'t [&'a str]) -> &'t [&'a str] {
    let mut depth = 0;
    for (at, &token) in tokens.iter().enumerate() {
        match token {
            "{" | "[" | "(" => depth += 1,
            "}" | "]" | ")" => depth -= 1,
            _ => {}
        }
        if depth <= 0 && matches!(token, ";" | "}") {
            return &tokens[at + 1..];
        }
    }
    &[]
}

/// Splits code into words and punctuation, and drops comments, strings and characters.
fn tokens(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start();
        let Some(first) = text.chars().next() else { return tokens };
        if let Some(after) = after_comment_or_literal(text) {
            text = after;
            continue;
        }
        let length = match text.find(|c: char| !c.is_alphanumeric() && c != '_') {
            Some(0) if text.starts_with("::") => 2,
            Some(0) => first.len_utf8(),
            word => word.unwrap_or(text.len()),
        };
        tokens.push(&text[..length]);
        text = &text[length..];
    }
}

fn after_comment_or_literal(text: &str) -> Option<&str> {
    if text.starts_with("//") {
        return Some(text.split_once('\n').map_or("", |(_, after)| after));
    }
    if text.starts_with("/*") {
        return Some(text.split_once("*/")?.1);
    }
    if let Some(raw) = text.strip_prefix('r').or(text.strip_prefix("br")) {
        let quoted = raw.trim_start_matches('#');
        let end = format!("\"{}", &raw[..raw.len() - quoted.len()]);
        return Some(quoted.strip_prefix('"')?.split_once(&end)?.1);
    }
    let mut characters = text.chars();
    let quote = characters.next()?;
    let is_character = quote == '\'' && (text.starts_with("'\\") || text.chars().nth(2)? == '\'');
    if quote != '"' && !is_character {
        return None;
    }
    loop {
        match characters.next()? {
            '\\' => _ = characters.next(),
            character if character == quote => return Some(characters.as_str()),
            _ => {}
        }
    }
}
