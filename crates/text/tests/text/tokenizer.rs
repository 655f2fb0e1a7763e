//! Encoding and decoding, and reading `tokenizer.json`.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};
use trefoil_text::{Chat, ChatTemplate, Error, Tokenizer, Vocabulary};

use crate::support::*;

pub(crate) fn agrees_with_the_library(json: &Value, tokenizer: &Tokenizer) {
    let reference = Reference::new(json, true);
    for_texts(AWKWARD_TEXT, |text| {
        let ids = tokenizer.encode(text).unwrap();
        assert_eq!(ids, reference.encode(text));
        assert!(tokenizer.min_tokens(text.len()) <= ids.len());
    });
}

pub(crate) fn through_gguf(json: &Value) -> (Option<&'static str>, Tokenizer) {
    let vocabulary = Vocabulary::from_json(&json.to_string()).unwrap();
    (vocabulary.pre, Tokenizer::from_vocabulary(vocabulary).unwrap())
}

#[test]
fn the_tiny_model_gives_its_reference_ids() {
    let text = read(fixture("heldout.txt"));
    let expected = read(fixture("tokens.txt"));
    let expected: Vec<u32> = expected.split_whitespace().map(|id| id.parse().unwrap()).collect();
    let from_json = build(&tiny_json());
    assert_eq!(from_json.added_bos(), Some(expected[0]));
    for tokenizer in [from_json, from_gguf(fixture("relu2-i2_s.gguf"))] {
        let ids = tokenizer.encode(&text).unwrap();
        assert_eq!(ids[..95], expected[1..]);
        assert_eq!(tokenizer.decode(&ids), text);
        assert_eq!(tokenizer.len(), 2048);
        assert_eq!(tokenizer.end_of_turn_ids(), [2, 1]);
        assert_eq!(tokenizer.token_id("<|eot_id|>"), Some(2));
        assert_eq!(tokenizer.token_id("<|eot_id|>."), None);
        assert_eq!(tokenizer.token_bytes(tokenizer.token_id("Ġthe").unwrap()), b" the");
        assert_eq!([2048, u32::MAX].map(|id| tokenizer.token_bytes(id)), [b""; 2]);
        assert_eq!([2, 3, 2048].map(|id| tokenizer.is_special(id)), [true, false, false]);
    }
}

#[test]
fn each_pre_tokenizer_agrees_with_the_library() {
    let llama3 = tiny_json()["pre_tokenizer"]["pretokenizers"][0].clone();
    let qwen2: Value = llama3.to_string().replace("{1,3}", "").parse().unwrap();
    let bytes = |use_regex| {
        json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true,
               "use_regex": use_regex})
    };
    let digits = json!({"type": "Digits", "individual_digits": true});
    let punctuation = json!({"type": "Punctuation", "behavior": "Contiguous"});
    let ascii_digits = json!({"type": "Split", "pattern": {"Regex": "[0-9]"}, "behavior": "Isolated", "invert": false});
    for (name, stages) in [
        ("llama-bpe", json!([llama3, bytes(false)])),
        ("qwen2", json!([qwen2, bytes(false)])),
        ("gpt-2", json!([bytes(true)])),
        ("olmo", json!([bytes(true)])),
        ("smollm", json!([digits, bytes(true)])),
        ("falcon3", json!([punctuation, bytes(true), ascii_digits])),
    ] {
        let mut json = byte_level_json();
        json["pre_tokenizer"]["pretokenizers"] = stages;
        json["model"]["ignore_merges"] = (name == "llama-bpe").into();
        if matches!(name, "qwen2" | "olmo") {
            json["normalizer"] = json!({"type": "NFC"});
        }
        agrees_with_the_library(&json, &build(&json));
        let (pre, converted) = through_gguf(&json);
        assert_eq!(pre, Some(name));
        agrees_with_the_library(&json, &converted);
    }
}

#[test]
fn sentencepiece_agrees_with_the_library() {
    let mut json = sentencepiece_json();
    agrees_with_the_library(&json, &build(&json));
    agrees_with_the_library(&json, &through_gguf(&json).1);

    json["normalizer"] = Value::Null;
    for (scheme, split) in [("first", false), ("always", true), ("never", false)] {
        json["pre_tokenizer"] = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split});
        agrees_with_the_library(&json, &build(&json));
        json["pre_tokenizer"]["split"] = false.into();
        agrees_with_the_library(&json, &through_gguf(&json).1);
    }
}

#[test]
fn smollm2_agrees_with_the_library() {
    let Some(folder) = external("TREFOIL_SMOLLM2") else {
        return;
    };
    let json = read(folder.join("tokenizer.json")).parse().unwrap();
    let tokenizer = build(&json);
    assert_eq!(tokenizer.added_bos(), None);
    agrees_with_the_library(&json, &tokenizer);
    agrees_with_the_library(&json, &through_gguf(&json).1);
}

