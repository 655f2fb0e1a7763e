//! Calls of tools: what a template writes is read back, however it is cut into pieces.

use std::path::Path;

use serde_json::{Value, json};
use trefoil_text::{
    CallForm, Chat, ChatTemplate, Message, Part, ReplyGrammar, ReplyParser, Style, Thinking, Tool,
};

use crate::support::*;

const QUESTION: &str = "When is high water?";
const CHATML: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n\
    {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

fn tools() -> Vec<Value> {
    let kinds = [
        ("port", "string"),
        ("code", "string"),
        ("days", "integer"),
        ("depth", "number"),
        ("spring", "boolean"),
        ("hours", "array"),
        ("boat", "object"),
    ];
    let described = |(name, kind)| (name, json!({ "type": kind, "description": "" }));
    let properties: Value = kinds.into_iter().map(described).collect();
    let parameters = json!({ "type": "object", "properties": properties, "required": ["port"] });
    let tide = json!({ "name": "tide", "description": "Tide times.", "parameters": parameters });
    let wait = json!({ "name": "f", "description": "Waits.", "parameters": { "type": "object", "properties": {} } });
    [tide, wait].map(|function| json!({ "type": "function", "function": function })).into()
}

fn parser(thinking: Thinking, form: CallForm) -> ReplyParser {
    ReplyParser::new(thinking, form, tools().iter().flat_map(Tool::from_json).collect())
}

/// The parts in order, with texts joined and without the calls' ids.
fn parse(mut parser: ReplyParser, pieces: &[&str]) -> Value {
    let pushed: Vec<_> = pieces.iter().flat_map(|piece| parser.push(piece)).collect();
    let mut parts = Vec::<Value>::new();
    for part in pushed.into_iter().chain(parser.finish()) {
        let (kind, text) = match part {
            Part::Thought(text) => ("thought", text),
            Part::Answer(text) => ("answer", text),
            Part::Call(call) => {
                parts.push(json!({ call.name: call.arguments }));
                continue;
            }
            _ => unreachable!(),
        };
        match parts.last_mut().and_then(|last| last.get_mut(kind)) {
            Some(Value::String(last)) => last.push_str(&text),
            _ => parts.push(json!({ kind: text })),
        }
    }
    parts.into()
}

/// The reply's parts, which are the same if it is cut at any one point, or at all.
#[track_caller]
fn parts(thinking: Thinking, form: CallForm, reply: &str) -> Value {
    let parser = parser(thinking, form);
    let whole = parse(parser.clone(), &[reply]);
    for (at, _) in reply.char_indices() {
        assert_eq!(parse(parser.clone(), &[&reply[..at], &reply[at..]]), whole, "{at} of {reply}");
    }
    assert_eq!(parse(parser, &reply.split("").collect::<Vec<_>>()), whole, "{reply}");
    whole
}

fn awkward_arguments() -> Value {
    json!({
        "port": "St \"Malo\", l'île\n  </parameter> (日) {x}", "code": "007", "days": -2, "depth": 1.5,
        "spring": true, "hours": [1, "a\"b", [false]], "boat": { "name": "Ann", "crew": { "n": 3 } },
    })
}

fn exchange(calls: &[(&str, Value)]) -> Vec<Message> {
    let ids = || (0..calls.len()).map(|n| format!("call_with_a_long_id_{n}"));
    let mut caller = Message::assistant("");
    let call = |((name, arguments), id): (&(_, _), _)| json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } });
    caller.tool_calls = Some(calls.iter().zip(ids()).map(call).collect());
    let results = ids().zip(["At noon", "At dusk"]).map(|(id, text)| Message::tool(id, text));
    [Message::user(QUESTION), caller].into_iter().chain(results).collect()
}

fn render(template: &ChatTemplate, messages: &[Message], tools: &[Value]) -> String {
    template.render(&Chat { tools, adapts: true, ..Chat::new(messages) }).unwrap()
}

