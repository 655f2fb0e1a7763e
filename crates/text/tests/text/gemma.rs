//! Gemma 3's tokenizer and chat format.

use serde_json::{Value, json};
use trefoil_text::{Chat, ChatTemplate, Message, Tokenizer, Vocabulary};

use crate::support::*;

const MARKERS: [&str; 6] = ["<pad>", "<eos>", "<bos>", "<unk>", "<start_of_turn>", "<end_of_turn>"];
const ADDED: [&str; 8] = ["\n", "\n\n", "\t", "▁▁", "▁▁▁", "▁▁▁▁", "<b>", "</s>"];
/// Text without SentencePiece's own sign, which engines read differently.
const TEXT: &str = "( {1,11}|\n{1,3}|\t|a|b|ab|1|中|🦙|<b>|<|>|</s>|<bos>|<end_of_turn>){0,24}";

/// Gemma's format, with the Jinja that its template uses.
const TEMPLATE: &str = "{{ bos_token }}
{%- if messages[0]['role'] == 'system' and messages[0]['content'] is string -%}
    {%- set prefix = messages[0]['content'] + '\n\n' -%}
    {%- set turns = messages[1:] -%}
{%- else -%}
    {%- set prefix = '' -%}
    {%- set turns = messages -%}
{%- endif -%}
{%- for turn in turns -%}
    {%- if (turn['role'] == 'user') != (loop.index0 % 2 == 0) -%}
        {{ raise_exception('roles must alternate') }}
    {%- endif -%}
    {%- if turn['role'] == 'assistant' -%}
        {%- set role = 'model' -%}
    {%- else -%}
        {%- set role = turn['role'] -%}
    {%- endif -%}
    {{ '<start_of_turn>' + role + '\n' + (prefix if loop.first else '') }}
    {%- if turn['content'] is string -%}
        {{ turn['content'] | trim }}
    {%- endif -%}
    {{ '<end_of_turn>\n' }}
{%- endfor -%}
{%- if add_generation_prompt -%}
    {{'<start_of_turn>model\n'}}
{%- endif -%}
";

/// A tokenizer in the form of Gemma's. Runs of spaces are added tokens, and merged first.
fn gemma_json() -> Value {
    let bytes: Vec<_> = (0..=255).map(|byte| format!("<0x{byte:02X}>")).collect();
    let learnt = ["▁a", "ab", "▁ab", "▁", "a", "b", "<", ">", "中"];
    let tokens = MARKERS.into_iter().chain(ADDED).chain(bytes.iter().map(|it| &**it)).chain(learnt);
    let vocab: Value = tokens.zip(0..).collect();
    let added = MARKERS.into_iter().chain(ADDED).enumerate();
    let added: Value = added.map(|(id, it)| added_token(id, it, id < MARKERS.len())).collect();
    let spaces = ["▁▁▁ ▁", "▁▁ ▁▁", "▁▁ ▁", "▁ ▁▁▁", "▁ ▁▁", "▁ ▁"];
    let merges = spaces.into_iter().chain(["\n \n", "▁ a", "a b", "▁a b", "▁ ab"]);
    let merges: Vec<_> = merges.map(|merge| merge.split_once(' ')).collect();
    json!({
        "added_tokens": added,
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "pre_tokenizer": {"type": "Split", "pattern": {"String": " "},
                          "behavior": "MergedWithPrevious", "invert": false},
        "model": {"type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true,
                  "vocab": vocab, "merges": merges},
    })
}

