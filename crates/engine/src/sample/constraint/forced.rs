//! What a grammar leaves little choice about, such as a schema's next key. It is only a guess: the
//! model still picks every token, and may space or split the text otherwise.

use llguidance::Matcher;
use llguidance::toktrie::TokTrie;

/// More would not fit into a draft.
const MAX_BYTES: usize = 64;

/// The text that should follow `reply`, of which the last lines are enough.
pub(super) fn forced_text(matcher: &Matcher, reply: &str) -> String {
    let mut matcher = matcher.clone();
    let mut text = reply.as_bytes().to_vec();
    while text.len() < reply.len() + MAX_BYTES && extend(&mut matcher, &mut text).is_some() {}
    // The guess may end within a character.
    text[reply.len()..].utf8_chunks().next().map_or("", |chunk| chunk.valid()).to_owned()
}

/// Appends the next piece, and returns `None` if nothing after that can be guessed. It goes byte by
/// byte: llguidance's own search for forced bytes has no limit.
fn extend(matcher: &mut Matcher, text: &mut Vec<u8>) -> Option<()> {
    let vocabulary = matcher.tok_env().ok()?;
    let token = |byte: u8| vocabulary.tok_trie().token_id(&[byte]);
    // Within free text, a mask would be slow and of no use.
    let mut fits = |byte| {
        token(byte).is_some_and(|id| matcher.validate_tokens(&[id]).is_ok_and(|len| len == 1))
    };
    if fits(b'a') && fits(b'e') {
        return None;
    }
    let mask = matcher.compute_mask().ok()?;
    let allowed = (0..TokTrie::SPECIAL_TOKEN_MARKER)
        .filter(|&byte| token(byte).is_some_and(|id| mask.is_allowed(id)));
    let (spaces, signs): (Vec<_>, Vec<_>) = allowed.partition(u8::is_ascii_whitespace);
    let gap = |next| spacing(str::from_utf8(text).ok()?, next).map(String::into_bytes);
    let piece = match (&spaces[..], &signs[..]) {
        (&[only], []) | ([], &[only]) => vec![only],
        (_, &[sign]) => [gap(sign)?, vec![sign]].concat(),
        // A space before a number is a token of its own.
        ([_, ..], &[sign @ (b'-' | b'0'..=b'9'), ..]) if text.ends_with(b":") => gap(sign)?,
        _ => return None,
    };
    let tokens: Vec<_> = piece.iter().copied().map(token).collect::<Option<_>>()?;
    matcher.consume_tokens(&tokens).ok()?;
    text.extend(&piece);
    (!piece.is_empty()).then_some(())
}

/// The whitespace that is still to come before JSON's `next` sign, in the style of the reply.
fn spacing(reply: &str, next: u8) -> Option<String> {
    let body = reply.trim_end();
    let is_compact = body.contains("\":\"") || body.contains(",\"");
    let indent =
        body.rsplit_once('\n').map(|(_, line)| &line[..line.len() - line.trim_start().len()]);
    let whole = match (body.bytes().last()?, indent) {
        _ if next == b':' || next == b',' || is_compact => String::new(),
        (b',', Some(indent)) => format!("\n{indent}"),
        (b',' | b':', _) => " ".to_owned(),
        // A bracket changes the indent, by an amount that only the model knows.
        _ => return None,
    };
    whole.strip_prefix(&reply[body.len()..]).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use llguidance::ParserFactory;
    use llguidance::api::TopLevelGrammar;
    use llguidance::toktrie::{TokEnv, TokRxInfo};
    use serde_json::json;

    use super::super::Vocabulary;
    use super::*;

    /// On a vocabulary of single bytes.
    fn after(grammar: &TopLevelGrammar, reply: &str) -> String {
        let mut words: Vec<_> = (0..=u8::MAX).map(|byte| vec![byte]).collect();
        words.push(b"\xff<end>".to_vec());
        let trie = TokTrie::from(&TokRxInfo::new(257, 256), &words);
        let vocabulary: TokEnv = Arc::new(Vocabulary(trie));
        let factory = ParserFactory::new_simple(&vocabulary).unwrap();
        let mut matcher = Matcher::new(factory.create_parser(grammar.clone()));
        matcher.consume_tokens(&reply.bytes().map(u32::from).collect::<Vec<_>>()).unwrap();
        forced_text(&matcher, reply)
    }

    #[test]
    fn a_schemas_keys_are_guessed_in_the_replys_own_spacing() {
        let schema = TopLevelGrammar::from_json_schema(json!({
            "type": "object",
            "properties": {
                "name": { "type": "string" },
                "mood": { "enum": ["proud", "sensible"] },
                "âge": { "type": "integer" },
            },
            "required": ["name", "mood", "âge"],
            "additionalProperties": false,
        }));
        for (reply, guess) in [
            (r#"{""#, r#"name": ""#),
            (r#"{"name": "Eliz"#, ""),
            (r#"{"name": "Jane""#, r#", "mood": ""#),
            (r#"{"name":"Jane","#, r#""mood":""#),
            ("{\n  \"name\": \"Jane\",", "\n  \"mood\": \""),
            ("{\n  \"name\": \"Jane\",\n ", " \"mood\": \""),
            (r#"{"name": "Jane", "mood": "s"#, r#"ensible", "âge": "#),
            (r#"{"name": "Jane", "mood": "proud", "âge": 2"#, ""),
            (r#"{"name": "Jane", "mood": "proud", "âge": 22}"#, ""),
        ] {
            assert_eq!(after(&schema, reply), guess, "{reply}");
        }
    }

    #[test]
    fn a_grammars_literal_is_guessed_up_to_a_choice_a_control_token_or_the_limit() {
        let lark = |source: &str| TopLevelGrammar::from_lark(source.to_owned());
        assert_eq!(after(&lark(r#"start: "Answer: " ("yes" | "no")"#), "A"), "nswer: ");
        assert_eq!(after(&lark(r#"start: "Done" <end> "more""#), "D"), "one");
        assert_eq!(after(&lark("start: /a{1000000}/"), "a"), "a".repeat(MAX_BYTES));
    }
}
