//! Rendering. The expected strings are those of `transformers`.

use serde_json::{Value, json};
use trefoil_gguf::Gguf;
use trefoil_text::{
    BITNET_TEMPLATE, Chat, ChatTemplate, Error, LLAMA3_TEMPLATE, Message, is_broken_bitnet_template,
};

use crate::support::*;

fn conversation() -> [Message; 3] {
    [("system", "Be brief. "), ("user", "\nIs 1 < 2?"), ("assistant", "Yes | no")]
        .map(|(role, content)| Message::new(role, content))
}

fn render(source: &str, x: Value) -> Result<String, Error> {
    let messages = conversation();
    let mut chat = Chat::new(&messages);
    chat.variables.insert("x".into(), x);
    chat.variables.insert("bos_token".into(), "not this".into());
    ChatTemplate::new(source, "<s>", "</s>")?.render(&chat)
}

#[test]
fn built_in_templates_give_their_models_formats() {
    let bitnet = "<|begin_of_text|>System: Be brief.<|eot_id|>User: Is 1 < 2?<|eot_id|>";
    let llama3 = "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nBe brief.<|eot_id|>\
                  <|start_header_id|>user<|end_header_id|>\n\nIs 1 < 2?<|eot_id|>";
    let json = byte_level_json();
    let tokenizer = build(&json);
    let reference = Reference::new(&json, false);
    let messages = conversation();
    for (source, turns, prompt) in [
        (BITNET_TEMPLATE, bitnet, "Assistant: "),
        (LLAMA3_TEMPLATE, llama3, "<|start_header_id|>assistant<|end_header_id|>\n\n"),
    ] {
        let template = ChatTemplate::new(source, "", "").unwrap();
        let mut chat = Chat::new(&messages[..2]);
        let text = [turns, prompt].concat();
        assert_eq!(template.render(&chat).unwrap(), text);
        assert_eq!(template.encode(&tokenizer, &chat, &text).unwrap(), reference.encode(&text));
        chat.add_generation_prompt = false;
        assert_eq!(template.render(&chat).unwrap(), turns);
    }
}

#[test]
fn the_published_bitnet_template_is_recognised() {
    assert!(!is_broken_bitnet_template(BITNET_TEMPLATE));
    assert!(is_broken_bitnet_template(
        r"{{ 'Human: ' + message['content'] + '\n\nBITNETAssistant: ' + eos_token }}"
    ));
    let Some(replica) = external("TREFOIL_REPLICA") else {
        return;
    };
    let file = Gguf::open(replica).unwrap();
    assert!(is_broken_bitnet_template(file.metadata().require("tokenizer.chat_template").unwrap()));
}

#[test]
fn smollm2_gets_the_ids_of_transformers() {
    let Some(folder) = external("TREFOIL_SMOLLM2") else {
        return;
    };
    let config: Value = read(folder.join("tokenizer_config.json")).parse().unwrap();
    let tokenizer = build(&read(folder.join("tokenizer.json")).parse().unwrap());
    let template = ChatTemplate::new(config["chat_template"].as_str().unwrap(), "", "").unwrap();
    let expected = [
        1, 9690, 198, 6077, 5453, 30, 216, 2, 198, 1, 4093, 198, 198, 4182, 216, 33, 2067, 216, 34,
        47, 2, 198, 1, 520, 9531, 198, 10539, 2504, 787, 2, 198, 1, 520, 9531, 198,
    ];
    let messages = conversation();
    let chat = Chat::new(&messages);
    assert_eq!(
        template.encode(&tokenizer, &chat, &template.render(&chat).unwrap()).unwrap(),
        expected
    );
}

#[test]
fn the_dialect_is_that_of_transformers() {
    for (source, expected) in [
        ("  {% if true %}\r\n  a\r\n  {% endif %}\r\nb\r\n", "  a\nb"),
        ("a {%- generation %}\nb {% endgeneration -%} c", "ab c"),
        ("{% for m in messages %}{{ m.role }}{% break %}{% endfor %}", "system"),
        ("{{ messages[1].content.strip().split(' ')[-1] }}", "2?"),
        ("{{ bos_token + x + eos_token }}", "<s><&></s>"),
        ("{{ tools is none }} {{ messages[0].name is defined }}", "True False"),
        ("{{ tools is iterable }} {{ x is iterable }}", "False True"),
        ("{{ strftime_now('%d %b %Y') | length }}", "11"),
    ] {
        assert_eq!(render(source, "<&>".into()).unwrap(), expected, "{source}");
    }
}

