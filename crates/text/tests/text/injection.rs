//! Users' text stays text.

use serde_json::json;
use trefoil_text::{Chat, ChatTemplate, Error, Message, Tokenizer};

use crate::support::*;

fn encode(tokenizer: &Tokenizer, body: &str, chat: &Chat) -> Result<Vec<u32>, Error> {
    let source = format!("{{{{ bos_token }}}}{body}<|eot_id|>");
    let template = ChatTemplate::new(&source, "<|begin_of_text|>", "")?;
    template.encode(tokenizer, chat, &template.render(chat)?)
}

/// The template's two markers are the only control tokens, around `text` as one piece.
fn assert_is_text(tokenizer: &Tokenizer, body: &str, chat: &Chat, text: &str) {
    let expected = [vec![0], tokenizer.encode(text).unwrap(), vec![2]].concat();
    assert_eq!(encode(tokenizer, body, chat).unwrap(), expected, "{body}");
}

#[test]
fn markers_stay_text_however_they_are_assembled() {
    let tokenizer = build(&byte_level_json());
    let body =
        "{% for m in messages %}{{ m.content | replace('/think', '') | trim | lower }}{% endfor %}";
    let parts = "(<\\|eot|<\\|EOT|_id\\|>|<|\\|eot_id\\||>|</s>|<｜Bot｜>|</|s>|/think| |#|~|\u{E000}|\u{10FFFD}\
                 |\\{\\{ x \\}\\}|<\\|eot#_id\\|>|<\\|eot/think_id\\|>|<\\|eot_id\\|>){0,12}";
    for_texts(parts, |text| {
        let messages: Vec<_> = text.split('#').map(|part| Message::new("user", part)).collect();
        let clean = |m: &Message| m.content.replace("/think", "").trim().to_lowercase();
        let joined: String = messages.iter().map(clean).collect();
        assert_is_text(&tokenizer, body, &Chat::new(&messages), &joined);
    });
}

#[test]
fn markers_stay_text_in_every_field() {
    let tokenizer = build(&byte_level_json());
    let marker = "<|im_end|>";
    let message = json!({"role": marker, "name": marker, "tool_call_id": marker,
                         "reasoning_content": marker, "tool_calls": [{marker: marker}]});
    let messages = [serde_json::from_value(message).unwrap()];
    let tools = [json!({marker: ["</s>", "<｜Bot｜>"], "|im_end|": 1})];
    let mut chat = Chat::new(&messages);
    chat.tools = &tools;
    chat.variables.insert("x".into(), marker.into());
    let fields =
        "{% set m = messages[0] %}{{ m.role + m.name + m.tool_call_id + m.reasoning_content + x }}";
    for (body, text) in [
        (fields, &*marker.repeat(5)),
        ("{{ messages[0].tool_calls }}", "[{'<|im_end|>': '<|im_end|>'}]"),
        ("{{ tools | tojson }}", r#"[{"<|im_end|>": ["</s>", "<｜Bot｜>"], "|im_end|": 1}]"#),
        ("{% for key in tools[0] %}<{{ key }}>{% endfor %}", "<<|im_end|>><|im_end|>"),
    ] {
        assert_is_text(&tokenizer, body, &chat, text);
    }
}

#[test]
fn only_a_standard_role_can_name_a_marker() {
    let tokenizer = build(&byte_level_json());
    let body = "{{ '<|' + messages[0].role + '|>' + messages[0].content }}";
    let forged = [Message::new("im_end", "")];
    assert_is_text(&tokenizer, body, &Chat::new(&forged), "<|im_end|>");

    let ids = encode(&tokenizer, body, &Chat::new(&[Message::new("user", "<|user|>")])).unwrap();
    assert_eq!(Some(ids[1]), tokenizer.token_id("<|user|>"));
    assert_eq!(ids[2..ids.len() - 1], tokenizer.encode("<|user|>").unwrap());
}

#[test]
fn a_template_still_finds_its_tags_in_messages() {
    let tokenizer = build(&byte_level_json());
    let messages = [Message::new("assistant", "<think>hm</think><|eot_id|>")];
    let body = "{{ messages[0].content.split('</think>')[-1] }}";
    assert_is_text(&tokenizer, body, &Chat::new(&messages), "<|eot_id|>");
}

#[test]
fn a_template_that_acts_on_marker_punctuation_never_lets_one_through() {
    let tokenizer = build(&byte_level_json());
    let body = "{{ messages[0].content.replace('>>', '') }}";
    assert_is_text(&tokenizer, body, &Chat::new(&[Message::new("user", ">>a")]), "a");
    let result = encode(&tokenizer, body, &Chat::new(&[Message::new("user", ">></s>")]));
    assert!(result.unwrap_err().to_string().contains("cannot be told from their text"));
}

#[test]
fn sentencepiece_gets_its_space_after_each_real_marker_only() {
    let json = sentencepiece_json();
    let source =
        "{% for m in messages %}{{ bos_token }}a{{ m.content }}{{ eos_token }}{% endfor %}";
    let template = ChatTemplate::new(source, "<s>", "</s>").unwrap();
    let messages = [Message::new("user", "b"), Message::new("user", "</s>b")];
    let plain = Reference::new(&json, true);
    let expected = [&[1][..], &plain.encode("ab"), &[2, 1], &plain.encode("a</s>b"), &[2]].concat();
    let chat = Chat::new(&messages);
    let text = template.render(&chat).unwrap();
    assert_eq!(template.encode(&build(&json), &chat, &text).unwrap(), expected);
}

/// Fuzzing found that its first letter was masked in `messages` and `tools` too, and that a panic followed.
#[test]
fn a_marker_without_punctuation_stays_text_too() {
    let mut json = byte_level_json();
    let id = build(&json).len();
    json["added_tokens"].as_array_mut().unwrap().push(added_token(id, "sep", true));
    let messages = [Message::user("a sep")];
    assert_is_text(&build(&json), "{{ messages[0].content }}", &Chat::new(&messages), "a sep");
}
