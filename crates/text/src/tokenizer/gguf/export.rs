//! From a `tokenizer.json` to GGUF's keys.

use ahash::{AHashMap, AHashSet};
use tokenizers::Model;
use tokenizers::pre_tokenizers::metaspace::PrependScheme;

use super::names::{NAMED, Named};
use super::vocabulary::Vocabulary;
use crate::error::Error;
use crate::tokenizer::amendments::Amendments;
use crate::tokenizer::json::TokenizerJson;
use crate::tokenizer::markers::GEMMA4_PRINTED;
use crate::tokenizer::model::{self, Algorithm, Definition, Merge};
use crate::tokenizer::pipeline::Pipeline;
use crate::tokenizer::spelling::{SPACE_SIGN, Spelling};
use crate::tokenizer::tokens::{Kind, Token};

impl Vocabulary<'static> {
    /// The GGUF form of a `tokenizer.json`, or an error if GGUF cannot say what it does.
    pub fn from_json(json: &str) -> Result<Self, Error> {
        Self::from_amended_json(json, &Amendments::default())
    }

    /// As [`Self::from_json`], with changes to its tokens.
    pub fn from_amended_json(json: &str, amendments: &Amendments) -> Result<Self, Error> {
        let file = TokenizerJson::parse(json)?;
        let Definition { mut tokens, pipeline, algorithm } = file.definition()?;
        amendments.apply(&mut tokens)?;
        let mut this = Self::default();
        let Algorithm::Bpe { merges, whole_words } = algorithm else {
            (0..).zip(&tokens).try_for_each(|(id, token)| this.push(id, token))?;
            this.describe_word_piece(&pipeline, &algorithm)?;
            return Ok(this);
        };
        let merges = merges.collect::<Result<Vec<_>, _>>()?;
        let joined = || merges.iter().map(|(left, right)| format!("{left} {right}").into());

        if pipeline.spelling == Spelling::ByteLevel {
            let named = find_name(&pipeline, whole_words, &tokens, &merges)?;
            this.model = "gpt2";
            this.pre = Some(named.names[0]);
            this.nfc = !pipeline.normalizers.is_empty();
            this.merges = joined().collect();
        } else {
            this.prepend_scheme = prepend_scheme(&pipeline, whole_words)?;
            this.add_space_prefix = Some(pipeline.adds_space());
            if !pipeline.adds_space() && tokens.iter().any(|token| token.text == "<turn|>") {
                this.model = "gemma4";
                this.merges = joined().collect();
            } else {
                this.model = "llama";
                this.scores = scores(&mut tokens, &merges)?;
            }
        }
        (0..).zip(&tokens).try_for_each(|(id, token)| this.push(id, token))?;
        Ok(this)
    }

    fn push(&mut self, id: u32, token: &Token) -> Result<(), Error> {
        if token.kind == Kind::Added && token.matching.single_word {
            return Err(Error::NotExpressible("an added token is found only as a whole word"));
        }
        self.lstrip.extend(token.matching.lstrip.then_some(id));
        self.rstrip.extend(token.matching.rstrip.then_some(id));
        let is_printed = self.model == "gemma4" && GEMMA4_PRINTED.contains(&token.text);
        self.token_types.push(if is_printed { Kind::Added } else { token.kind } as i32);
        self.tokens.push(match token.kind {
            // Other engines need each token's text to be unique.
            Kind::Unused => format!("[PAD{id}]").into(),
            _ => token.text.to_owned().into(),
        });
        Ok(())
    }
}

/// The name under which a file gives the same ids as this byte-level tokenizer.
fn find_name(
    pipeline: &Pipeline,
    whole_words: bool,
    tokens: &[Token],
    merges: &[Merge],
) -> Result<&'static Named, Error> {
    let nfc = !pipeline.normalizers.is_empty();
    let mut fitting = Vec::new();
    for named in NAMED {
        if named.pipeline(nfc)? == *pipeline {
            fitting.push(named);
        }
    }
    let best = fitting.into_iter().min_by_key(|it| (it.whole_words != whole_words, it.nfc != nfc));
    match best {
        None => Err(Error::NotExpressible("GGUF has no name for its pre-tokenizer")),
        Some(named) if named.whole_words == whole_words || merges_reach_all(tokens, merges)? => {
            Ok(named)
        }
        Some(_) => Err(Error::NotExpressible(
            "its ignore_merges differs from that of GGUF's name for its pre-tokenizer",
        )),
    }
}

/// Whether merging makes each token of its own text. Taking words whole then changes nothing.
fn merges_reach_all(tokens: &[Token], merges: &[Merge]) -> Result<bool, Error> {
    let merges = Box::new(merges.iter().copied().map(Ok));
    let bpe = model::bpe(tokens, merges, false, Spelling::ByteLevel)?;
    let mut normal = tokens.iter().filter(|token| token.kind == Kind::Normal);
    Ok(normal.all(|token| bpe.tokenize(token.text).is_ok_and(|parts| parts.len() == 1)))
}

/// The value of `metaspace.prepend_scheme`, if this pipeline needs one.
fn prepend_scheme(pipeline: &Pipeline, whole_words: bool) -> Result<Option<&'static str>, Error> {
    let forms = [
        (Pipeline::sentencepiece(pipeline.adds_space()), None),
        (Pipeline::metaspace(PrependScheme::Never), None),
        (Pipeline::metaspace(PrependScheme::First), Some("first")),
        (Pipeline::metaspace(PrependScheme::Always), Some("always")),
    ];
    let found = forms.into_iter().find(|(form, _)| form == pipeline && !whole_words);
    let why = "it places spaces or splits words otherwise than SentencePiece does";
    found.map(|(_, scheme)| scheme).ok_or(Error::NotExpressible(why))
}

/// Scores under which SentencePiece makes the same merges: minus each token's first rank.
fn scores(tokens: &mut [Token], merges: &[Merge]) -> Result<Vec<f32>, Error> {
    let mut ranks = AHashMap::new();
    for (rank, &(left, right)) in merges.iter().enumerate() {
        ranks.entry([left, right].concat()).or_insert(rank);
    }
    // Gemma lists runs such as `▁▁` as added tokens, but a text has spaces there, so it is merges
    // that make them. In GGUF, only normal tokens come from merges and are printed with spaces.
    for token in tokens.iter_mut().filter(|token| token.kind == Kind::Added) {
        if token.text.contains(SPACE_SIGN) && ranks.contains_key(token.text) {
            token.kind = Kind::Normal;
        }
    }

    // SentencePiece merges any two neighbours that make a token, so all those must be listed.
    let listed: AHashSet<_> = merges.iter().collect();
    let normal = tokens.iter().filter(|token| token.kind == Kind::Normal);
    let known: AHashSet<_> = normal.clone().map(|token| token.text).collect();
    for token in normal {
        token.check_length()?;
        let cuts = token.text.char_indices().skip(1).map(|(at, _)| token.text.split_at(at));
        let mut implied =
            cuts.filter(|(left, right)| known.contains(left) && known.contains(right));
        if !implied.all(|merge| listed.contains(&merge)) {
            return Err(Error::NotExpressible("scores cannot describe its merges"));
        }
    }
    let rank = |token: &Token| ranks.get(token.text).copied().unwrap_or(merges.len());
    Ok(tokens.iter().map(|token| -(rank(token) as f32)).collect())
}