#[test]
fn tojson_is_pythons() {
    let value = json!({"b": [1, 2.0, 1e-7, 1e16, null, true], "a": "<é🦙\"\n", "c": {}});
    for (options, expected) in [
        ("", r#"{"b": [1, 2.0, 1e-07, 1e+16, null, true], "a": "<é🦙\"\n", "c": {}}"#),
        (
            "ensure_ascii=true, sort_keys=true, separators=(',', ':')",
            r#"{"a":"<\u00e9\ud83e\udd99\"\n","b":[1,2.0,1e-07,1e+16,null,true],"c":{}}"#,
        ),
    ] {
        let source = format!("{{{{ x | tojson({options}) }}}}");
        assert_eq!(render(&source, value.clone()).unwrap(), expected);
    }
    assert_eq!(
        render("{{ x | tojson(indent=2) }}", json!({"a": [1, []], "b": 2})).unwrap(),
        "{\n  \"a\": [\n    1,\n    []\n  ],\n  \"b\": 2\n}"
    );
}

#[test]
fn a_templates_own_errors_are_shown_in_one_line() {
    for (source, cause) in [
        ("\n{% if %}", "(line 2)"),
        ("{{ 'unclosed }}", "unexpected end of string"),
        (
            "{{ 2 * 3 }}\n\n{{ raise_exception('Roles must\\nalternate') }}",
            "Roles must alternate (line 3)",
        ),
        ("{{ raise_exception('a' * 99999) }}", "aaa... (line 1)"),
    ] {
        let error = render(source, Value::Null).unwrap_err().to_string();
        assert!(error.contains(cause) && error.len() < 500, "{error}");
    }
}

/// The sandbox moves every jump and replaces namespaces and views. The answers are Jinja2's.
#[test]
fn control_flow_and_values_are_jinjas() {
    for (source, expected) in [
        ("{% for i in [1, 2, 3][1:] if i * 2 > 4 %}{{ i }}{% else %}no{% endfor %}", "3"),
        ("{% for i in [1][1:] %}{{ i }}{% else %}no{% endfor %}", "no"),
        (
            "{{ [] + [] or 'a' ~ 'b' and 1 < 2 < 3 }} {{ 7 // 2 * 2.0 }} {{ 2 * 'ab' }}",
            "True 6.0 abab",
        ),
        (
            "{% for i in [[1, [2]], 3] recursive %}{{ loop(i) if i is iterable else i }}{% endfor %}",
            "123",
        ),
        (
            "{% for i in 'abc' %}{% if i == 'b' %}{% continue %}{% endif %}{{ loop.cycle(1, 2) }}{% endfor %}",
            "11",
        ),
        (
            "{% macro f(a, b=[1] + [2]) %}{{ a }}{{ b }}{{ caller() }}{% endmacro %}{% call f(*[0]) %}c{% endcall %}",
            "0[1, 2]c",
        ),
        (
            "{% set n = namespace(l=[]) %}{% for i in range(3) %}{% set n.l = n.l + [i] %}{% endfor %}{{ n.l[::-1] }}",
            "[2, 1, 0]",
        ),
        (
            "{% set a = namespace(v=1) %}{% set l = [a] %}{% set a.v %}2{% endset %}{{ l[0].v }}",
            "2",
        ),
        ("{{ '{} is {:>3}'.format('a', 1) }}, {{ '%02d' | format(7) }}", "a is   1, 07"),
        (
            "{{ messages | selectattr('role', 'ne', 'user') | map(attribute='role') | sort | join('+') }}",
            "assistant+system",
        ),
    ] {
        assert_eq!(render(source, Value::Null).unwrap(), expected, "{source}");
    }
}

/// What Qwen3.5's template does to a history and to a call's arguments. The answers are Jinja2's.
#[test]
fn the_idioms_of_qwen35_are_jinjas() {
    let values = json!({"a": 1e-7, "b": 1e16, "c": 2.0, "d": true, "e": null, "f": "x", "g": [1]});
    for (source, expected) in [
        (
            "{% for k, v in x | items %}{{ v | tojson | safe if v is sequence and v is not string else v | string }};{% endfor %}",
            "1e-07;1e+16;2.0;True;None;x;[1];",
        ),
        (
            "{% for m in messages[::-1] %}{{ loop.previtem.role if loop.previtem }},{% endfor %}",
            ",assistant,user,",
        ),
        (
            r"{{ '<think>\n a\n</think>b'.split('</think>')[0].rstrip('\n').split('<think>')[-1].lstrip('\n') }}",
            " a",
        ),
        ("{{ y is false }} {{ x.e is false }} {{ false is false }}", "False False True"),
    ] {
        assert_eq!(render(source, values.clone()).unwrap(), expected, "{source}");
    }
}

/// The answers are Jinja2's.
#[test]
fn indents_and_floats_are_jinjas() {
    let values = json!({"a": 0.00001, "b": [1.5e300, {"c": -2.5e-7, "d": "e"}, 0.0001]});
    for (source, expected) in [
        (r"{{ 'a\n' | indent(2, first=true) }}b", "  a\nb"),
        (r"{{ 'a\n\nb\r\nc\n' | indent }}", "a\n\n    b\n    c\n"),
        (r"{{ 'a\n\nb\n' | indent('> ', true, true) }}", "> a\n> \n> b\n> "),
        (r"{{ '' | indent(width=1, first=true) }}|{{ 'a\r' | indent }}", " |a"),
        (
            "{{ 0.00001 }} {{ [0.00001] }} {{ (1e16, 1e15) }}",
            "1e-05 [1e-05] (1e+16, 1000000000000000.0)",
        ),
        ("{{ x.b }}", "[1.5e+300, {'c': -2.5e-07, 'd': 'e'}, 0.0001]"),
        ("{{ 'a' ~ 0.00001 ~ x.a ~ y ~ none }}", "a1e-051e-05None"),
        ("{{ [x.a, 2] | join(',') }} {{ [x.a] | string }} {{ -1e-5 < 0 }}", "1e-05,2 [1e-05] True"),
    ] {
        assert_eq!(render(source, values.clone()).unwrap(), expected, "{source}");
    }
    let error = render("{{ 'a' | indent(10**12) }}", Value::Null).unwrap_err();
    assert!(error.to_string().contains("more than"), "{error}");
}