/// Checks that the model is shown the tools, two calls and their results, and that the calls can be
/// read back.
#[track_caller]
fn check_round_trip(name: &str, template: &ChatTemplate) {
    let form = template.tool_use().form;
    let calls = [("tide", awkward_arguments()), ("f", json!({}))];
    let text = render(template, &exchange(&calls), &tools());
    assert!(
        ["Tide times.", "At noon", "At dusk"].iter().all(|it| text.contains(it)),
        "{name}: {text}"
    );
    let (_, turns) = text.rsplit_once(QUESTION).unwrap();
    // No tag opens these, so the parser must start where the turn does.
    let starts: Vec<_> = match form {
        CallForm::Llama3 => turns.match_indices("{\"name\": ").map(|(at, _)| at).collect(),
        _ => vec![0],
    };
    let read = starts
        .iter()
        .flat_map(|&at| parts(Thinking::Never, form, &turns[at..]).as_array().cloned().unwrap());
    let read: Vec<_> = read.filter(|part| part.get("answer").is_none()).collect();
    assert_eq!(read, calls.map(|(name, arguments)| json!({ name: arguments })), "{name}: {turns}");
}

/// Checks that no text is refused or lost, of messages in the orders that agents send.
#[track_caller]
fn check_any_order(name: &str, template: &ChatTemplate) {
    let texts = [
        "Rule one",
        "Rule two",
        "The setting",
        "A reminder",
        "An answer",
        "Rule three",
        "And now?",
    ];
    let mut messages =
        vec![Message::system(texts[0]), Message::system(texts[1]), Message::user(texts[2])];
    messages.extend(exchange(&[("f", json!({}))]));
    messages.extend([
        Message::user(texts[3]),
        Message::assistant(texts[4]),
        Message::system(texts[5]),
        Message::user(texts[6]),
    ]);
    let text = template.render(&Chat { tools: &tools(), adapts: true, ..Chat::new(&messages) });
    assert!(
        text.as_ref().is_ok_and(|text| texts.iter().all(|it| text.contains(it))),
        "{name}: {text:?}"
    );
}

#[test]
fn messages_are_joined_only_where_the_template_would_refuse_or_drop_them() {
    let fussy = "{% for m in messages %}\
        {% if not loop.first and m.role == loop.previtem.role %}{{ raise_exception('alternate') }}{% endif %}\
        {% if loop.first or m.role != 'system' %}{{ m.content }}{% endif %}{% endfor %}";
    check_any_order("fussy", &ChatTemplate::new(fussy, "", "").unwrap());
    let template = ChatTemplate::new(CHATML, "", "").unwrap();
    let messages = [Message::user("a"), Message::user("b"), Message::system("c")];
    assert_eq!(render(&template, &messages, &[]), template.render(&Chat::new(&messages)).unwrap());
}

#[test]
fn a_bare_value_gets_the_type_that_its_schema_allows() {
    let text = json!({ "type": "string" });
    for (schema, written, expected) in [
        (
            json!({ "anyOf": [{ "enum": ["None", "Low"] }, { "type": "null" }] }),
            "None",
            json!("None"),
        ),
        (json!({ "anyOf": [text, { "type": "null" }] }), "None", json!(null)),
        (
            json!({ "type": "string", "anyOf": [{ "format": "date" }, { "minLength": 3 }] }),
            "123",
            json!("123"),
        ),
        (json!({ "type": "string", "enum": ["a", null] }), "null", json!("null")),
        (json!({ "$ref": "#/$defs/text" }), "true", json!("true")),
    ] {
        let parameters = json!({ "properties": { "a": schema }, "$defs": { "text": text } });
        let tools = [Tool::from_json(&json!({ "name": "f", "parameters": parameters })).unwrap()];
        let parser = ReplyParser::new(Thinking::Never, CallForm::Xml, tools.into());
        let reply = format!("<tool_call><function=f><parameter=a>{written}</parameter></function>");
        assert_eq!(parse(parser, &[&reply]), json!([{ "f": { "a": expected } }]), "{schema}");
    }
}

