//! Templates and requests that would overflow the stack, fill the memory or never end.

use serde_json::{Value, json};
use trefoil_text::{Chat, ChatTemplate, Error, Message};

const TOO_LARGE: &str = "more than 33554432 bytes";
const TOO_DEEP: &str = "128 levels deep";
const TOO_LONG: &str = "5000000 steps";

fn render(source: &str) -> Result<String, Error> {
    ChatTemplate::new(source, "", "")?.render(&Chat::new(&[Message::user("Hi")]))
}

/// Sets `n.x` to `start`, and then to `step` 400,000 times.
fn repeated(start: &str, step: &str) -> String {
    format!(
        "{{% set n = namespace(x={start}) %}}{{% for a in range(4) %}}\
         {{% for b in range(100000) %}}{{% set n.x = {step} %}}{{% endfor %}}{{% endfor %}}"
    )
}

#[track_caller]
fn assert_stopped(source: &str, cause: &str) {
    let start: String = source.chars().take(200).collect();
    let Err(error) = render(source) else { panic!("{start} was not stopped") };
    assert!(error.to_string().contains(cause), "{start}: {error}");
}

#[test]
fn loops_and_recursion_are_stopped() {
    let nested = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    assert_stopped(nested, TOO_LONG);
    assert_stopped("{{ range(10**10) }}", "too many elements");
    assert_stopped("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion");
    assert_stopped("{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", "recursion");
    assert_stopped("{{ 'a' | map(*['map'] * 500000) }}", "256 arguments");
    assert_stopped("{% include 'template' %}", "non-existing template");
    assert_stopped("{% block a %}{{ self.a() }}{% endblock %}", "not found");
}

#[test]
fn a_namespace_may_hold_itself() {
    let cycles = "{% set n = namespace() %}{% set m = namespace() %}\
                  {% set n.n = [n] %}{% set m.n = [m] %}";
    let printed =
        render(&format!("{cycles}{{{{ n.n }}}} {{{{ n == n.n[0] }}}} {{{{ n.n < m.n }}}}"));
    assert_eq!(printed.unwrap(), "[<Namespace>] True False");
    assert_stopped(&format!("{cycles}{{{{ n | tojson }}}}"), "no JSON form");
}

#[test]
fn values_cannot_grow_deep() {
    for step in ["[n.x]", "(n.x,)", "{'a': n.x}", "{n.x: 1}", "dict(a=n.x)", "n.x | slice(1)"] {
        assert_stopped(&repeated("[1]", step), TOO_DEEP);
    }
    assert_stopped(&repeated("[1]", "[loop]"), "`loop` into a list");
    assert_stopped(&repeated("[1]", "loop.changed(n.x) and loop"), "loop.changed");
    assert_stopped(&repeated("[1]", "n.x | chain([])"), "unknown");
}

/// Each of these would be a chain that no walk can see, and that is dropped by recursion.
#[test]
fn views_and_namespaces_make_no_chains() {
    for step in ["n.x[:]", "n.x * 1", "n.x | reverse", "n.x + []", "n.x | map('reverse')"] {
        let source = repeated("[[1]]", step).replace("range(4)", "range(2)") + "{{ n.x }}";
        assert_eq!(render(&source).unwrap(), "[[1]]", "{step}");
    }
    assert_stopped(&repeated("1", "namespace(x=n.x)"), TOO_LONG);
}

#[test]
fn values_cannot_grow_large() {
    for (start, step) in [
        ("'a'", "n.x ~ n.x"),
        ("'a'", "n.x + n.x"),
        ("'a'", "n.x.replace('a', 'aa')"),
        ("['a' * 9999]", "n.x + n.x"),
        ("[1]", "[n.x, n.x]"),
        ("[1]", "{'a': n.x, 'b': n.x}"),
        ("'\"'", "n.x | tojson"),
    ] {
        assert_stopped(&repeated(start, step), TOO_LARGE);
    }
    let captured = "{% set s %}{% for a in range(400) %}{{ 'a' * 99999 }}{% endfor %}{% endset %}";
    assert_stopped(captured, TOO_LARGE);
    assert_stopped("{% for a in range(400) %}{{ 'a' * 99999 }}{% endfor %}", TOO_LARGE);
}

#[test]
fn no_single_step_is_enormous() {
    let big = "{% set s = 'a\\n' * 5000000 %}{% set l = [[1]] * 500000 %}";
    for (expression, cause) in [
        ("'x' * 10**10", TOO_LONG),
        ("[s] * 10**8", TOO_LARGE),
        ("['long'] * 10**8 ~ ''", TOO_LARGE),
        ("s | indent(10**9)", TOO_LARGE),
        ("s | replace('a', s)", TOO_LONG),
        ("s.replace('', s)", TOO_LONG),
        ("s.join(l)", TOO_LONG),
        ("l | join(s)", TOO_LARGE),
        ("s.split('\\n')", TOO_LARGE),
        ("s.splitlines()", TOO_LARGE),
        ("s.strip(s)", TOO_LARGE),
        ("s | trim(s)", TOO_LARGE),
        ("[s] | map('trim', s)", TOO_LARGE),
        ("'%99999999999d' | format(1)", TOO_LARGE),
        ("'{:99999999999}'.format(1)", TOO_LARGE),
        ("('{0}' * 99999).format(s)", TOO_LARGE),
        ("('%(a)s' * 99999) | format({'a': s})", TOO_LARGE),
        ("1 | string(a=s, b=s, c=s, d=s)", TOO_LARGE),
        ("l | sum(start=[])", TOO_LARGE),
        ("l | sort(attribute='a,' * 99999)", TOO_LARGE),
        ("l | select('in', l)", TOO_LARGE),
        ("l | map('default', s)", TOO_LARGE),
        ("l | slice(10**10)", TOO_LONG),
        ("l | map('batch', 1000)", "unknown"),
        ("l | tojson(indent=10**9)", "indent is over"),
        ("l | tojson(separators=(s, s))", TOO_LARGE),
        ("strftime_now('%255Y' * 999999)", "bytes of format"),
        ("s.center(10**10)", "no method named center"),
        ("loop.cycle()", "loop.cycle"),
    ] {
        assert_stopped(&format!("{big}{{{{ {expression} }}}}"), cause);
    }
}

