//! Edits to a template's source before it is compiled.

/// One template that picks between a model's two as transformers does.
pub(crate) fn combine(default: Option<String>, tool_use: Option<String>) -> Option<String> {
    let (Some(default), Some(tool_use)) = (&default, &tool_use) else { return default.or(tool_use) };
    // Jinja drops the newline that ends a file, and `+` keeps all other whitespace next to our tags.
    let [default, tool_use] = [default, tool_use]
        .map(|source| source.strip_suffix("\r\n").or(source.strip_suffix('\n')).unwrap_or(source));
    Some(["{% if tools +%}", tool_use, "{%+ else +%}", default, "{%+ endif %}"].concat())
}

/// Reads line ends as Jinja does, and turns transformers' `generation` block, which only marks text
/// for training, into one that always renders.
pub(super) fn prepare(source: &str) -> String {
    let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let pieces = source.split("{%").map(|piece| {
        let tag = piece.split_once("%}").map(|(tag, _)| tag.trim_matches(['-', '+']).trim());
        match tag {
            Some(tag @ "generation") => piece.replacen(tag, "if true", 1),
            Some(tag @ "endgeneration") => piece.replacen(tag, "endif", 1),
            _ => piece.to_owned(),
        }
    });
    pieces.collect::<Vec<_>>().join("{%")
}