#[test]
fn added_tokens_may_swallow_whitespace() {
    let mut json = byte_level_json();
    for token in json["added_tokens"].as_array_mut().unwrap() {
        token["lstrip"] = true.into();
        token["rstrip"] = true.into();
    }
    let text = "a \n<think>\t b ";
    assert_eq!(build(&json).encode(text).unwrap(), Reference::new(&json, true).encode(text));

    let text = "a <|eot_id|> \n<|im_end|>\t b <think> </s> ";
    assert_eq!(encode_as_template(&json, text), Reference::new(&json, false).encode(text));
}

/// The ids of a text whose markers are all control tokens.
fn encode_as_template(json: &Value, text: &str) -> Vec<u32> {
    let template = ChatTemplate::new(text, "", "").unwrap();
    template.encode(&build(json), &Chat::new(&[]), text).unwrap()
}

#[test]
fn a_space_for_the_first_word_only_does_not_follow_a_marker() {
    let mut json = sentencepiece_json();
    json["normalizer"] = Value::Null;
    json["pre_tokenizer"] =
        json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false});
    let text = "a<s>ab</s> a";
    assert_eq!(encode_as_template(&json, text), Reference::new(&json, false).encode(text));
}

#[test]
fn sentencepiece_finds_a_normalized_added_token_without_a_space_before_it() {
    let mut json = sentencepiece_json();
    json["added_tokens"][3]["normalized"] = true.into();
    let expected = Reference::new(&sentencepiece_json(), true).encode("a<think>b");
    assert_eq!(build(&json).encode("a<think>b").unwrap(), expected);
    assert_eq!(through_gguf(&json).1.encode("a<think>b").unwrap(), expected);
}

#[test]
fn word_piece_agrees_with_the_library() {
    let tokens = ["[UNK]", "[CLS]", "the", "a", "ab", "##b", "##a", "e", "1", "中", ".", "[", "]"];
    let vocab: Value = tokens.into_iter().zip(0..).collect();
    let mut json = json!({
        "added_tokens": [added_token(0, "[UNK]", true), added_token(1, "[CLS]", true)],
        "normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true,
                       "strip_accents": null, "lowercase": true},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {"unk_token": "[UNK]", "continuing_subword_prefix": "##",
                  "max_input_chars_per_word": 100, "vocab": vocab},
    });
    let tokenizer = build(&json);
    agrees_with_the_library(&json, &tokenizer);
    assert_eq!(tokenizer.encode("Thé ABBA[CLS]").unwrap(), [2, 4, 5, 6, 11, 0, 12]);
    assert_eq!(tokenizer.decode(&[1, 2, 4, 5, 6]), "the abba");
    agrees_with_the_library(&json, &through_gguf(&json).1);
    json["model"]["max_input_chars_per_word"] = 5.into();
    assert!(matches!(Vocabulary::from_json(&json.to_string()), Err(Error::NotExpressible(_))));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_mix_of_steps_agrees_with_the_library(
        normalizers in vec(select(vec![
            json!({"type": "NFC"}),
            json!({"type": "NFKD"}),
            json!({"type": "Lowercase"}),
            json!({"type": "StripAccents"}),
            json!({"type": "Prepend", "prepend": "▁"}),
            json!({"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true,
                   "lowercase": false}),
        ]), 0..4),
        mut steps in vec(select(vec![
            json!({"type": "Whitespace"}),
            json!({"type": "WhitespaceSplit"}),
            json!({"type": "BertPreTokenizer"}),
            json!({"type": "Punctuation", "behavior": "MergedWithNext"}),
            json!({"type": "Digits", "individual_digits": false}),
        ]), 0..3),
        scheme in select(&["always", "never"][..]),
        [single_word, lstrip, rstrip, normalized] in any::<[bool; 4]>(),
        texts in vec(AWKWARD_TEXT, 4),
    ) {
        let mut json = sentencepiece_json();
        steps.push(json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme}));
        json["normalizer"]["normalizers"] = normalizers.into();
        json["pre_tokenizer"] = json!({"type": "Sequence", "pretokenizers": steps});
        let think = &mut json["added_tokens"][3];
        think["single_word"] = single_word.into();
        think["lstrip"] = lstrip.into();
        think["rstrip"] = rstrip.into();
        think["normalized"] = normalized.into();
        let tokenizer = build(&json);
        let reference = Reference::new(&json, true);
        for text in texts {
            prop_assert_eq!(tokenizer.encode(&text).unwrap(), reference.encode(&text));
        }
    }
}

/// The library's own reader panics on a file that ends inside its decoder.
#[test]
fn a_file_that_is_cut_anywhere_is_refused() {
    let decoder = r#"{"decoder": {"type": "Fuse"}, "#;
    let json = decoder.to_owned() + &sentencepiece_json().to_string()[1..];
    assert!(Tokenizer::from_json(&json).is_ok());
    for (end, _) in json.char_indices() {
        assert!(matches!(Tokenizer::from_json(&json[..end]), Err(Error::UnreadableTokenizer(_))));
    }
}