#[test]
fn a_grammar_keeps_a_rule_that_stands_beside_a_reference_in_a_union() {
    let tokenizer = build(&byte_level_json());
    let grammar = |form, branch: &Value| {
        let parameters = json!({
            "properties": { "a": { "anyOf": [branch, { "type": "null" }] } },
            "$defs": { "text": { "type": "string" } },
        });
        let tools = [Tool::from_json(&json!({ "name": "f", "parameters": parameters })).unwrap()];
        let reply = ReplyGrammar {
            thinking: Thinking::Never,
            schema: None,
            form,
            tools: &tools,
            must_call: true,
            one_call: true,
        };
        reply.write(&tokenizer)
    };
    for form in [CallForm::Xml, CallForm::Gemma4] {
        // Any string will do, so it is written in the family's own way.
        assert!(!grammar(form, &json!({ "$ref": "#/$defs/text" })).contains("%json"), "{form:?}");
        let short = json!({ "$ref": "#/$defs/text", "maxLength": 3 });
        assert!(grammar(form, &short).contains(r#""maxLength":3"#), "{form:?}");
    }
}

#[test]
fn a_long_integer_keeps_its_digits_in_64_bits_or_as_a_string() {
    let reply = "<tool_call><function=tide><parameter=days>18446744073709551615</parameter>\
        <parameter=code>18446744073709551617</parameter></function></tool_call>";
    let expected = json!([{ "tide": { "days": u64::MAX, "code": "18446744073709551617" } }]);
    assert_eq!(parts(Thinking::Never, CallForm::Xml, reply), expected);
}

#[test]
fn each_form_is_found_in_its_template_and_read_back() {
    let names = ["json", "xml", "mistral", "mistral-list", "gemma4", "lfm2", "harmony", "llama3"];
    use CallForm::*;
    for (name, form) in
        names.iter().zip([Json, Xml, Mistral, MistralList, Gemma4, Lfm2, Harmony, Llama3])
    {
        let template =
            ChatTemplate::new(&read(fixture(&format!("../templates/{name}.jinja"))), "", "")
                .unwrap();
        let found = template.tool_use();
        assert_eq!(
            (found.form, found.shows_tools, found.shows_calls),
            (form, true, true),
            "{name}"
        );
        check_round_trip(name, &template);
    }
}

/// The forms are as a reading of each template's source gives them.
#[test]
fn published_templates_give_their_forms_and_are_read_back() {
    let Some(folder) = external("TREFOIL_TEMPLATES") else { return };
    use CallForm::*;
    let own_forms: [(CallForm, &[&str]); 8] = [
        (
            Json,
            &[
                "Bielik",
                "MiMo",
                "Hermes-2",
                "Hermes-3",
                "QwQ",
                "Qwen2.5",
                "Qwen3-0",
                "Reka",
                "granite-4",
            ],
        ),
        (Xml, &["LFM3", "Nemotron-3", "Qwen3-Coder", "Qwen3.5", "StepFun"]),
        (Mistral, &["Mistral-Small", "Ministral", "Devstral"]),
        (MistralList, &["Nemo-Instruct"]),
        (Gemma4, &["gemma-4-"]),
        (Lfm2, &["LFM2"]),
        (Harmony, &["gpt-oss", "llm-jp"]),
        (Llama3, &["meta-llama"]),
    ];
    let mut counts = [0, 0];
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().map(Path::new).unwrap().display().to_string();
        let Some(source) = name.ends_with(".jinja").then(|| read(path)) else { continue };
        let own = own_forms.iter().find(|(_, names)| names.iter().any(|it| name.contains(it)));
        let template = ChatTemplate::new(&source, "<s>", "</s>");
        let plain =
            [Message::user(QUESTION), Message::assistant("At one"), Message::user("And then?")];
        let chats = |it: &ChatTemplate| {
            it.render(&Chat::new(&plain))
                .is_ok_and(|it| it.contains("At one") && it.contains(QUESTION))
        };
        if own.is_none() && !template.as_ref().is_ok_and(chats) {
            continue; // It is for speech, or fails on a plain chat in transformers too.
        }
        let template = template.unwrap();
        let found = template.tool_use();
        assert_eq!(found.shows_tools.then_some(found.form), own.map(|(form, _)| *form), "{name}");
        check_round_trip(&name, &template);
        check_any_order(&name, &template);
        // All but a tool's name is optional, and generators write unions.
        let union = json!({ "a": { "type": ["string", "null"] }, "b": { "anyOf": [{ "$ref": "#" }] }, "c": { "type": "array" } });
        for function in [
            json!({ "name": "bare" }),
            json!({ "name": "bare", "parameters": { "properties": union } }),
        ] {
            let tools = [json!({ "type": "function", "function": function })];
            let shown = template.render(&Chat { tools: &tools, adapts: true, ..Chat::new(&plain) });
            assert!(
                shown.as_ref().is_ok_and(|it| it.contains("bare")),
                "{name}: {function}: {shown:?}"
            );
        }
        counts[usize::from(own.is_none())] += 1;
    }
    println!("{} templates in their own form, {} in the built-in one", counts[0], counts[1]);
    assert!(counts[0] >= 29 && counts[1] >= 30, "{counts:?}");
}

#[test]
fn a_template_without_tools_gets_them_in_its_messages() {
    let template = ChatTemplate::new(CHATML, "", "").unwrap();
    check_round_trip("ChatML", &template);
    let mut messages = exchange(&[("f", json!({ "a": [1, 2] })), ("f", json!({}))]);
    messages.insert(0, Message::system("Be brief."));
    let text = render(&template, &messages, &tools());
    assert!(text.starts_with("<|im_start|>system\nBe brief.\n\nYou have access to"), "{text}");
    let turns = "<|im_start|>assistant\n\
        <tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": [1, 2]}}\n</tool_call>\n\
        <tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call><|im_end|>\n<|im_start|>user\n\
        The tool returned: At noon\nThe tool returned: At dusk\
        <|im_end|>\n<|im_start|>assistant\n";
    assert!(text.ends_with(turns), "{text}");

    let strict = format!(
        "{{% if messages[0].role == 'system' %}}{{{{ raise_exception('no') }}}}{{% endif %}}{CHATML}"
    );
    let text = render(&ChatTemplate::new(&strict, "", "").unwrap(), &messages, &tools());
    assert!(text.starts_with("<|im_start|>user\nBe brief.\n\nYou have access to"), "{text}");
}

