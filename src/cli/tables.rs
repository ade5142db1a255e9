//! Summaries as tables for people.

use bytesize::ByteSize;

use crate::executor::{Forecast, StageSummary, Status, Summary};

/// Aligns the cells of `rows` under `header`. Columns at the positions in `right` are numbers.
pub fn render(
    header: &[&str],
    right: std::ops::Range<usize>,
    rows: impl Iterator<Item = Vec<String>>,
) -> String {
    let rows: Vec<Vec<String>> =
        std::iter::once(header.iter().map(|&cell| cell.to_owned()).collect()).chain(rows).collect();
    let widths: Vec<_> = (0..header.len())
        .map(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0))
        .collect();
    let line = |row: &Vec<String>| {
        let padded = |(at, (cell, &width)): (usize, (&String, &usize))| {
            let padding = " ".repeat(width - cell.chars().count());
            if right.contains(&at) { padding + cell } else { format!("{cell}{padding}") }
        };
        row.iter()
            .zip(&widths)
            .enumerate()
            .map(padded)
            .collect::<Vec<_>>()
            .join("  ")
            .trim_end()
            .to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn size(bytes: u64) -> String {
    if bytes == 0 { "-".to_owned() } else { ByteSize(bytes).to_string() }
}

/// With commas between the thousands.
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub fn stages(stages: &[StageSummary]) -> String {
    let row = |stage: &StageSummary| {
        let seconds = if stage.status == Status::Ran {
            format!("{:.2}", stage.seconds)
        } else {
            "-".to_owned()
        };
        let rows = stage.rows.map_or("-".to_owned(), count);
        let sizes = [stage.bytes_read, stage.bytes_written, stage.peak_memory].map(size);
        [stage.name.clone(), stage.status.word().to_owned(), rows, seconds]
            .into_iter()
            .chain(sizes)
            .collect()
    };
    let header = ["stage", "status", "rows", "seconds", "read", "written", "peak memory"];
    render(&header, 2..7, stages.iter().map(row))
}

pub fn forecast(summary: &Summary) -> String {
    let row = |stage: &StageSummary| {
        let unknown = || "unknown".to_owned();
        let sizes = match stage.estimate {
            None if stage.will_run() => [unknown(), unknown(), unknown()],
            Some(Forecast { memory, unknown: true, .. }) => [size(memory), unknown(), unknown()],
            known => {
                let known = known.unwrap_or_default();
                [known.memory, known.scratch_bytes, known.output_bytes].map(size)
            }
        };
        [stage.name.clone(), stage.status.word().to_owned()]
            .into_iter()
            .chain(sizes)
            .chain([stage.reason.clone()])
            .collect()
    };
    let table = render(
        &["stage", "status", "memory", "scratch", "output", "reason"],
        2..5,
        summary.stages.iter().map(row),
    );
    let Some(total) = summary.estimate.filter(|total| total.memory > 0) else { return table };
    let [memory, scratch, output] =
        [total.memory, total.scratch_bytes, total.output_bytes].map(ByteSize);
    let space = match total.unknown {
        true => "and an unknown amount of scratch space and of output".to_owned(),
        false => format!("about {scratch} of scratch space at its peak, and {output} of output"),
    };
    format!("{table}\nwith --ranks {}: at least {memory} a rank, {space}", summary.ranks)
}

/// Outside a run, a stage that would be reused is simply done.
pub fn state(status: Status) -> &'static str {
    if status == Status::Reused { "done" } else { status.word() }
}

pub fn status(summary: &Summary) -> String {
    let row = |stage: &StageSummary| {
        vec![
            stage.name.clone(),
            stage.op.clone(),
            state(stage.status).to_owned(),
            stage.reason.clone(),
        ]
    };
    render(&["stage", "op", "status", "reason"], 0..0, summary.stages.iter().map(row))
}
