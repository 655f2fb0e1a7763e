//! GGUF's form of a tokenizer.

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
    for json in [unnamed, partial] {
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
fn bad_vocabularies_are_refused_with_the_cause() {
    let refusal = |damage: fn(&mut Vocabulary)| {
        let mut vocabulary = small("gpt2", &["a", "b", "ab"]);
        vocabulary.merges = vec!["a b".into()];
        damage(&mut vocabulary);
        Tokenizer::from_vocabulary(vocabulary).unwrap_err().to_string()
    };
    for (error, cause) in [
        (refusal(|v| v.model = "bert"), "\"bert\" is not supported (supported: gpt2, llama)"),
        (refusal(|v| v.pre = Some("tekken")), "smollm, qwen2"),
        (refusal(|v| v.pre = None), "pre-tokenizer is not named"),
        (refusal(|v| v.model = "llama"), "3 tokens but 0 scores"),
        (refusal(|v| v.token_types = vec![1]), "3 tokens but 1 token types"),
        (refusal(|v| v.token_types = vec![1, 1, 9]), "has type 9"),
        (refusal(|v| v.tokens.clear()), "no tokens"),
        (refusal(|v| v.merges.clear()), "no merges"),
        (refusal(|v| v.merges.push("ab ab".into())), "needs \"abab\""),
        (refusal(|v| v.merges.push("a c".into())), "needs \"c\""),
        (refusal(|v| v.merges.push("".into())), "not two tokens"),
    ] {
        assert!(error.contains(cause), "{error}");
    }
}
