//! Building the `tokenizers` crate's BPE model.

use ahash::AHashSet;
use tokenizers::models::bpe::{BPE, Vocab};

use super::scheme::Scheme;
use super::table::{Kind, Token, check_length};
use crate::Error;
use crate::error::quoted;

pub(super) type Merge<'a> = (&'a str, &'a str);

/// Reads a merge in the form `left right`.
pub(super) fn parse(merge: &str) -> Result<Merge<'_>, Error> {
    // The left token may itself be a space.
    let space = merge.bytes().skip(1).position(|byte| byte == b' ');
    let split = space.map(|space| (&merge[..=space], &merge[space + 2..]));
    split.ok_or_else(|| {
        Error::InvalidTokenizer(format!("the merge {} is not two tokens", quoted(merge)))
    })
}

/// SentencePiece joins any two neighbours that make a token, the best score first.
/// This lists those joins in that order.
pub(super) fn from_scores<'a>(
    tokens: &[Token<'a>],
    scores: &[f32],
) -> Result<Vec<Merge<'a>>, Error> {
    let normal = tokens.iter().zip(scores);
    let normal = normal.filter(|(token, _)| token.kind == Kind::Normal);
    let known: AHashSet<_> = normal.clone().map(|(token, _)| token.text).collect();
    let mut merges = Vec::new();
    for (&Token { text, .. }, &score) in normal {
        check_length(text)?;
        if score.is_nan() {
            return Err(Error::InvalidTokenizer(format!("the score of {} is NaN", quoted(text))));
        }
        let cuts = text.char_indices().skip(1).map(|(at, _)| text.split_at(at));
        let cuts = cuts.filter(|(left, right)| known.contains(left) && known.contains(right));
        merges.extend(cuts.map(|merge| (score, merge)));
    }
    // Runs of spaces all have one score, and SentencePiece then joins the leftmost pair:
    // the one whose left part has grown longest.
    merges.sort_by(|(a, (a_left, _)), (b, (b_left, _))| {
        b.total_cmp(a).then(b_left.len().cmp(&a_left.len()))
    });
    Ok(merges.into_iter().map(|(_, merge)| merge).collect())
}

/// Control tokens are left out of the model, so that no text can merge into one.
pub(super) fn model<'a>(
    tokens: &[Token],
    merges: impl ExactSizeIterator<Item = Result<Merge<'a>, Error>>,
    scheme: &Scheme,
) -> Result<BPE, Error> {
    let mut vocab = Vocab::with_capacity(tokens.len());
    let mut excluded = AHashSet::new();
    for (id, token) in (0..).zip(tokens) {
        if matches!(token.kind, Kind::Control | Kind::Unused) || token.text.is_empty() {
            excluded.insert(token.text);
        } else if let Some(twin) = vocab.insert(token.text.to_owned(), id) {
            let why = format!("tokens {twin} and {id} are both {}", quoted(token.text));
            return Err(Error::InvalidTokenizer(why));
        }
    }
    excluded.retain(|&text| !vocab.contains_key(text));
    let longest = vocab.keys().map(String::len).max().unwrap_or(0);

    let mut kept = Vec::with_capacity(merges.len());
    let mut joined = String::new();
    for merge in merges {
        let (left, right) = merge?;
        joined.clear();
        joined.extend([left, right]);
        if [left, right, &joined].iter().any(|&text| excluded.contains(text)) {
            continue;
        }
        // The library panics on a result that is longer than every token.
        if joined.len() > longest {
            return Err(not_in_vocabulary(&joined));
        }
        kept.push((left.to_owned(), right.to_owned()));
    }
    BPE::builder()
        .vocab_and_merges(vocab, kept)
        .byte_fallback(scheme.sentencepiece.is_some())
        .ignore_merges(scheme.whole_words)
        // Its cache is per thread, and would outlive the tokenizer.
        .cache_capacity(0)
        .build()
        .map_err(|error| match error.downcast_ref() {
            Some(tokenizers::models::bpe::Error::MergeTokenOutOfVocabulary(token)) => {
                not_in_vocabulary(token)
            }
            _ => Error::InvalidTokenizer(error.to_string()),
        })
}

fn not_in_vocabulary(token: &str) -> Error {
    let token = quoted(token);
    Error::InvalidTokenizer(format!("a merge needs {token}, which is not a token"))
}
