//! From ids to the terminal.

use std::borrow::Cow;

use proptest::collection::vec;
use proptest::prelude::*;
use trefoil_text::{StopStrings, StreamDecoder, Tokenizer, escape_controls};

use crate::support::*;

fn pieces(tokenizer: &Tokenizer, ids: &[u32]) -> Vec<String> {
    let mut decoder = StreamDecoder::new();
    let mut pieces: Vec<String> =
        ids.iter().map(|&id| decoder.push(tokenizer, id).into()).collect();
    pieces.push(decoder.finish().into());
    pieces
}

#[test]
fn spaces_and_whole_characters_are_kept() {
    let tokenizer = build(&sentencepiece_json());
    let tokens = ["▁ab", "<0xE4>", "<0xB8>", "<0xAD>", "</s>", "<think>", "<0xE4>"];
    let ids = tokens.map(|token| tokenizer.token_id(token).unwrap());
    assert_eq!(pieces(&tokenizer, &ids), [" ab", "", "", "中", "", "<think>", "", "\u{FFFD}"]);
}

#[test]
fn a_byte_order_mark_is_text_and_a_finished_decoder_starts_afresh() {
    let tokenizer = build(&sentencepiece_json());
    let mut decoder = StreamDecoder::new();
    for _ in 0..2 {
        let pieces =
            [0xEF, 0xBB, 0xBF, 0xE4].map(|byte| decoder.push(&tokenizer, 3 + byte).to_owned());
        assert_eq!(pieces, ["", "", "\u{FEFF}", ""]);
        assert_eq!(decoder.finish(), "\u{FFFD}");
    }
}

#[test]
fn a_stream_gives_back_the_text() {
    let tokenizer = build(&byte_level_json());
    for_texts(AWKWARD_TEXT, |text| {
        assert_eq!(pieces(&tokenizer, &tokenizer.encode(text).unwrap()).concat(), text);
    });
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

    #[test]
    fn broken_bytes_decode_as_in_the_standard_library(bytes in vec(0x70..=0xFF_u8, 0..40)) {
        let tokenizer = build(&sentencepiece_json());
        let ids: Vec<_> = bytes.iter().map(|&byte| 3 + u32::from(byte)).collect();
        prop_assert_eq!(pieces(&tokenizer, &ids).concat(), String::from_utf8_lossy(&bytes));
    }

    #[test]
    fn stops_release_exactly_what_is_decided(
        stops in vec("[aéè]{2,5}", 0..4),
        pieces in vec("[aéè]{0,3}", 0..12),
    ) {
        let mut watcher = StopStrings::new(&stops);
        let mut text = String::new();
        let mut released = String::new();
        for piece in &pieces {
            text += piece;
            released += watcher.push(piece);
            let found = stops.iter().filter_map(|stop| text.find(stop).map(|at| (at + stop.len(), at)));
            let stop = found.min().map(|(_, start)| start);
            let may_start = |&at: &usize| stops.iter().any(|stop| stop.starts_with(&text[at..]));
            let undecided = text.char_indices().map(|(at, _)| at).find(may_start);
            prop_assert_eq!(watcher.stopped(), stop.is_some());
            prop_assert_eq!(&released, &text[..stop.or(undecided).unwrap_or(text.len())]);
        }
        let rest = if watcher.stopped() { "" } else { &text[released.len()..] };
        prop_assert_eq!(watcher.finish(), rest);
    }
}

/// Trying each stop string, or copying the held text, at each piece would take hours.
#[test]
fn many_and_long_stop_strings_cost_no_more_for_each_piece() {
    let long = "a".repeat(200_000) + "b";
    let stops = (0..50_000).map(|n| format!("a{n}!")).chain([long, String::new()]);
    let mut watcher = StopStrings::new(stops);
    let released: usize = (0..1_000_000).map(|_| watcher.push("a").len()).sum();
    assert_eq!((released, watcher.stopped()), (800_000, false));
    assert_eq!(watcher.push("b and more"), "");
    assert!(watcher.stopped());
}

#[test]
fn controls_are_escaped() {
    assert_eq!(escape_controls("\x1b[2J\r\u{9b}\x7f"), r"\u{1b}[2J\r\u{9b}\u{7f}");
    assert_eq!(escape_controls("a\u{202E}b\u{2066}\u{85}"), r"a\u{202e}b\u{2066}\u{85}");
    // Joiners and direction marks are part of ordinary writing.
    assert!(matches!(escape_controls("é\n\t\\ 👩\u{200D}🔬 שלום\u{200F}"), Cow::Borrowed(_)));
}
