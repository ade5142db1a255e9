//! One argument of a command, with `{name}` standing for a column or a file.

pub enum Segment {
    Text(String),
    Name(String),
}

/// Braces around anything but a plain name are text, so that `awk '{ print }'` needs no escapes.
/// `{{name}}` is the text `{name}`.
pub fn parse(mut argument: &str) -> Vec<Segment> {
    let mut segments = Vec::new();
    while let Some((before, rest)) = argument.split_once('{') {
        segments.push(Segment::Text(before.to_owned()));
        let escaped = rest
            .strip_prefix('{')
            .and_then(|rest| rest.split_once("}}"))
            .filter(|(name, _)| is_name(name));
        let (segment, after) = match (escaped, rest.split_once('}')) {
            (Some((name, after)), _) => (Segment::Text(format!("{{{name}}}")), after),
            (_, Some((name, after))) if is_name(name) => (Segment::Name(name.to_owned()), after),
            _ => (Segment::Text("{".to_owned()), rest),
        };
        segments.push(segment);
        argument = after;
    }
    segments.push(Segment::Text(argument.to_owned()));
    segments
}

pub fn names(arguments: &[Vec<Segment>]) -> impl Iterator<Item = &str> {
    arguments.iter().flatten().filter_map(|segment| {
        if let Segment::Name(name) = segment { Some(name.as_str()) } else { None }
    })
}

/// Values go in as they are, and are not looked at again.
pub fn fill<'a>(argument: &'a [Segment], value: impl Fn(&str) -> &'a str) -> String {
    let text = |segment: &'a Segment| match segment {
        Segment::Text(text) => text.as_str(),
        Segment::Name(name) => value(name),
    };
    argument.iter().map(text).collect()
}

/// The template that stands for just this text.
pub fn escape(mut text: &str) -> String {
    let mut escaped = String::new();
    while let Some((before, rest)) = text.split_once('{') {
        escaped += before;
        match rest.split_once('}') {
            Some((name, after)) if is_name(name) => {
                escaped += &format!("{{{{{name}}}}}");
                text = after;
            }
            _ => {
                escaped.push('{');
                text = rest;
            }
        }
    }
    escaped + text
}

fn is_name(name: &str) -> bool {
    !name.is_empty()
        && name.trim() == name
        && name.chars().all(|letter| letter.is_alphanumeric() || "_-. ".contains(letter))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_text_comes_back_as_it_was() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let letters = (0..random.usize(..10)).map(|_| random.choice("{{}}a $".as_bytes()));
            let text: String = letters.map(|letter| char::from(*letter.unwrap())).collect();
            assert_eq!(fill(&parse(&escape(&text)), |_| "a value"), text);
        }
    }
}
