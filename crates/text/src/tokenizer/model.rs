//! Building a `tokenizers::Tokenizer` from what a file defines.
//!
//! Control tokens are left out of it, so that no text can become one.

use ahash::AHashSet;
use tokenizers::models::bpe::{self, BPE, Vocab};
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::{AddedToken, ModelWrapper, normalizers};

use super::pipeline::{Pipeline, marks_spaces};
use super::spelling::Spelling;
use super::tokens::{Kind, Matching, Token};
use crate::error::{Error, quoted};

/// The two tokens that BPE joins.
pub(super) type Merge<'a> = (&'a str, &'a str);
/// Merges, best first. Each is parsed as it is taken, so that no second list is held.
pub(super) type Merges<'a> = Box<dyn ExactSizeIterator<Item = Result<Merge<'a>, Error>> + 'a>;

/// A tokenizer, whichever format it was read from.
pub(super) struct Definition<'a> {
    /// In the order of their ids.
    pub(super) tokens: Vec<Token<'a>>,
    pub(super) pipeline: Pipeline,
    pub(super) algorithm: Algorithm<'a>,
}

/// How a word becomes tokens.
pub(super) enum Algorithm<'a> {
    /// With `whole_words`, a word that is in the vocabulary is taken without merging.
    Bpe { merges: Merges<'a>, whole_words: bool },
    /// BPE with a score for each token in place of merges.
    SentencePiece { scores: &'a [f32] },
    /// A word that is longer than `max_chars`, or cannot be spelled, becomes `unknown`.
    WordPiece { unknown: &'a str, max_chars: usize },
}

/// Reads a merge in the form `left right`.
pub(super) fn parse_merge(merge: &str) -> Result<Merge<'_>, Error> {
    // The left token may itself be a space.
    let space = merge.bytes().skip(1).position(|byte| byte == b' ');
    let split = space.map(|space| (&merge[..=space], &merge[space + 2..]));
    split.ok_or_else(|| {
        Error::InvalidTokenizer(format!("the merge {} is not two tokens", quoted(merge)))
    })
}

pub(super) fn build(
    tokens: &[Token],
    pipeline: &Pipeline,
    algorithm: Algorithm,
) -> Result<tokenizers::Tokenizer, Error> {
    let model: ModelWrapper = match algorithm {
        Algorithm::Bpe { merges, whole_words } => {
            bpe(tokens, merges, whole_words, pipeline.spelling)?.into()
        }
        Algorithm::WordPiece { unknown, max_chars } => {
            word_piece(tokens, unknown, max_chars)?.into()
        }
        // `sentencepiece.rs` does the merging. This model only gives the added tokens their ids.
        Algorithm::SentencePiece { .. } => {
            let added = vocab(tokens, |token| token.kind == Kind::Added && token.is_text())?;
            BPE::new(added, Vec::new()).into()
        }
    };
    let mut library = tokenizers::Tokenizer::new(model);
    if !pipeline.normalizers.is_empty() {
        let sequence = normalizers::Sequence::new(pipeline.normalizers.clone());
        library.with_normalizer(Some(sequence)).map_err(Error::invalid_tokenizer)?;
    }
    add_tokens(&mut library, tokens, pipeline)?;
    Ok(library)
}

fn vocab(tokens: &[Token], is_wanted: impl Fn(&Token) -> bool) -> Result<Vocab, Error> {
    let wanted = (0..).zip(tokens).filter(|(_, token)| is_wanted(token));
    let mut vocab = Vocab::with_capacity(wanted.clone().count());
    for (id, token) in wanted {
        if let Some(first) = vocab.insert(token.text.to_owned(), id) {
            return Err(token.repeated(first, id));
        }
    }
    Ok(vocab)
}

pub(super) fn bpe(
    tokens: &[Token],
    merges: Merges,
    whole_words: bool,
    spelling: Spelling,
) -> Result<BPE, Error> {
    let vocab = vocab(tokens, |token| token.is_text())?;
    let longest = vocab.keys().map(String::len).max().unwrap_or(0);
    let left_out =
        tokens.iter().filter(|token| !token.is_text() && !vocab.contains_key(token.text));
    let left_out: AHashSet<_> = left_out.map(|token| token.text).collect();
    let not_a_token = |text: &str| {
        Error::InvalidTokenizer(format!("a merge needs {}, which is not a token", quoted(text)))
    };

    let mut kept = Vec::with_capacity(merges.len());
    let mut joined = String::new();
    for merge in merges {
        let (left, right) = merge?;
        joined.clear();
        joined.extend([left, right]);
        if [left, right, &joined].iter().any(|&text| left_out.contains(text)) {
            continue;
        }
        // The library panics on a merge that is longer than every token.
        if joined.len() > longest {
            return Err(not_a_token(&joined));
        }
        kept.push((left.to_owned(), right.to_owned()));
    }
    let builder = BPE::builder()
        .vocab_and_merges(vocab, kept)
        .byte_fallback(spelling == Spelling::SentencePiece)
        .ignore_merges(whole_words)
        // Its cache is per thread, and would outlive the tokenizer.
        .cache_capacity(0);
    builder.build().map_err(|error| match error.downcast_ref() {
        Some(bpe::Error::MergeTokenOutOfVocabulary(text)) => not_a_token(text),
        _ => Error::invalid_tokenizer(error),
    })
}

fn word_piece(tokens: &[Token], unknown: &str, max_chars: usize) -> Result<WordPiece, Error> {
    let builder = WordPiece::builder()
        .vocab(vocab(tokens, |token| token.is_text() || token.text == unknown)?)
        .unk_token(unknown.to_owned())
        .max_input_chars_per_word(max_chars);
    builder.build().map_err(Error::invalid_tokenizer)
}

fn add_tokens(
    library: &mut tokenizers::Tokenizer,
    tokens: &[Token],
    pipeline: &Pipeline,
) -> Result<(), Error> {
    let mut added = Vec::new();
    for token in tokens.iter().filter(|token| token.kind == Kind::Added) {
        token.check_length()?;
        let Matching { lstrip, rstrip, single_word, normalized } = token.matching;
        // Normalized, SentencePiece's `<x>` would be `▁<x>`, and be found only after a space.
        let normalized = normalized && !marks_spaces(&pipeline.normalizers);
        let content = token.text.to_owned();
        added.push(AddedToken { content, lstrip, rstrip, single_word, normalized, special: false });
    }
    library.add_tokens(added).map_err(Error::invalid_tokenizer)?;

    // The library's search would find these everywhere, or inside one another, and panic.
    for (&id, token) in library.get_added_vocabulary().get_added_tokens_decoder() {
        let sought = library.id_to_token(id).unwrap_or_default();
        if sought.is_empty() || sought.trim().is_empty() && (token.lstrip || token.rstrip) {
            let supported =
                "any but whitespace that swallows whitespace, or what normalizing deletes";
            return Err(Error::unsupported("added token", &token.content, supported));
        }
    }
    Ok(())
}
