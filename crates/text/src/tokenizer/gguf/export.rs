//! From a `tokenizer.json` to GGUF's keys.

use ahash::{AHashMap, AHashSet};
use tokenizers::pre_tokenizers::metaspace::PrependScheme;

use super::names::name_of;
use super::vocabulary::Vocabulary;
use crate::error::Error;
use crate::tokenizer::json::TokenizerJson;
use crate::tokenizer::model::{Algorithm, Definition, Merge};
use crate::tokenizer::pipeline::{Pipeline, Stage};
use crate::tokenizer::spelling::{SPACE_SIGN, Spelling};
use crate::tokenizer::tokens::{Kind, Token};

impl Vocabulary<'static> {
    /// The GGUF form of a `tokenizer.json`, or an error if GGUF cannot say what it does.
    pub fn from_json(json: &str) -> Result<Self, Error> {
        let file = TokenizerJson::parse(json)?;
        let Definition { mut tokens, pipeline, algorithm } = file.definition()?;
        let Algorithm::Bpe { merges, whole_words } = algorithm else {
            return Err(Error::NotExpressible("only BPE is converted"));
        };
        let merges = merges.collect::<Result<Vec<_>, _>>()?;
        tokens.iter().try_for_each(check_matching)?;

        let mut this = Self::default();
        if pipeline.spelling == Spelling::ByteLevel {
            this.model = "gpt2";
            this.pre = Some(name_of(&pipeline, whole_words)?);
            this.merges = merges.iter().map(|(l, r)| format!("{l} {r}").into()).collect();
        } else if is_sentencepiece(&pipeline) && !whole_words {
            this.model = "llama";
            this.add_space_prefix = Some(pipeline.adds_space());
            this.scores = scores(&mut tokens, &merges)?;
        } else {
            let why = "it places spaces or splits words otherwise than SentencePiece does";
            return Err(Error::NotExpressible(why));
        }
        for (id, token) in tokens.iter().enumerate() {
            this.token_types.push(token.kind as i32);
            this.tokens.push(match token.kind {
                // Other engines need each token's text to be unique.
                Kind::Unused => format!("[PAD{id}]").into(),
                _ => token.text.to_owned().into(),
            });
        }
        Ok(this)
    }
}

/// GGUF has one way to find an added token: wherever its exact text is.
fn check_matching(token: &Token) -> Result<(), Error> {
    if token.matching.lstrip || token.matching.rstrip {
        Err(Error::NotExpressible("an added token swallows whitespace"))
    } else if token.kind == Kind::Added && token.matching.single_word {
        Err(Error::NotExpressible("an added token is found only as a whole word"))
    } else {
        Ok(())
    }
}

fn is_sentencepiece(pipeline: &Pipeline) -> bool {
    match &pipeline.stages[..] {
        [Stage::Metaspace(only)] => {
            pipeline.normalizers.is_empty()
                && only.prepend_scheme == PrependScheme::Never
                && !only.split
        }
        _ => *pipeline == Pipeline::sentencepiece(pipeline.adds_space()),
    }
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