/// The library's backtracking engine gives up on a run of this length.
#[test]
fn the_words_after_a_long_run_of_spaces_are_still_split() {
    let tokenizer = build(&byte_level_json());
    let words = " 11111 it's";
    let ids = tokenizer.encode(&(" ".repeat(1_200_000) + words)).unwrap();
    let (run, rest) = ids.split_at(600_000);
    assert!(run.iter().all(|&id| tokenizer.token_bytes(id) == b"  "));
    assert_eq!(rest, Reference::new(&byte_level_json(), true).encode(words));
}

#[test]
fn long_runs_come_back_whole() {
    for tokenizer in [build(&byte_level_json()), build(&sentencepiece_json())] {
        for unit in ["a", "1", " ", "\n ", " \t", ".", "中"] {
            let text = unit.repeat(100_000);
            assert!(tokenizer.decode(&tokenizer.encode(&text).unwrap()) == text, "{unit:?}");
        }
    }
}

#[test]
fn truncation_padding_and_a_bom_are_ignored() {
    let mut json = tiny_json();
    json["truncation"] = json!({"max_length": 2, "strategy": "LongestFirst", "stride": 0});
    json["padding"] = json!({"strategy": {"Fixed": 64}, "pad_id": 1});
    let text = "It is a truth universally acknowledged";
    let tokenizer = Tokenizer::from_json(&format!("\u{FEFF}{json}\r\n")).unwrap();
    assert_eq!(tokenizer.encode(text).unwrap(), Reference::new(&tiny_json(), true).encode(text));
}

#[test]
fn a_character_without_tokens_is_an_error() {
    let mut json = tiny_json();
    json["model"]["vocab"].as_object_mut().unwrap().remove("Ą").unwrap();
    assert!(matches!(build(&json).encode("a\u{4}"), Err(Error::Unspellable('\u{4}'))));
}

/// The words are those that Python's `tokenizers` gives.
#[test]
fn anchors_in_a_split_pattern_match_at_each_line() {
    let mut json = tiny_json();
    json["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = "^t".into();
    let tokenizer = build(&json);
    let words = ["a\n", "t", "he"].map(|word| tokenizer.encode(word).unwrap());
    assert_eq!(tokenizer.encode("a\nthe").unwrap(), words.concat());
    assert_eq!(tokenizer.encode("a\nthe").unwrap().len(), 4);
}

#[test]
fn bad_files_are_refused_with_the_cause() {
    for (pointer, value, cause) in [
        ("/model", json!({"type": "Unigram", "vocab": []}), "`Unigram`, expected `BPE` or"),
        ("/model/vocab/a", json!(4_000_000_000_u32), "has id 4000000000"),
        ("/model/vocab/a", json!(0), "both have id 0"),
        ("/model/merges/0", json!("a"), "not two tokens"),
        ("/model/merges/0", json!(["z", "q"]), "needs \"zq\""),
        ("/model/merges/0", json!(["a"]), "invalid length 1"),
        ("/model/merges/0", json!(["a", "b", "c"]), "cannot be read"),
        ("/model/merges/0", json!(7), "a string or a pair"),
        ("/normalizer", json!({"type": "Precompiled"}), "Precompiled"),
        ("/pre_tokenizer", json!({"type": "Whitespace"}), "Whitespace"),
        ("/pre_tokenizer/pretokenizers/0/pattern/Regex", json!("(?<=a)b"), "split pattern"),
        ("/pre_tokenizer/pretokenizers/0/pattern/Regex", json!("a?+b"), "split pattern"),
        ("/pre_tokenizer/pretokenizers/0/pattern/Regex", json!("a*"), "split pattern"),
        ("/pre_tokenizer/pretokenizers/0/pattern/Regex", json!("a".repeat(9000)), "split pattern"),
        ("/model/merges", Value::Null, "neither BPE's merges, nor WordPiece's"),
        ("/model/merges/0", json!(["a".repeat(99), "b"]), "which is not a token"),
        ("/model/continuing_subword_prefix", json!("##"), "word affix \"##\""),
        ("/normalizer", json!({"normalizers": vec![json!({"type": "NFC"}); 17]}), "limit is 16"),
        ("/normalizer", json!({"type": "Replace", "pattern": {"Regex": ""}}), "normalizer"),
        ("/pre_tokenizer/pretokenizers/0", json!({"type": "FixedLength", "length": 0}), "Fixed"),
        ("/added_tokens/0", json!({"id": 2048, "content": " ", "lstrip": true}), "added token"),
        ("/model/dropout", json!(0.1), "dropout \"0.1\""),
        ("/post_processor/special_tokens/<|begin_of_text|>/ids/0", json!(2048), "BOS has id 2048"),
    ] {
        let mut json = tiny_json();
        *json.pointer_mut(pointer).unwrap() = value;
        let error = Tokenizer::from_json(&json.to_string()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(Tokenizer::from_json("<html>").unwrap_err().to_string().contains("line 1"));
}
