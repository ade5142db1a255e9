//! Which words of a command a shell or an interpreter runs as code, and what text is inert there.

const SHELLS: [&str; 12] =
    ["sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "fish", "csh", "tcsh", "su", "flock"];

/// Each interpreter, with the letters of the options after which it takes a program.
const INTERPRETERS: [(&str, &str); 11] = [
    ("python", "c"),
    ("perl", "eE"),
    ("ruby", "e"),
    ("node", "ep"),
    ("Rscript", "e"),
    ("R", "e"),
    ("julia", "eE"),
    ("lua", "e"),
    ("php", "r"),
    ("psql", "c"),
    ("duckdb", "cs"),
];

/// These take their first word that is no option as a program.
const FILTERS: [&str; 5] = ["awk", "gawk", "mawk", "sed", "jq"];

/// These hand all their words to a shell.
const REMOTE_SHELLS: [&str; 3] = ["ssh", "pdsh", "parallel"];

/// How a word of a command is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    /// It is an argument, and an option if it starts with `-`.
    Argument,
    /// It is an argument whatever it starts with: it follows `--`, or a shell's script.
    Operand,
    /// It is a whole program, for a shell or an interpreter.
    Program,
    /// It is joined with the words around it into a program.
    PartOfProgram,
}

/// The name of the program at `path`, without a version such as that of `python3.11`.
pub fn program_name(path: &str) -> &str {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.')
}

/// How each word is read. A shell may stand anywhere, as after `env`, `srun` or `docker run`.
pub fn readings(words: &[String]) -> Vec<Reading> {
    let mut readings = vec![Reading::Argument; words.len()];
    for (at, word) in words.iter().enumerate() {
        let name = program_name(word);
        let after = at + 1;
        if matches!(readings[at], Reading::Program | Reading::PartOfProgram) {
            continue;
        }
        if word == "--" {
            readings[after..].fill(Reading::Operand);
        } else if word.starts_with("--wrap=") {
            readings[at] = Reading::Program;
        } else if word == "--wrap" && after < words.len() {
            readings[after] = Reading::Program;
        } else if REMOTE_SHELLS.contains(&name) {
            readings[after..].fill(Reading::PartOfProgram);
        } else if let Some(program) = find_program(name, &words[after..]) {
            readings[after + program] = Reading::Program;
            if SHELLS.contains(&name) {
                readings[after + program + 1..].fill(Reading::Operand);
            }
        }
    }
    readings
}

/// The position among its `arguments` of the code that the program `name` runs, if it runs any.
fn find_program(name: &str, arguments: &[String]) -> Option<usize> {
    if FILTERS.contains(&name) {
        return find_filter(arguments);
    }
    let letters = match INTERPRETERS.iter().find(|(known, _)| *known == name) {
        Some((_, letters)) => letters,
        None if SHELLS.contains(&name) => "c",
        None => return None,
    };
    let mut takes_code = false;
    for (at, word) in arguments.iter().enumerate() {
        if !word.starts_with('-') && takes_code {
            return Some(at);
        }
        // What follows a script or a module is theirs, and a `-c` there is not the interpreter's.
        let is_script = !word.starts_with('-') && word.contains('.') && name != "flock";
        if is_script || word == "-m" && name == "python" {
            return None;
        }
        let is_short = word.starts_with('-') && !word.starts_with("--");
        takes_code |= is_short && word.contains(|letter| letters.contains(letter));
        takes_code |= ["--command", "--eval"].contains(&word.as_str());
    }
    None
}

fn find_filter(arguments: &[String]) -> Option<usize> {
    let mut at = 0;
    while let Some(word) = arguments.get(at) {
        at += match word.as_str() {
            "-f" => return None,
            "-v" | "-F" => 2,
            "--arg" | "--argjson" => 3,
            option if option.starts_with('-') => 1,
            _ => return Some(at),
        };
    }
    None
}

/// Whether code that begins with `start` has a quote open there.
pub fn is_within_quotes(start: &str) -> bool {
    let mut open = None;
    let mut letters = start.chars();
    while let Some(letter) = letters.next() {
        match (open, letter) {
            (None | Some('"'), '\\') => drop(letters.next()),
            (None, '\'' | '"') => open = Some(letter),
            (Some(quote), _) if quote == letter => open = None,
            _ => {}
        }
    }
    open.is_some()
}

/// Whether text can only be a word of code, or with `blanks` several words.
pub fn is_inert(text: &str, blanks: bool) -> bool {
    text.chars().all(|letter| {
        letter.is_alphanumeric() || "_-.,/:+=@%".contains(letter) || blanks && letter == ' '
    })
}

/// How to give a program text that stays text.
pub fn safe_form(reference: &str) -> String {
    format!(
        "pass it as an argument of its own, as in \
         [\"sh\", \"-c\", \"echo \\\"$1\\\"\", \"sh\", \"{reference}\"]"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_found_behind_other_programs_and_options() {
        for (command, expected) in [
            ("sh -c x sh y", "AAPOO"),
            ("env A=1 /bin/bash -o pipefail -euc x", "AAAAAAP"),
            ("python3.11 -u -c x y", "AAAPA"),
            ("python train.py -c x", "AAAA"),
            ("python -m train -c x", "AAAAA"),
            ("bash run.sh -c x", "AAAA"),
            ("awk -v a=b x file", "AAAPA"),
            ("ssh host echo x", "AJJJ"),
            ("sbatch --wrap x", "AAP"),
            ("sort -- x", "AAO"),
            ("srun -- sh -c x", "AAOOP"),
        ] {
            let words = Vec::from_iter(command.split(' ').map(str::to_owned));
            let letter = |reading: &Reading| match reading {
                Reading::Argument => 'A',
                Reading::Operand => 'O',
                Reading::Program => 'P',
                Reading::PartOfProgram => 'J',
            };
            assert_eq!(
                String::from_iter(readings(&words).iter().map(letter)),
                expected,
                "{command}"
            );
        }
    }
}
