//! A reply, in every form of call. Its parts must not depend on where it is cut into pieces.

#![no_main]

use fastrand::Rng;
use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use serde_json::{Value, json};
use trefoil_fuzz::{check, mutate, pick};
use trefoil_text::{CallForm, Message, ReplyParser, Style, Thinking, Tool};

const REPLIES: [&str; 8] = [
    r#"<think>a</think>b <tool_call>[{"name": "f", "arguments": {"a": "\u00e9", "b": -1.5e3}}]</tool_call>"#,
    "<tool_call>\n<function=f>\n<parameter=a>\n1\n</parameter>\n<parameter=b>['x', None]</parameter></function></tool_call>",
    r#"[THINK]a[/THINK][TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS]{"a": [true]}"#,
    r#"[TOOL_CALLS][{"name": "f", "arguments": "{}", "id": "x"}]"#,
    r#"<|channel>thought a<channel|><|tool_call>call:f{a:<|"|>x<|"|>,b:{c:[1]}}<tool_call|>"#,
    r#"<|tool_call_start|>[f(a='x\n"', b=(1, True)), f(**{"a": 1})]<|tool_call_end|>"#,
    "<|channel|>analysis<|message|>a<|end|><|start|>assistant to=functions.f<|channel|>commentary<|message|>{}",
    r#"<|python_tag|>{"name": "f", "parameters": {}}; {"name": "f", "parameters": {"a": 1}}"#,
];

/// Without the calls' ids, which are random.
fn parse<'a>(mut parser: ReplyParser, pieces: impl IntoIterator<Item = &'a str>) -> Message {
    let mut message = Message::default();
    let parts: Vec<_> = pieces.into_iter().flat_map(|piece| parser.push(piece)).collect();
    parts.into_iter().chain(parser.finish()).for_each(|part| message.add(&part));
    message.tool_calls.iter_mut().flatten().for_each(|call| call["id"] = Value::Null);
    message
}

fuzz_target!(|input: &[u8]| {
    use CallForm::*;
    let rng = &mut check::choices(input);
    let reply = String::from_utf8_lossy(input);
    let properties = json!({ "a": { "type": ["string", "null"] } });
    let tools =
        [Tool::from_json(&json!({ "name": "f", "parameters": { "properties": properties } }))
            .unwrap()];
    for form in [Json, Xml, Mistral, MistralList, Gemma4, Lfm2, Harmony, Llama3] {
        let style = pick(rng, &[Style::Think, Style::Mistral, Style::Gemma, Style::Harmony]);
        let thinking =
            pick(rng, &[Thinking::Never, Thinking::Possible(style), Thinking::Begun(style)]);
        let parser = ReplyParser::new(thinking, form, tools.clone().into());
        let whole = parse(parser.clone(), [&*reply]);
        let (first, second) = reply.split_at(reply.floor_char_boundary(rng.usize(..=reply.len())));
        assert_eq!(
            parse(parser.clone(), [first, second]),
            whole,
            "{form:?}, {thinking:?}, {first:?}"
        );
        assert_eq!(parse(parser, reply.split("")), whole, "{form:?}, {thinking:?}");
        if thinking == Thinking::Never && whole.tool_calls.is_none() {
            assert_eq!(whole.content, reply);
        }
    }
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, random: u32| {
    let seed = |rng: &mut Rng| Some(pick(rng, &REPLIES).into());
    mutate::mutator((data, size, max_size.min(1000), random), seed, |_, old| {
        Some(mutate::bytes(old))
    })
});