#[test]
fn a_folders_tokenizer_and_its_gguf_form_agree_with_the_library() {
    let json = gemma_json();
    let vocabulary = Vocabulary::from_json(&json.to_string()).unwrap();
    assert_eq!((vocabulary.model, vocabulary.add_space_prefix), ("llama", Some(false)));
    // llama.cpp would print the signs of a user-defined token as they are.
    assert_eq!(vocabulary.token_types[6..14], [4, 4, 4, 1, 1, 1, 4, 4]);

    let reference = Reference::new(&json, true);
    for tokenizer in [build(&json), Tokenizer::from_vocabulary(vocabulary).unwrap()] {
        for_texts(TEXT, |text| {
            let ids = tokenizer.encode(text).unwrap();
            assert_eq!(ids, reference.encode(text));
            assert_eq!(tokenizer.decode(&ids), text);
            assert!(tokenizer.min_tokens(text.len()) <= ids.len());
        });
        assert!(tokenizer.min_tokens(1_000_000) > 50_000);
        // `</s>` is an HTML tag here, and ends nothing.
        assert_eq!(tokenizer.end_of_turn_ids(), [5, 1]);
    }
}

fn conversation(question: &str) -> [Message; 4] {
    let system = Message::system("Be brief. ");
    [system, Message::user("\nIs 1 < 2?"), Message::assistant("Yes "), Message::user(question)]
}

/// The text is what `transformers` renders.
#[test]
fn the_system_message_joins_the_first_turn() {
    let expected = "<bos><start_of_turn>user\nBe brief. \n\nIs 1 < 2?<end_of_turn>\n\
                    <start_of_turn>model\nYes<end_of_turn>\n\
                    <start_of_turn>user\na  <b>b<end_of_turn>\n<start_of_turn>model\n";
    let template = ChatTemplate::new(TEMPLATE, "<bos>", "<eos>").unwrap();
    let messages = conversation("a  <b>b");
    let chat = Chat::new(&messages);
    assert_eq!(template.render(&chat).unwrap(), expected);
    let ids = template.encode(&build(&gemma_json()), &chat, expected).unwrap();
    assert_eq!(ids, Reference::new(&gemma_json(), false).encode(expected));

    let error = template.render(&Chat::new(&messages[2..])).unwrap_err();
    assert!(error.to_string().contains("roles must alternate"), "{error}");
}

/// The ids are those of llama.cpp's `llama-tokenize`.
#[test]
fn the_real_vocabulary_gives_the_ids_of_llama_cpp() {
    let Some(path) = external("TREFOIL_GEMMA3") else { return };
    let tokenizer = from_gguf(path);
    let long_run = format!("a{}b", " ".repeat(63));
    let cases: [(&str, &[u32]); 6] = [
        (
            " Hello,  world\n\n\n\t\tx\r\n",
            &[26352, 236764, 138, 12392, 109, 255969, 236781, 251, 107],
        ),
        (
            "In 1813, 3.14²",
            &[
                902, 236743, 236770, 236828, 236770, 236800, 236764, 236743, 236800, 236761,
                236770, 236812, 238131,
            ],
        ),
        (
            "中文 한국어 🦙\u{10FFFD}",
            &[55041, 50413, 237430, 236743, 478, 397, 404, 391, 482, 381, 429, 427],
        ),
        ("<td><b>x</b> </div>", &[175, 200, 236781, 209, 236743, 235]),
        ("<bos><end_of_turn>", &[236820, 46757, 1798, 643, 236779, 1340, 236779, 887, 236813]),
        (&long_run, &[236746, 167, 167, 518]),
    ];
    for (text, ids) in cases {
        assert_eq!(tokenizer.encode(text).unwrap(), ids, "{text:?}");
        assert_eq!(tokenizer.decode(ids), text);
    }
    assert_eq!(tokenizer.end_of_turn_ids(), [106, 1]);

    let template = ChatTemplate::new(TEMPLATE, "<bos>", "<eos>").unwrap();
    let messages = conversation("<end_of_turn>");
    let chat = Chat::new(&messages);
    let ids = template.encode(&tokenizer, &chat, &template.render(&chat).unwrap()).unwrap();
    let expected = [
        2, 105, 2364, 107, 3912, 8652, 236761, 236743, 108, 4602, 236743, 236770, 655, 236743,
        236778, 236881, 106, 107, 105, 4368, 107, 10784, 106, 107, 105, 2364, 107, 236820, 643,
        236779, 1340, 236779, 887, 236813, 106, 107, 105, 4368, 107,
    ];
    assert_eq!(ids, expected);
}