/// The expected items are Python's.
#[test]
fn slices_take_the_extremes_of_64_bits() {
    let (min, max) = (i64::MIN, i64::MAX);
    for value in ["[1, 2, 3]", "(1, 2, 3)", "'123'", "range(1, 4)"] {
        for (slice, items) in [
            (format!("::{min}"), "3"),
            (format!("::{max}"), "1"),
            (format!("{min}:{max}"), "123"),
            (format!("{max}:{min}:-1"), "321"),
        ] {
            let source = format!("{{{{ {value}[{slice}] | join }}}}");
            assert_eq!(render(&source).unwrap(), items, "{source}");
        }
    }
}

#[test]
fn a_range_counts_down_as_in_python_or_is_refused() {
    let most = i64::MAX / 4;
    let source = format!("{{{{ range({most}, -{most}, -{most}) | list }}}}");
    assert_eq!(render(&source).unwrap(), format!("[{most}, 0]"));
    let (min, max) = (i64::MIN, i64::MAX);
    for (start, stop, step) in [(64, 3, min), (64, 3, -max), (max, -1, -1), (0, min, -1)] {
        assert_stopped(&format!("{{{{ range({start}, {stop}, {step}) }}}}"), "counts down only");
    }
}

fn chains(len: usize) -> [String; 7] {
    let unary = |link: &str| link.repeat(len);
    let binary = |link: &str| link.repeat(len / 2);
    [
        unary("not ") + "1",
        unary("- ") + "1",
        binary("1 + ") + "1",
        binary("a or ") + "1",
        "1".to_owned() + &binary(" | int"),
        "'a'".to_owned() + &binary(".0 "),
        "1".to_owned() + &"if 1 else 1 ".repeat(len / 4).replacen("if", " if", 1),
    ]
    .map(|chain| format!("{{{{ {chain} }}}}"))
}

#[test]
fn deep_or_long_source_is_refused() {
    for source in chains(100_000) {
        assert_stopped(&source, "4096 words in one tag");
    }
    assert_stopped(
        &format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(50_000)),
        "`elif`s",
    );
    assert_stopped(&format!("{{{{ {} }}}}", "[".repeat(4000)), "recursion");
    assert_stopped(&"{% if a %}".repeat(50_000), "recursion");
    assert_stopped(&"a".repeat(2 << 20), "the limit is 1048576");
}

#[test]
fn the_deepest_that_is_allowed_needs_none_of_the_callers_stack() {
    let deepest = || {
        for chain in chains(4088) {
            let elifs = "{% elif a %}".repeat(1024);
            let ends = "{% endif %}".repeat(140);
            let ifs = "{% if 1 %}".repeat(139);
            let source = format!("{ifs}{{% if a %}}{elifs}{{% else %}}{chain}{ends}");
            let text = render(&source).unwrap();
            assert!(["1", "True", "2045", "a"].contains(&&*text), "{text}");
        }
        assert_stopped("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion");
    };
    std::thread::Builder::new().stack_size(128 << 10).spawn(deepest).unwrap().join().unwrap();
}

#[test]
fn a_deep_request_is_refused_before_anything_recurses() {
    let template = ChatTemplate::new("{{ tools | tojson | length }}", "", "").unwrap();
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| Value::Array(vec![inner]));
    let tools = [nested(127)];
    let mut chat = Chat::new(&[]);
    chat.tools = &tools;
    assert_eq!(template.render(&chat).unwrap(), "257");

    let deep = || nested(100_000);
    let mut messages = [Message::assistant("")];
    let tools = [deep()];
    messages[0].tool_calls = Some(vec![deep()]);
    let mut chats = [Chat::new(&messages), Chat::new(&[]), Chat::new(&[])];
    chats[1].tools = &tools;
    chats[2].variables.insert("x".into(), deep());
    for chat in &chats {
        assert!(template.render(chat).unwrap_err().to_string().contains(TOO_DEEP));
    }
    // Dropping them recurses too.
    let values = (std::mem::take(&mut chats[2].variables), messages, tools);
    let roomy = std::thread::Builder::new().stack_size(256 << 20);
    roomy.spawn(move || drop(values)).unwrap().join().unwrap();
}

#[test]
fn the_largest_request_is_within_the_limits() {
    let source = "{% for m in messages %}{{ '<' + m.role + '>' + m.content | trim + '</' + '>' }}{% endfor %}";
    let messages = vec![Message::user("a".repeat(1024)); 8192];
    let template = ChatTemplate::new(source, "", "").unwrap();
    assert_eq!(template.render(&Chat::new(&messages)).unwrap().len(), 8192 * (1024 + 9));
}
