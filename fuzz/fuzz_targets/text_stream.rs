#![no_main]

#[path = "../../text/tests/text/whole_text.rs"]
mod whole_text;

use libfuzzer_sys::fuzz_target;
use reprise_text::TextStream;

fuzz_target!(|input: (Vec<String>, Vec<&[u8]>)| {
    let (stops, pieces) = input;
    let mut stream = TextStream::new(stops.clone());
    let sent = String::from_iter(pieces.iter().map(|piece| stream.push(piece))) + &stream.finish();
    let bytes = pieces.concat();
    let whole = String::from_utf8_lossy(&bytes);
    assert_eq!((sent.as_str(), stream.stopped()), whole_text::cut_at_stop(&whole, &stops));
});
