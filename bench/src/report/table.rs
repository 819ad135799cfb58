//! A table, for a terminal, Markdown or HTML. Cells may hold a server's words, which stay text.

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Text,
    Markdown,
    Html,
}

pub struct Table {
    /// The heading first.
    rows: Vec<Vec<String>>,
    /// The columns before this hold words, and the others numbers.
    first_number: usize,
}

impl Table {
    pub fn new(heading: impl IntoIterator<Item = impl ToString>, first_number: usize) -> Self {
        let mut table = Self { rows: Vec::new(), first_number };
        table.push(heading);
        table
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = impl ToString>) {
        self.rows.push(cells.into_iter().map(|cell| cell.to_string()).collect());
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }

    pub fn render(&self, style: Style) -> String {
        let escaped = |row: &Vec<String>| Vec::from_iter(row.iter().map(|cell| style.escape(cell)));
        let rows = Vec::from_iter(self.rows.iter().map(escaped));
        let is_number = |column| column >= self.first_number;
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths = Vec::from_iter((0..rows[0].len()).map(width));
        let line = |(index, row): (usize, &Vec<String>)| {
            let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
                let tag = if index == 0 { "th" } else { "td" };
                match (style, is_number(column)) {
                    (Style::Text, true) => format!("{cell:>width$}  "),
                    (Style::Text, false) => format!("{cell:<width$}  "),
                    (Style::Markdown, _) => format!(" {cell} |"),
                    (Style::Html, true) => format!("<{tag} class=\"number\">{cell}</{tag}>"),
                    (Style::Html, false) => format!("<{tag}>{cell}</{tag}>"),
                }
            });
            let cells = String::from_iter(cells);
            match style {
                Style::Text => format!("{}\n", cells.trim_end()),
                Style::Markdown if index == 0 => {
                    let rule = (0..row.len()).map(|column| if is_number(column) { "--:|" } else { "---|" });
                    format!("|{cells}\n|{}\n", String::from_iter(rule))
                }
                Style::Markdown => format!("|{cells}\n"),
                Style::Html => format!("<tr>{cells}</tr>\n"),
            }
        };
        let lines = String::from_iter(rows.iter().enumerate().map(line));
        if style == Style::Html { format!("<table>\n{lines}</table>\n") } else { lines }
    }
}

impl Style {
    pub fn escape(self, text: &str) -> String {
        let escape = |character: char| match (self, character) {
            _ if character.is_control() => " ".into(),
            (Self::Html, '<' | '>' | '&' | '"' | '\'') => format!("&#{};", u32::from(character)),
            (
                Self::Markdown,
                '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '$' | '#',
            ) => {
                format!("\\{character}")
            }
            _ => character.to_string(),
        };
        text.chars().map(escape).collect()
    }
}

/// Three digits or more, with thousands set apart.
pub fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        ..0.1 => format!("{value:.3}"),
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => count(value.round() as u64),
    }
}

pub fn count(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

pub fn or_dash(value: Option<f64>, show: fn(f64) -> String) -> String {
    value.map_or_else(|| "-".into(), show)
}
