//! The plans that are built into the binary.

macro_rules! plans {
    ($($file:literal),+ $(,)?) => {
        &[$(($file, include_str!(concat!("../../plans/", $file)))),+]
    };
}

/// Each one's file name and text.
pub const PLANS: &[(&str, &str)] = plans![
    "demo.toml",
    "database.toml",
    "dispatch.toml",
    "partition.toml",
    "edge-list.toml",
    "purchases.toml",
    "recommender.toml",
    "partitions.toml",
    "chunked-graph.toml",
    "restore-order.toml",
    "carry-over.toml",
    "verify.toml",
    "degrees.toml",
    "sum.toml",
    "sort.toml",
    "sweep.json",
];

pub fn name_of(file: &str) -> &str {
    file.split_once('.').map_or(file, |(name, _)| name)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    PLANS.iter().map(|(file, _)| name_of(file))
}

pub fn find(name: &str) -> Option<(&'static str, &'static str)> {
    PLANS.iter().copied().find(|(file, _)| name_of(file) == name)
}
