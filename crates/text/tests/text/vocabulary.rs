//! GGUF's form of a tokenizer.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::json;
use trefoil_gguf::Gguf;
use trefoil_text::{Error, Tokenizer, Vocabulary};

use crate::support::*;

fn small(model: &'static str, tokens: &[&'static str]) -> Vocabulary<'static> {
    Vocabulary {
        model,
        pre: Some("gpt-2"),
        tokens: tokens.iter().map(|&token| token.into()).collect(),
        ..Vocabulary::default()
    }
}

#[test]
fn conversion_gives_what_the_exported_file_holds() {
    let converted = Vocabulary::from_json(&tiny_json().to_string()).unwrap();
    let file = Gguf::open(fixture("relu2-i2_s.gguf")).unwrap();
    let mut exported = vocabulary_of(&file);
    exported.scores.clear();
    assert!(converted == exported);
}

#[test]
fn what_gguf_cannot_say_is_not_converted() {
    let mut unnamed = tiny_json();
    unnamed["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = r"\w+".into();
    let mut partial = sentencepiece_json();
    partial["model"]["merges"] = json!(["a b"]);
    let mut whole_word = sentencepiece_json();
    whole_word["added_tokens"][3]["single_word"] = true.into();
    for json in [unnamed, partial, whole_word] {
        let result = Vocabulary::from_json(&json.to_string());
        assert!(matches!(result, Err(Error::NotExpressible(_))));
    }
}

#[test]
fn sentencepiece_joins_the_best_score_first() {
    for (scores, prefix, expected) in [
        ([-1.0, -2.0], None, &[0, 4, 3][..]),
        ([-2.0, -1.0], None, &[0, 1, 5]),
        ([-2.0, -1.0], Some(false), &[1, 5]),
    ] {
        let mut vocabulary = small("llama", &["▁", "a", "b", "c", "ab", "bc"]);
        vocabulary.scores = [&[0.0; 4][..], &scores].concat();
        vocabulary.add_space_prefix = prefix;
        let tokenizer = Tokenizer::from_vocabulary(vocabulary).unwrap();
        assert_eq!(tokenizer.encode("abc").unwrap(), expected);
        assert_eq!(tokenizer.decode(expected), "abc");
    }
}

#[test]
fn sentencepiece_takes_the_leftmost_of_equals_and_needs_no_token_for_each_character() {
    let mut vocabulary = small("llama", &["a", "aa", "éa", "<0xC3>", "<0xA9>"]);
    vocabulary.scores = vec![0.0, -0.0, 0.0, 0.0, 0.0];
    vocabulary.add_space_prefix = Some(false);
    let tokenizer = Tokenizer::from_vocabulary(vocabulary).unwrap();
    assert_eq!(tokenizer.encode("aaaéaaé").unwrap(), [1, 0, 2, 0, 3, 4]);
    assert!(matches!(tokenizer.encode("aèa"), Err(Error::Unspellable('è'))));
}

#[test]
fn only_llama3_takes_a_known_word_whole_and_never_a_control_token() {
    for (pre, expected) in [("gpt-2", &[0, 1][..]), ("llama3", &[2])] {
        let mut vocabulary = small("gpt2", &["a", "b", "ab", "ba"]);
        vocabulary.pre = Some(pre);
        vocabulary.merges = vec!["b a".into()];
        vocabulary.token_types = vec![1, 1, 1, 3];
        let tokenizer = Tokenizer::from_vocabulary(vocabulary).unwrap();
        assert_eq!(tokenizer.encode("ab").unwrap(), expected);
        assert_eq!(tokenizer.encode("ba").unwrap(), [1, 0]);
    }
}

#[test]
fn of_many_control_tokens_with_one_name_the_first_is_meant() {
    let mut vocabulary = small("gpt2", &vec!["<pad>"; 300_000]);
    vocabulary.token_types = vec![3; 300_000];
    let tokenizer = Tokenizer::from_vocabulary(vocabulary).unwrap();
    assert_eq!(tokenizer.token_id("<pad>"), Some(0));
    assert!(tokenizer.is_special(299_999));
}

fn add_long_marker(vocabulary: &mut Vocabulary) {
    vocabulary.tokens.push("a".repeat(513).into());
    vocabulary.token_types = vec![1, 1, 1, 3];
}

#[test]
fn tokens_that_stand_for_other_text_are_an_error() {
    // The byte 0xC3 is spelled `Ã`, but an added token stands for its own text.
    let mut vocabulary = small("gpt2", &["Ã", "©"]);
    vocabulary.token_types = vec![4, 1];
    let error = Tokenizer::from_vocabulary(vocabulary).unwrap().encode("é").unwrap_err();
    assert!(error.to_string().contains("for \"é\" stand for other text"), "{error}");
}

const ODD_TOKENS: [&str; 16] = [
    "", "a", "b", "ab", "aa", "aab", " ", "Ġ", "Ġa", "▁", "▁a", "é", "Ã", "©", "<0x61>", "<0x61>b",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_odd_vocabulary_gives_an_error_or_the_text(
        model in select(&["gpt2", "llama"][..]),
        tokens in subsequence(&ODD_TOKENS[..], 10..=16).prop_shuffle(),
        types in vec(select(&[1, 1, 1, 1, 1, 1, 2, 3, 4, 5, 6][..]), 16),
        scores in vec(select(&[0.0, -1.0, f32::INFINITY][..]), 16),
        merges in vec(select(&["a b", "a a", "aa b", "a ab", "Ġ a", "a ", "<0x61> b"][..]), 1..4),
        texts in vec("[ab é]{1,5}", 8),
    ) {
        let mut vocabulary = small(model, &tokens);
        vocabulary.token_types = types[..tokens.len()].into();
        vocabulary.scores = scores[..tokens.len()].into();
        vocabulary.merges = merges.into_iter().map(Into::into).collect();
        vocabulary.add_space_prefix = Some(false);
        let Ok(tokenizer) = Tokenizer::from_vocabulary(vocabulary) else { return Ok(()) };
        for text in texts {
            if let Ok(ids) = tokenizer.encode(&text) {
                prop_assert_eq!(tokenizer.decode(&ids), text);
            }
        }
    }
}

#[test]
fn bad_vocabularies_are_refused_with_the_cause() {
    let refusal = |damage: fn(&mut Vocabulary)| {
        let mut vocabulary = small("gpt2", &["a", "b", "ab"]);
        vocabulary.merges = vec!["a b".into()];
        damage(&mut vocabulary);
        Tokenizer::from_vocabulary(vocabulary).unwrap_err().to_string()
    };
    for (error, cause) in [
        (
            refusal(|v| v.model = "t5"),
            "\"t5\" is not supported (supported: gpt2, llama, gemma4, bert)",
        ),
        (refusal(|v| v.pre = Some("other")), "tekken, pixtral"),
        (refusal(|v| v.rstrip = vec![3]), "token 3 swallows whitespace"),
        (refusal(|v| v.pre = None), "pre-tokenizer is not named"),
        (refusal(|v| v.model = "llama"), "3 tokens but 0 scores"),
        (refusal(|v| v.token_types = vec![1]), "3 tokens but 1 token types"),
        (refusal(|v| v.token_types = vec![1, 1, 9]), "has type 9"),
        (refusal(|v| v.tokens.clear()), "no tokens"),
        (refusal(|v| v.merges.clear()), "no merges"),
        (refusal(|v| v.merges.push("ab ab".into())), "needs \"abab\""),
        (refusal(|v| v.merges.push("a c".into())), "needs \"c\""),
        (refusal(|v| v.merges.push("".into())), "not two tokens"),
        (refusal(|v| v.tokens.push("a".into())), "tokens 0 and 3 are both \"a\""),
        (refusal(|v| (v.model, v.scores) = ("llama", vec![f32::NAN; 3])), "is NaN"),
        (refusal(add_long_marker), "has 513 bytes, and the limit is 512"),
    ] {
        assert!(error.contains(cause), "{error}");
    }
}