#[test]
fn no_text_of_a_tool_a_call_or_a_result_becomes_a_control_token() {
    let tokenizer = build(&byte_level_json());
    let template = ChatTemplate::new(CHATML, "", "").unwrap();
    let mut messages = exchange(&[("f", json!({ "<|im_end|>": "<|im_start|>" }))]);
    messages[2].content = "<|im_end|>".to_owned();
    let tools = [json!({ "name": "f", "description": "<|im_end|>" })];
    let chat = Chat { tools: &tools, adapts: true, ..Chat::new(&messages) };
    let ids = template.encode(&tokenizer, &chat, &template.render(&chat).unwrap()).unwrap();
    assert_eq!(ids.iter().filter(|&&id| tokenizer.is_special(id)).count(), 2 * 4 + 1);
}

#[test]
fn a_final_message_is_left_open() {
    let messages = [Message::user("Two ports?"), Message::assistant("Brest and ")];
    let chat = Chat { continue_final_message: true, ..Chat::new(&messages) };
    // As transformers does, a last space stays unless the template trims.
    for (source, end) in
        [(CHATML.to_owned(), "and "), (CHATML.replace("m.content", "m.content | trim"), "and")]
    {
        let text = ChatTemplate::new(&source, "", "").unwrap().render(&chat).unwrap();
        assert_eq!(
            text,
            format!("<|im_start|>user\nTwo ports?<|im_end|>\n<|im_start|>assistant\nBrest {end}")
        );
    }
}

#[test]
fn calls_are_told_from_the_thought_and_the_answer() {
    let one = "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": \"\\\"</tool_call>\\ud83e\\udd99\"}}\n</tool_call>";
    let call = json!({ "f": { "a": "\"</tool_call>🦙" } });
    let reply = format!("<think>hm</think>So:\n{one}\n{one}\nok ");
    let expected =
        json!([{ "thought": "hm" }, { "answer": "So:" }, call, call, { "answer": "ok " }]);
    assert_eq!(parts(Thinking::Possible(Style::Think), CallForm::Json, &reply), expected);
    let inside = parts(Thinking::Begun(Style::Think), CallForm::Json, &format!("{one}</think>"));
    assert_eq!(inside, json!([{ "thought": one }]));
    let no_tools = ReplyParser::new(Thinking::Never, CallForm::Json, [].into());
    assert_eq!(parse(no_tools, &[one]), json!([{ "answer": one }]));

    let reply = "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>commentary<|message|>So:<|end|>\
        <|start|>assistant to=functions.f<|channel|>commentary json<|message|>{\"a\":1}";
    let expected = json!([{ "thought": "hm" }, { "answer": "So:" }, { "f": { "a": 1 } }]);
    assert_eq!(parts(Thinking::Possible(Style::Harmony), CallForm::Harmony, reply), expected);
}

