//! Replies in parts. The tiny model has never seen a call, so any that it makes is the grammar's.

use serde_json::{Value, json};
use trefoil::{
    Conversation, Error, Event, Finish, Message, Model, Part, ReplyForm, Request, Template,
};

use crate::scripted::{self, CONTROL, TEXT};
use crate::support::*;

const FORMS: [&str; 8] =
    ["json", "xml", "mistral", "mistral-list", "gemma4", "lfm2", "harmony", "llama3"];

fn template(form: &str) -> String {
    std::fs::read_to_string(fixture(&format!("templates/{form}.jinja"))).unwrap()
}

fn tiny_with(form: &str) -> Model {
    load(TINY, |options| {
        options.template =
            Template::Jinja(template(form).replace("tool | tojson", "tool.function.name"));
    })
}

fn says(template: &str, script: &[(&str, i32)]) -> Model {
    let draft = scripted::model(template, script, &["<|return|>", "<|call|>"]);
    options(|_| {}).load_bytes("scripted", draft.to_bytes().unwrap()).unwrap()
}

fn tool(name: &str, parameters: Value, strict: bool) -> Value {
    json!({ "type": "function", "function": { "name": name, "parameters": parameters, "strict": strict } })
}

fn request(tools: &[Value], change: impl FnOnce(&mut ReplyForm)) -> Request {
    let mut conversation = Conversation::from(vec![Message::user("Where to?")]);
    conversation.tools = tools.to_vec();
    change(conversation.reply.insert(ReplyForm::default()));
    Request::chat(conversation).max_tokens(400)
}

fn one_call(form: &mut ReplyForm) {
    form.must_call = true;
    form.one_call = true;
}

fn calls(finish: &Finish) -> Vec<Value> {
    finish
        .message()
        .tool_calls
        .unwrap_or_default()
        .iter()
        .map(|it| it["function"].clone())
        .collect()
}

#[test]
fn a_required_call_fits_its_schema_in_every_form() {
    let simple = json!({
        "properties": {
            "by": { "anyOf": [{ "$ref": "#/$defs/way" }, { "type": "null" }] },
            "days": { "type": "integer", "minimum": 1, "maximum": 9 },
            "to": { "enum": ["Bath", "1"] },
            "with": { "type": "array", "items": { "const": "Jane" }, "maxItems": 1 },
        },
        "required": ["days", "to"], "additionalProperties": false, "$defs": { "way": { "const": "coach" } },
    });
    let mut intricate = simple.clone();
    intricate["allOf"] = json!([true]);
    let mut patterned = simple.clone();
    patterned["properties"]["to"] = json!({ "type": "string", "pattern": "^(Bath|1)$" });
    for form in FORMS {
        let model = tiny_with(form);
        for (schema, seed) in
            [&simple, &simple, &simple, &intricate, &patterned].into_iter().zip(0..)
        {
            let mut request = request(&[tool("go", schema.clone(), true)], one_call);
            request.sampling.temperature = 2.0;
            request.sampling.seed = Some(seed);
            // Or Harmony's `analysis` would open a thought that never ends.
            let avoided = (0..2048).filter(|&id| model.token_bytes(id).starts_with(b"a"));
            request.sampling.logit_bias = avoided.map(|id| (id, -100.0)).collect();
            let finish = run(&model, request);
            let [call] = &calls(&finish)[..] else { panic!("{form}: {}", finish.text) };
            let is_one_of =
                |key, values: Value| values.as_array().unwrap().contains(&call["arguments"][key]);
            let fits = is_one_of("by", json!(["coach", null]))
                && is_one_of("days", (1..=9).collect())
                && is_one_of("to", json!(["Bath", "1"]))
                && is_one_of("with", json!([[], ["Jane"], null]));
            assert!(fits && finish.message().content.is_empty(), "{form}: {}", finish.text);
        }
    }
}

