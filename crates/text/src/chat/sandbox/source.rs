//! What must be settled before a template is compiled.

use minijinja::Error;
use minijinja::machinery::{Token, tokenize};

use crate::chat::dialect;
use crate::chat::limits::refusal;
use crate::chat::printing::has_exponent;

/// The compiler limits nested brackets and blocks, but recurses freely along `a + b + …`.
const MAX_TAG_TOKENS: usize = 4096;
/// It also recurses for each `elif`.
const MAX_ELIFS: usize = 1024;
/// Replaces `*`. The compiler evaluates constant expressions, such as `[1] * 10**8 ~ ''`, with no
/// limit. It cannot evaluate `1|int`, so each product is left for the run, where it is checked.
const UNFOLDED_PRODUCT: &str = "*(1|int)*";

/// The source that is compiled. It has the same meaning, line for line.
pub(super) fn rewrite(source: &str) -> Result<String, Error> {
    let mut rewritten = String::new();
    let mut copied = 0;
    let mut tag_tokens = 0;
    let mut elifs = 0;
    let mut opens_block = false;
    // The compiler reports a bad token, and reads no further either.
    for (token, span) in tokenize(source, false, dialect::syntax()).map_while(Result::ok) {
        tag_tokens += 1;
        let replacement = match token {
            Token::BlockStart | Token::VariableStart => {
                tag_tokens = 0;
                None
            }
            Token::Ident(keyword) if opens_block => {
                elifs += usize::from(keyword == "elif");
                dialect::standard_keyword(keyword).map(str::to_owned)
            }
            Token::Mul => Some(UNFOLDED_PRODUCT.to_owned()),
            // The compiler would also evaluate `'' ~ 1e-5`, and print the number in its own way.
            Token::Float(x) if has_exponent(x) => Some(format!("({x:?}|float)")),
            _ => None,
        };
        opens_block = matches!(token, Token::BlockStart);
        if tag_tokens > MAX_TAG_TOKENS || elifs > MAX_ELIFS {
            return Err(refusal(format!(
                "it has over {MAX_TAG_TOKENS} words in one tag, or over {MAX_ELIFS} `elif`s \
                 (line {})",
                span.start_line
            )));
        }
        if let Some(replacement) = replacement {
            rewritten.extend([&source[copied..span.start_offset as usize], &replacement]);
            copied = span.end_offset as usize;
        }
    }
    Ok(rewritten + &source[copied..])
}
