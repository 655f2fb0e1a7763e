//! Gemma 4's tokenizer, which merges by rank where SentencePiece goes by score.

use serde_json::{Value, json};
use trefoil_text::{StreamDecoder, Tokenizer, Vocabulary};

use crate::support::*;
use crate::tokenizer::agrees_with_the_library;

const MARKERS: [&str; 4] = ["<turn|>", "<|channel>", "<channel|>", "<|tool_response>"];

/// `▁ab` is a token, but `▁` and `ab` do not merge, so no scores describe this one.
fn gemma4_json() -> Value {
    let mut json = sentencepiece_json();
    json["normalizer"] = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
    json["pre_tokenizer"] = json!({"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": false});
    json["model"]["merges"] = json!(["a b", "▁ a", "▁a b", "▁ ▁"]);
    let first = json["model"]["vocab"].as_object().unwrap().len();
    let markers = (first..).zip(MARKERS).map(|(id, text)| added_token(id, text, true));
    json["added_tokens"].as_array_mut().unwrap().extend(markers);
    json
}

#[test]
fn both_forms_agree_with_the_library_and_know_the_markers() {
    let json = gemma4_json();
    let vocabulary = Vocabulary::from_json(&json.to_string()).unwrap();
    // The types are those that llama.cpp's converter writes.
    assert!(vocabulary.model == "gemma4" && vocabulary.token_types.ends_with(&[3, 4, 4, 4]));
    for tokenizer in [build(&json), Tokenizer::from_vocabulary(vocabulary).unwrap()] {
        agrees_with_the_library(&json, &tokenizer);
        let ids = MARKERS.map(|name| tokenizer.token_id(name).unwrap());
        assert_eq!(tokenizer.end_of_turn_ids()[..2], [ids[0], ids[3]]);
        let typed = MARKERS.concat();
        assert_eq!(tokenizer.encode(&typed).unwrap(), Reference::new(&json, true).encode(&typed));
        let shown = ids.map(|id| StreamDecoder::new().push(&tokenizer, id).to_owned());
        assert_eq!(shown, ["", "<|channel>", "<channel|>", ""]);
    }
}