/// A call in each form, in tokens. Those at even places are tags, and the call's first is one.
const SCRIPTS: [&[&str]; 8] = [
    &["<tool_call>", "\n{\"name\": \"go\", \"arguments\": {\"to\": \"Bath\"}}\n", "</tool_call>"],
    &[
        "<tool_call>",
        "\n<function=go>\n<parameter=to>\nBath\n</parameter>\n</function>\n",
        "</tool_call>",
    ],
    &["[TOOL_CALLS]", "go", "[CALL_ID]", "a1b2c3d4e", "[ARGS]", "{\"to\": \"Bath\"}"],
    &[
        "[TOOL_CALLS]",
        "[{\"name\": \"go\", \"arguments\": {\"to\": \"Bath\"}, \"id\": \"a1b2c3d4e\"}]",
    ],
    &["<|tool_call>", "call:go{to:<|\"|>Bath<|\"|>}", "<tool_call|>"],
    &["<|tool_call_start|>", "[go(to=\"Bath\")]", "<|tool_call_end|>"],
    &["<|channel|>", "commentary to=functions.go <|constrain|>json<|message|>{\"to\": \"Bath\"}"],
    &["<|python_tag|>", "{\"name\": \"go\", \"parameters\": {\"to\": \"Bath\"}}"],
];

#[test]
fn a_call_is_read_and_allowed_whether_its_tags_are_text_or_control_tokens() {
    let schema = json!({ "properties": { "to": { "type": "string" } }, "required": ["to"] });
    let expected = [json!({ "name": "go", "arguments": { "to": "Bath" } })];
    for (form, tokens) in FORMS.into_iter().zip(SCRIPTS) {
        for kind in [TEXT, CONTROL] {
            let typed = tokens.iter().copied().zip([kind, TEXT].into_iter().cycle());
            let model = says(&template(form), &typed.collect::<Vec<_>>());
            let changes: [fn(&mut ReplyForm); 4] = [
                |_| {},
                one_call,
                |it| it.one_call = true,
                |it| it.schema = Some(json!({ "type": "object" })),
            ];
            for (change, number) in changes.into_iter().zip(0..) {
                let finish = run(&model, request(&[tool("go", schema.clone(), false)], change));
                assert_eq!(calls(&finish), expected, "{form}, {kind}, {number}: {}", finish.text);
                assert_eq!(finish.token_ids.len(), tokens.len(), "{form}, {kind}, {number}");
            }
        }
    }
}

#[test]
fn an_answer_is_still_possible_beside_bound_calls() {
    let tools = [tool("go", json!({}), true)];
    for form in FORMS {
        let header = if form == "harmony" { "<|channel|>final<|message|>" } else { "" };
        for schema in [None, Some(json!({ "properties": { "name": { "type": "string" } } }))] {
            let answer = r#"{"name": "Jane"}"#;
            let model = says(&template(form), &[(&format!("{header}{answer}"), TEXT)]);
            let message = run(&model, request(&tools, |it| it.schema = schema)).message();
            assert_eq!((message.content.as_str(), message.tool_calls), (answer, None), "{form}");
        }
    }
}

