//! Finds the commands in a page of Markdown.

/// Those that hold no commands.
const OTHER_LANGUAGES: [&str; 5] = ["json", "promql", "text", "toml", "yaml"];

/// Each `sh` block, and the `$` lines of each `console` block. Servers go into the background by
/// themselves, once they are ready, so a final `&` is dropped.
pub fn commands(page: &str) -> Vec<String> {
    let (mut lines, mut blocks) = (page.lines().map(str::trim), Vec::new());
    while let Some(language) = lines.find_map(|line| line.strip_prefix("```")) {
        let mut body = Vec::from_iter(lines.by_ref().take_while(|&line| line != "```"));
        match language {
            "sh" => {}
            "console" => body = body.into_iter().filter_map(|line| line.strip_prefix("$ ")).collect(),
            _ if OTHER_LANGUAGES.contains(&language) => continue,
            "" if !body.iter().any(|line| looks_like_a_command(line)) => continue,
            _ => panic!("mark this ```{language} block as sh, or as a known language: {body:?}"),
        }
        blocks.push(body.into_iter().map(|line| format!("{}\n", in_the_foreground(line))).collect());
    }
    blocks
}

fn looks_like_a_command(line: &str) -> bool {
    ["$ ", "reprise ", "cargo ", "curl ", "scripts/"].iter().any(|start| line.starts_with(start))
}

fn in_the_foreground(line: &str) -> &str {
    let command = line.split_once(" # ").map_or(line, |(command, _)| command);
    command.trim_end().strip_suffix(" &").unwrap_or(line)
}
