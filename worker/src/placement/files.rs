//! The forms in which the kernel reports. A file that is missing or says "max" gives `None`.

use std::collections::BTreeSet;
use std::path::Path;

pub fn text(path: impl AsRef<Path>) -> Option<String> {
    std::fs::read_to_string(path).ok()
}

pub fn number(path: impl AsRef<Path>) -> Option<u64> {
    text(path)?.trim().parse().ok()
}

/// The word after `name`, in a table such as `meminfo`.
pub fn field<'a>(table: &'a str, name: &str) -> Option<&'a str> {
    table.split_whitespace().skip_while(|&word| word != name).nth(1)
}

/// The total of those of `names` that the table has.
pub fn sum(table: &str, names: &[&str]) -> u64 {
    names.iter().filter_map(|name| field(table, name)?.parse::<u64>().ok()).sum()
}

/// Reads "0-3,8".
pub fn parse_list(list: &str) -> BTreeSet<usize> {
    let ranges = list.trim().split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    ranges.flatten().collect()
}

/// Writes "0-3,8".
pub fn format_list(sorted: &[usize]) -> String {
    let ranges = sorted.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    ranges.collect::<Vec<_>>().join(",")
}