#[test]
fn parts_are_opt_in_and_the_text_is_as_without_them() {
    let script = [
        ("<think>hm</think>So", TEXT),
        ("<tool_call>", CONTROL),
        (r#"{"name": "go"}"#, TEXT),
        ("</tool_call>", CONTROL),
    ];
    let model = says(&format!("{{# <think> #}}{}", template("json")), &script);
    let asked = request(&[tool("go", json!({}), false)], |_| {});
    let parts = |request| -> Vec<_> {
        let part = |event| if let Ok(Event::Part(part)) = event { Some(part) } else { None };
        model.generate(request).unwrap().filter_map(part).collect()
    };
    let [Part::Thought(thought), Part::Answer(answer), Part::Call(call)] =
        &parts(asked.clone())[..]
    else {
        panic!()
    };
    assert_eq!([thought, answer, &call.name], ["hm", "So", "go"]);
    let plain = Request::chat(vec![Message::user("Where to?")]);
    assert_eq!(parts(plain.clone()), []);
    for request in [asked, plain] {
        assert_eq!(run(&model, request).text, r#"<think>hm</think>So{"name": "go"}"#);
    }
}

#[test]
fn only_a_strict_tool_can_fail_a_request() {
    let model = tiny_with("json");
    let unions = json!({ "oneOf": [{ "type": "integer" }, { "minimum": 0 }] });
    for (awkward, path) in [
        (
            json!({ "type": "string", "pattern": "^(?!-)a$" }),
            "`properties.x.pattern` cannot be enforced: look-around",
        ),
        (
            json!({ "type": "array", "uniqueItems": true }),
            "`properties.x.uniqueItems` cannot be enforced",
        ),
        (json!({ "type": "str" }), "`properties.x.type`"),
        (json!({ "$ref": "#/$defs/lost" }), "`properties.x.$ref` names nothing"),
        (json!({ "items": "string" }), "`properties.x.items` must be an object"),
        (unions, "`properties.x.oneOf` has branches"),
    ] {
        let properties = json!({ "to": { "const": "Bath" }, "x": awkward });
        let schema =
            json!({ "properties": properties, "required": ["to"], "additionalProperties": false });
        let loose = request(&[tool("go", schema.clone(), false)], one_call).max_tokens(80);
        assert!(run(&model, loose).text.contains(r#"{"to": "Bath""#), "{path}");
        let strict = model.generate(request(&[tool("go", schema, true)], one_call));
        let Err(Error::Constraint(message)) = strict else { panic!("{path}") };
        assert!(
            message.starts_with("the tool go is strict") && message.contains(path),
            "{message}"
        );
    }
    // No part of this is at fault, and nothing fits the whole.
    let nothing = json!({ "properties": { "x": { "allOf": [{ "const": 1 }, { "const": 2 }] } }, "required": ["x"] });
    assert!(
        run(&model, request(&[tool("go", nothing, false)], one_call).max_tokens(40))
            .text
            .contains("\"go\"")
    );
}

#[test]
fn a_stop_string_may_name_a_control_token() {
    let model = says("", &[("Noon", TEXT), ("<m>", CONTROL), ("user", TEXT)]);
    for (stop, text) in [
        ("<m>", "Noon"),
        ("n<m>us", "Noo"),
        ("<m>other", "Noonuser"),
        ("<m>user!", "Noonuser"),
        ("nu", "Noo"),
        (">", "Noonuser"),
    ] {
        let mut request = Request::text("a");
        request.stop = vec![stop.to_owned()];
        let finish = run(&model, request);
        assert_eq!(
            (finish.text.as_str(), finish.stop_string.is_some()),
            (text, text != "Noonuser"),
            "{stop}"
        );
    }
}

#[test]
fn a_separate_template_serves_conversations_with_tools() {
    let mut draft = scripted::model("plain", &[], &[]);
    draft.metadata.set("tokenizer.chat_template.tool_use", "for tools");
    let model = options(|_| {}).load_bytes("scripted", draft.to_bytes().unwrap()).unwrap();
    let shown =
        |tools: &[Value]| model.detokenize(&model.encode(&request(tools, |_| {}).prompt).unwrap());
    assert_eq!([shown(&[]), shown(&[tool("go", json!({}), false)])], ["plain", "for tools"]);
}

#[test]
fn a_thought_may_mention_the_tag_of_a_call() {
    let script = [
        ("<think>I could use ", TEXT),
        ("<tool_call>", TEXT),
        (" tags.</think>", TEXT),
        ("Hello", TEXT),
    ];
    let model = says(&format!("{{# <think> #}}{}", template("json")), &script);
    let message = run(&model, request(&[tool("go", json!({}), true)], |_| {})).message();
    assert_eq!(
        [&message.reasoning_content.unwrap(), &message.content],
        ["I could use <tool_call> tags.", "Hello"]
    );
}

#[test]
fn a_grammar_lets_a_family_spell_a_call_in_its_usual_ways() {
    let properties =
        json!({ "fast": { "type": "boolean" }, "to": { "type": "string", "format": "path" } });
    let tools = [tool("go", json!({ "properties": properties }), true)];
    let arguments = r#"<|message|>{"fast": true, "to": "Bath"}"#;
    for (form, reply) in [
        (
            "xml",
            "<tool_call>\n<function=go>\n<parameter=fast>\nTrue\n</parameter>\n<parameter=to>\nBath\n</parameter>\n</function>\n</tool_call>",
        ),
        ("lfm2", "<|tool_call_start|>[go(fast=True, to='Bath')]<|tool_call_end|>"),
        ("harmony", &format!(" to=functions.go<|channel|>commentary json{arguments}")),
        (
            "harmony",
            &format!(
                "<|channel|>commentary<|message|>So<|end|><|start|>assistant<|channel|>analysis to=functions.go{arguments}"
            ),
        ),
    ] {
        let finish = run(&says(&template(form), &[(reply, TEXT)]), request(&tools, |_| {}));
        assert_eq!((finish.text.as_str(), finish.token_ids.len()), (reply, 1));
        assert_eq!(calls(&finish)[0]["arguments"], json!({ "fast": true, "to": "Bath" }));
    }
}
