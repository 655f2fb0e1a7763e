//! A made-up byte-level vocabulary of any size.

use trefoil_gguf::Metadata;

const NORMAL: i32 = 1;
const CONTROL: i32 = 3;

/// Sets the keys of `size` tokens: `plain` ones of text, then `controls`, then reserved ones.
pub(super) fn describe(
    metadata: &mut Metadata,
    pre_tokenizer: &str,
    plain: usize,
    controls: &[&str],
    size: usize,
) {
    let (mut tokens, merges) = words(plain);
    tokens.extend(controls.iter().copied().map(String::from));
    tokens.extend((tokens.len()..size).map(|id| format!("<|reserved_{id}|>")));
    let types = (0..size).map(|id| if id < plain { NORMAL } else { CONTROL });
    metadata.set("tokenizer.ggml.model", "gpt2");
    metadata.set("tokenizer.ggml.pre", pre_tokenizer);
    metadata.set("tokenizer.ggml.tokens", tokens);
    metadata.set("tokenizer.ggml.token_type", types.collect::<Vec<_>>());
    metadata.set("tokenizer.ggml.merges", merges);
}

/// `count` tokens and their merges: the bytes, then words by length.
fn words(count: usize) -> (Vec<String>, Vec<String>) {
    // Byte-level BPE spells the bytes that do not print as the characters from U+0100 on.
    let mut stand_ins = '\u{100}'..;
    let glyph = |byte: u8| match byte {
        33..=126 | 161..=172 | 174.. => Some(char::from(byte)),
        _ => stand_ins.next(),
    };
    let mut tokens: Vec<_> = (0..=u8::MAX).filter_map(glyph).map(String::from).collect();
    let mut merges = Vec::new();
    let stems = [usize::from(b' ')].into_iter().chain(tokens.len()..);
    let words = stems.flat_map(|stem| ('a'..='z').map(move |letter| (stem, letter)));
    for (stem, letter) in words.take(count - tokens.len()) {
        merges.push(format!("{} {letter}", tokens[stem]));
        tokens.push(format!("{}{letter}", tokens[stem]));
    }
    (tokens, merges)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn tokens_are_distinct_and_each_merge_joins_two_into_a_third() {
        let (tokens, merges) = words(128_000);
        let known: HashSet<_> = tokens.iter().map(String::as_str).collect();
        assert_eq!((tokens.len(), known.len()), (128_000, 128_000));
        assert_eq!([&tokens[10], &tokens[32], &tokens[256]], ["Ċ", "Ġ", "Ġa"]);
        for merge in &merges {
            let (left, right) = merge.split_once(' ').unwrap();
            assert!([left, right, &merge.replace(' ', "")].iter().all(|it| known.contains(it)));
        }
    }
}
