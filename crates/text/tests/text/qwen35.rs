//! Qwen3.5's tokenizer, and the prompts that end in or after a thought.

use serde_json::{Value, json};
use trefoil_gguf::Gguf;
use trefoil_text::{Chat, ChatTemplate, Message, Style, Thinking, Tokenizer, Vocabulary};

use crate::support::*;

/// As transformers' `Qwen3_5Tokenizer` wrote it.
fn published_form() -> Value {
    read(fixture("../hybrid/qwen35-hf/tokenizer.json")).parse().unwrap()
}

#[test]
fn conversion_gives_what_llama_cpps_converter_wrote() {
    let converted = Vocabulary::from_json(&published_form().to_string()).unwrap();
    let file = Gguf::open(fixture("../hybrid/qwen35.gguf")).unwrap();
    assert!(converted == vocabulary_of(&file));
}

#[test]
fn a_combining_mark_stays_in_its_word() {
    // U+0301 is spelled `Ìģ`. It has no composed form with `q`, and these merges join the two.
    let mut json = byte_level_json();
    for (left, right) in [("Ì", "ģ"), ("q", "Ìģ"), ("Ìģ", "a"), (".", "Ìģ"), ("Ìģ", ".")]
    {
        let id = json["model"]["vocab"].as_object().unwrap().len();
        json["model"]["vocab"][[left, right].concat()] = id.into();
        json["model"]["merges"].as_array_mut().unwrap().push(json!([left, right]));
    }
    json["added_tokens"] = json!([]);
    json["model"]["ignore_merges"] = false.into();
    for step in ["normalizer", "pre_tokenizer"] {
        json[step] = published_form()[step].take();
    }
    let vocabulary = Vocabulary::from_json(&json.to_string()).unwrap();
    let as_qwen2 = Vocabulary { pre: Some("qwen2"), ..vocabulary.clone() };
    let tokenizer = Tokenizer::from_vocabulary(vocabulary).unwrap();
    assert_eq!(tokenizer.encode("q\u{301}").unwrap().len(), 1);
    assert_eq!(Tokenizer::from_vocabulary(as_qwen2).unwrap().encode("q\u{301}").unwrap().len(), 2);

    let reference = Reference::new(&json, true);
    for pattern in [AWKWARD_TEXT, "[qae. 1\n\u{301}]{0,12}"] {
        for_texts(pattern, |text| {
            assert_eq!(tokenizer.encode(text).unwrap(), reference.encode(text));
        });
    }
}

#[test]
fn both_end_tokens_end_a_turn() {
    let tokenizer = from_gguf(fixture("../hybrid/qwen35.gguf"));
    let names = tokenizer.end_of_turn_ids().into_iter().map(|id| tokenizer.token_bytes(id));
    assert!(names.eq([&b"<|im_end|>"[..], b"<|endoftext|>"]));
}

#[test]
fn the_end_of_the_prompt_says_how_the_reply_starts() {
    let tokenizer = build(&published_form());
    let opens = read(fixture("../hybrid/qwen35-hf/chat_template.jinja"));
    let leaves_it = "{{ messages[0].content.split('</think>')[-1] }}<|im_start|>";
    let messages = [Message::user("Is this <think>")];
    for (source, enable_thinking, expected) in [
        (&*opens, true, Thinking::Begun(Style::Think)),
        (&opens, false, Thinking::Never),
        (leaves_it, true, Thinking::Possible(Style::Think)),
        ("{{ messages[0].content }}", true, Thinking::Never),
    ] {
        let template = ChatTemplate::new(source, "", "").unwrap();
        let mut chat = Chat::new(&messages);
        chat.variables.insert("enable_thinking".into(), enable_thinking.into());
        let ids = template.encode(&tokenizer, &chat, &template.render(&chat).unwrap()).unwrap();
        let found = Thinking::after(Some(source), &ids, |id| tokenizer.token_bytes(id));
        assert_eq!(found, expected, "{source}");
    }
}
