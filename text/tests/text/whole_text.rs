//! What a stream must add up to. The fuzz target checks against it too.

/// Searches the whole text at once.
pub fn cut_at_stop<'a>(text: &'a str, stops: &'a [String]) -> (&'a str, Option<&'a str>) {
    let found =
        stops.iter().filter(|stop| !stop.is_empty()).filter_map(|stop| Some((text.find(stop)?, stop)));
    match found.min_by_key(|(start, stop)| (start + stop.len(), *start)) {
        Some((start, stop)) => (&text[..start], Some(stop)),
        None => (text, None),
    }
}
