//! Lines that a program prints around a table, and that are no rows.

/// Whether a line only draws, as `---,---` and `+-----+` do.
pub fn is_ruler(line: &[u8]) -> bool {
    let has_stroke = line.windows(2).any(|pair| pair == b"--" || pair == b"==");
    has_stroke
        && !line.windows(2).any(|pair| pair == b"++")
        && line.iter().all(|byte| b"-=+|:,; \t".contains(byte))
}

/// Whether a line is what a database's client prints below its rows, such as `(4 rows)`.
pub fn is_row_count(line: &[u8]) -> bool {
    let line = str::from_utf8(line).unwrap_or_default();
    let line = line.trim_start_matches('(').trim_end_matches([',', ';', '\t', ' ', ')', '.']);
    let Some((count, words)) = line.split_once(' ') else { return false };
    let rest = ["row(s)", "rows", "row"].iter().find_map(|rows| words.strip_prefix(rows));
    count.parse::<u64>().is_ok()
        && rest.is_some_and(|rest| {
            ["", " affected", " selected"].contains(&rest) || rest.starts_with(" in set")
        })
}
