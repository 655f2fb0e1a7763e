//! Each pre-tokenizer's name, against the `tokenizers` crate on the steps of its `tokenizer.json`.

use serde_json::{Value, json};
use trefoil_text::{Error, Tokenizer, Vocabulary};

use crate::support::*;

const TEXT: &str = "( |  |\n|\r\n|\t|the|The|THE|oW|a|'s|'LL|1|234|1234|²|é|e\u{301}|中|あ|。|/|\\.|\\$|`|--){0,16}";
const CONTRACTION: &str = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const SPACES: &str = r"\s*[\r\n]+|\s+(?!\S)|\s+";
const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

fn gpt4(number: &str) -> String {
    format!(
        r"{CONTRACTION}|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"
    )
}

fn by_case(ending: &str, number: &str) -> String {
    let lead = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]";
    let small = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]";
    let rest = r" ?[^\s\p{L}\p{N}]+[\r\n/]*";
    format!("{lead}*{small}+{ending}|{lead}+{small}*{ending}|{number}|{rest}|{SPACES}")
}

fn split(pattern: &str) -> Value {
    json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
}

fn keep_matches(pattern: &str) -> Value {
    json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Removed", "invert": true})
}

/// Every pair of the text's bytes merges, so that a cut in the wrong place shows.
fn with_steps(mut steps: Vec<Value>, whole_words: bool) -> Value {
    let mut json = tiny_json();
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false});
    steps.push(bytes);
    json["pre_tokenizer"]["pretokenizers"] = steps.into();
    let model = &mut json["model"];
    let vocab = model["vocab"].as_object_mut().unwrap();
    vocab.retain(|_, id| id.as_u64().unwrap() < 3 + 256);
    let symbols = "ĠĊčĉtheTHEoWa'sL1234Â²Ã©Ìģä¸ŃãĤĢ/.$`-";
    let pairs = symbols.chars().flat_map(|left| symbols.chars().map(move |right| [left, right]));
    for pair in pairs.clone() {
        vocab.insert(String::from_iter(pair), vocab.len().into());
    }
    model["merges"] = pairs.map(|pair| json!(pair)).collect();
    model["ignore_merges"] = whole_words.into();
    json
}

#[test]
fn a_folder_and_its_conversion_cut_as_the_library_does() {
    let digits = json!({"type": "Digits", "individual_digits": true});
    let gpt4o = by_case(&format!("{CONTRACTION}?"), r"\p{N}{1,3}");
    let thousands = r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}";
    let coder = ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-\u{D7FF}]+"];
    let v3_words = format!(
        r##"[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{{|}}~][A-Za-z]+|[^\r\n\p{{L}}\p{{P}}\p{{S}}]?[\p{{L}}\p{{M}}]+| ?[\p{{P}}\p{{S}}]+[\r\n]*|{SPACES}"##
    );
    let v3 = [r"\p{N}{1,3}", "[一-龥\u{3040}-ゟ゠-ヿ]+", &v3_words];
    let fallback = [r"[\p{P}\$\+<=>\^~\|]+", GPT2, r"\p{N}+", "[0-9][0-9][0-9]"];
    for (name, whole_words, steps) in [
        ("dbrx", false, vec![keep_matches(&gpt4(r"\p{N}{1,3}"))]),
        ("megrez", false, vec![split(&gpt4(r"\p{N}"))]),
        ("tekken", true, vec![split(&by_case("", r"\p{N}"))]),
        ("tekken-num3", true, vec![split(&by_case("", thousands))]),
        ("gpt-4o", false, vec![keep_matches(&gpt4o)]),
        ("gpt-4o", true, vec![split(&gpt4o)]),
        ("minicpm5", true, vec![split(r"\p{N}{1,3}"), split(&gpt4(r"\p{N}+"))]),
        ("deepseek-coder", false, [&coder.map(split)[..], &[digits]].concat()),
        ("deepseek-v3", false, v3.map(split).into()),
        ("default", false, fallback.map(split).into()),
    ] {
        let json = with_steps(steps, whole_words);
        let reference = Reference::new(&json, true);
        let vocabulary = Vocabulary::from_json(&json.to_string()).unwrap();
        assert_eq!(vocabulary.pre, Some(name));
        let both = [build(&json), Tokenizer::from_vocabulary(vocabulary).unwrap()];
        for_texts(TEXT, |text| {
            for tokenizer in &both {
                assert_eq!(tokenizer.encode(text).unwrap(), reference.encode(text), "{name}");
            }
        });
    }
}

#[test]
fn a_name_must_keep_the_ids() {
    let mut json = with_steps(vec![split(&by_case("", r"\p{N}"))], false);
    json["normalizer"] = json!({"type": "NFC"});
    let vocabulary = Vocabulary::from_json(&json.to_string()).unwrap();
    assert_eq!((vocabulary.pre, vocabulary.nfc), (Some("tekken"), true));
    let composed = Tokenizer::from_vocabulary(vocabulary).unwrap().encode("e\u{301}").unwrap();
    assert_eq!(composed, Reference::new(&json, true).encode("é"));

    // `tekken` would take this word whole, and no merge makes it.
    let vocab = json["model"]["vocab"].as_object_mut().unwrap();
    vocab.insert("the".into(), vocab.len().into());
    assert!(matches!(Vocabulary::from_json(&json.to_string()), Err(Error::NotExpressible(_))));

    let lossy = with_steps(vec![keep_matches(r"\w+")], false);
    assert!(matches!(Tokenizer::from_json(&lossy.to_string()), Err(Error::Unsupported { .. })));
}

/// The pieces are llama.cpp's.
#[test]
fn tekken_cuts_at_capitals_and_digits() {
    for (pre, text, expected) in [
        ("tekken", "elloWo12", "e ll o W o 1 2"),
        ("smaug-bpe", "elloWo12", "e ll oW o 12"),
        ("default", "ll ll", "ll Ġ ll"),
    ] {
        let tokens = ["e", "l", "o", "W", "1", "2", "Ġ", "ll", "oW", "12"];
        let vocabulary = Vocabulary {
            model: "gpt2",
            pre: Some(pre),
            tokens: tokens.map(Into::into).into(),
            merges: ["l l", "o W", "1 2"].map(Into::into).into(),
            ..Vocabulary::default()
        };
        let ids = Tokenizer::from_vocabulary(vocabulary).unwrap().encode(text).unwrap();
        let pieces: Vec<_> = ids.iter().map(|&id| tokens[id as usize]).collect();
        assert_eq!(pieces.join(" "), expected);
    }
}
