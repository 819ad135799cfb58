use proptest::collection::vec;
use proptest::prelude::*;
use reprise_text::TextStream;

use crate::support::seeded;
use crate::whole_text::cut_at_stop;

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, ..seeded() })]

    #[test]
    fn the_result_is_that_of_the_whole_however_bytes_are_split(
        text in "[abé🦀]{0,16}",
        noise in vec((any::<usize>(), prop::sample::select(&[0x80u8, 0xa0, 0xc3, 0xed, 0xf0, 0xff][..])), 0..3),
        stops in vec("[abé🦀\u{fffd}]{0,4}", 0..3),
        sizes in vec(0..5usize, 0..40),
    ) {
        let mut bytes = text.into_bytes();
        for (at, byte) in noise {
            bytes.insert(at % (bytes.len() + 1), byte);
        }
        let mut stream = TextStream::new(stops.clone());
        let mut rest = &bytes[..];
        let mut sent = String::new();
        for size in sizes {
            sent += &stream.push(rest.split_off(..size.min(rest.len())).unwrap());
        }
        sent += &(stream.push(rest) + &stream.finish());
        let whole = String::from_utf8_lossy(&bytes);
        prop_assert_eq!((sent.as_str(), stream.stopped()), cut_at_stop(&whole, &stops));
    }

    #[test]
    fn only_what_could_begin_a_stop_is_held(text in "[abé]{0,16}", stops in vec("[abé]{3,7}", 1..3)) {
        let mut stream = TextStream::new(stops.clone());
        let sent = stream.push(text.as_bytes());
        if stream.stopped().is_none() {
            let undecided = text.char_indices().find(|(at, _)| stops.iter().any(|stop| stop.starts_with(&text[*at..])));
            prop_assert_eq!(sent, &text[..undecided.map_or(text.len(), |(at, _)| at)]);
        }
    }
}

#[test]
fn a_character_is_sent_with_its_last_byte_and_a_bad_byte_at_once() {
    let mut stream = TextStream::new(Vec::new());
    assert_eq!([0xe6, 0x97, 0xa5, 0xff].map(|byte| stream.push(&[byte])), ["", "", "日", "\u{fffd}"]);
}