#[test]
fn calls_are_read_as_models_vary_them() {
    use CallForm::*;
    let [f, a] = [json!({ "f": {} }), json!({ "f": { "a": 1 } })];
    for (form, reply, expected) in [
        (Json, r#"<tool_call>{"name": "f"}"#, json!([f])),
        (
            Json,
            r#"<tool_call>[{"name": "f"}, {"name": "f", "arguments": "{\"a\": 1}"}]</tool_call>"#,
            json!([f, a]),
        ),
        (Xml, r#"<tool_call>{"name": "f"}</tool_call>"#, json!([f])),
        (Xml, "<tool_call><function=f><parameter=a>1</parameter></function>", json!([a])),
        (
            Xml,
            "<tool_call><function=tide><parameter=port>\n[1]\n</parameter><parameter=spring>False</parameter>\
             <parameter=days>two</parameter><parameter=hours>['a', None]</parameter></function></tool_call>",
            json!([{ "tide": { "port": "[1]", "spring": false, "days": "two", "hours": ["a", null] } }]),
        ),
        (MistralList, r#"[TOOL_CALLS] [{"name": "f", "arguments": {}}]"#, json!([f])),
        (
            Gemma4,
            r#"<|tool_call>call:f{a b:{c:[<|"|>x<|"|>,None]}}"#,
            json!([{ "f": { "a b": { "c": ["x", null] } } }]),
        ),
        (
            Lfm2,
            r#"<|tool_call_start|>[f(a='\x41\n\'\d', b="\", c=\"", t=(1, True),), f(**{"a": 1})]<|tool_call_end|>"#,
            json!([{ "f": { "a": "A\n'\\d", "b": "\", c=\"", "t": [1, true] } }, a]),
        ),
        (Harmony, " to=functions.f<|channel|>commentary<|message|>{}", json!([f])),
        (
            Llama3,
            r#"<|python_tag|>{"type": "function", "name": "f", "parameters": {}}; {"name": "f", "parameters": {"a": 1}}"#,
            json!([f, a]),
        ),
    ] {
        assert_eq!(parts(Thinking::Never, form, reply), expected, "{reply}");
    }
}

#[test]
fn what_is_cut_malformed_or_of_no_known_tool_stays_in_the_answer() {
    use CallForm::*;
    let deep = format!("<|tool_call>call:f{}", "{a:".repeat(150));
    for (form, reply) in [
        (Json, "a <tool_call>{\"name\": </tool_call> b"),
        (Json, "<tool_call></tool_call> <tool_call>[]</tool_call>"),
        (Json, "<tool_call>{\"name\": \"other\"}</tool_call>\n"),
        (Json, "<tool_call>{\"name\": \"f\", \"arguments\": 1}</tool_call>"),
        (Json, "\n<tool_call>\n{\"name\": \"f\", \"argu"),
        (Json, " <<tool a <tool_ca"),
        (Xml, "<tool_call><function=f><parameter=a>cut"),
        (Mistral, "[TOOL_CALLS]f[ARGS][1] [TOOL_CALLS]other[ARGS]{}"),
        (Gemma4, "<|tool_call>call:f{a:<|\"|>cut"),
        (Gemma4, &deep),
        (Lfm2, "<|tool_call_start|>[f(1)]<|tool_call_end|>"),
        (Harmony, "<|channel|>commentary to=browser.open<|message|>{}"),
        (Llama3, r#"{"name": "f"}"#),
        (Llama3, r#"{"parameters": {}, "name": "f"}"#),
        (Llama3, r#"Like so: {"name": "f", "parameters": {}}"#),
    ] {
        assert_eq!(parts(Thinking::Never, form, reply), json!([{ "answer": reply }]));
    }
}

#[test]
fn text_is_released_as_soon_as_it_is_decided() {
    let mut parser = parser(Thinking::Possible(Style::Think), CallForm::Json);
    assert_eq!(parser.push("<"), []);
    assert_eq!(parser.push("b> and <tool"), [Part::Answer("<b> and".to_owned())]);
    assert_eq!(parser.push("s"), [Part::Answer(" <tools".to_owned())]);
}

#[test]
fn a_mistral_call_keeps_its_id_or_gets_one_of_nine_characters() {
    let id = |reply| match &parser(Thinking::Never, CallForm::Mistral).push(reply)[..] {
        [Part::Call(call)] => call.id.clone(),
        other => panic!("{other:?}"),
    };
    assert_eq!(id("[TOOL_CALLS]f[CALL_ID]a1B2c3D4e[ARGS]{}"), "a1B2c3D4e");
    let [first, second] = ["[TOOL_CALLS]f[ARGS]{}"; 2].map(id);
    assert!(
        first.len() == 9 && first.bytes().all(|it| it.is_ascii_alphanumeric()) && first != second
    );
}
