//! Jinja that parses, which edits to a template's bytes seldom give.

use fastrand::Rng;

use super::integer;
use crate::pick;

/// In these, `E` stands for an expression and `N` for a number.
#[rustfmt::skip]
const EXPRESSIONS: [&str; 34] = [
    "(E * N)", "(E + E)", "(E ~ E)", "(N ** N)", "(N // N)", "(N % N)", "(-N)", "[E, E]", "{E: E}",
    "E[N:N:N]", "E[::-N]", "E[E]", "(E in E)", "range(N)", "range(N, N, -N)", "(E | list)",
    "(E | join(E))", "(E | indent(N))", "(E | map('indent', N))", "(E | slice(N))", "(E | round(N))",
    "(E | tojson(indent=N))", "(E | sort)", "(E | string)", "(E | int)", "(E | sum)",
    "(E | length)", "(E | replace(E, E))", "(E | format(N))", "E.format(N)", "E.split(E, N)",
    "E.strip(E)", "strftime_now(E)", "raise_exception(E)",
];
const LEAVES: [&str; 9] =
    ["N", "messages", "messages[0]", "eos_token", "''", "'a\\nb'", "'%Nd'", "'{:N}'", "[1, 2]"];
const STATEMENTS: [&str; 5] = [
    "{{ E }}",
    "{% if E %}a{% endif %}",
    "{% for x in E %}{{ E }}{% endfor %}",
    "{% set ns = namespace(x=E) %}{% for i in range(40) %}{% set ns.x = ns.x + ns.x %}{% endfor %}",
    "{% macro again(x) %}{{ again(E) }}{% endmacro %}{{ again(E) }}",
];

/// A statement, to go before a template.
pub(super) fn statement(rng: &mut Rng) -> String {
    let form = pick(rng, &STATEMENTS);
    expand(rng, form, 3)
}

fn expand(rng: &mut Rng, form: &str, depth: u32) -> String {
    let piece = |letter| match letter {
        'N' => integer(rng, 3).to_string(),
        'E' => {
            let forms = if rng.u32(..=depth) == 0 { &LEAVES[..] } else { &EXPRESSIONS };
            let form = pick(rng, forms);
            expand(rng, form, depth.saturating_sub(1))
        }
        other => other.to_string(),
    };
    form.chars().map(piece).collect()
}
