//! The five places in which the published BitNet b1.58 2B-4T file is wrong or silent. An engine
//! that believes the file gives bad answers.

use std::fmt;

use trefoil_gguf::{Array, Metadata, Strings};
use trefoil_text::{BITNET_TEMPLATE, is_broken_bitnet_template};

use crate::text::gguf::token_id;
use crate::text::keys;
use crate::{LoadOptions, Problem};

/// What a converter calls a pre-tokenizer that it does not know.
pub(crate) const UNKNOWN_SPLIT: &str = "default";
const BEGIN_OF_TEXT: &str = "<|begin_of_text|>";
const END_OF_TURN: &str = "<|eot_id|>";
/// The size of the 1bitLLM models' SentencePiece vocabulary.
const ONE_BIT_LLM_TOKENS: usize = 32_002;

/// A place in which we do not follow a file's metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repair {
    /// Such as `chat template`.
    pub item: &'static str,
    /// What the file says.
    pub found: String,
    /// What we use.
    pub used: String,
}

impl Repair {
    /// How the repair ends that is only a guess, and that a user should therefore be told of.
    pub const GUESS: &str = "llama.cpp's default, which may cut text otherwise than in training; \
        pass the model's tokenizer.json as --tokenizer";

    /// How the repair ends that cannot give the model's true results, which a user should know too.
    pub const LACK: &str = "the vectors from before them, which match no other copy's; get a file \
        that has them, or the model's folder";

    pub(crate) fn guessed_split(found: Option<&str>) -> Self {
        let found = found.unwrap_or("nothing").into();
        Self { item: "pre-tokenizer", found, used: Self::GUESS.into() }
    }
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: the file says {}; using {}", self.item, self.found, self.used)
    }
}

/// If its fault is there, mends it and returns what the file said and what we use.
type Mend = fn(&mut Claims) -> Option<(String, String)>;

const REPAIRS: [(&str, Mend); 5] = [
    ("pre-tokenizer", |claims| {
        let applies = claims.own_tokenizer && claims.llama3_end_of_turn.is_some();
        (applies && claims.pre_tokenizer.is_none_or(|name| name == UNKNOWN_SPLIT)).then(|| {
            let found = claims.pre_tokenizer.replace("llama-bpe");
            (found.unwrap_or("nothing").into(), "llama-bpe".into())
        })
    }),
    ("stop tokens", |claims| {
        let id = claims.llama3_end_of_turn.filter(|_| claims.own_tokenizer)?;
        (!claims.stop_tokens.contains(&id)).then(|| {
            let found = format!("{:?}", claims.stop_tokens);
            claims.stop_tokens.push(id);
            (found, format!("{:?}, which adds {END_OF_TURN}", claims.stop_tokens))
        })
    }),
    ("chat template", |claims| {
        let broken = claims.template.is_some_and(is_broken_bitnet_template);
        (broken && claims.llama3_end_of_turn.is_some()).then(|| {
            claims.template = Some(BITNET_TEMPLATE);
            ("Human: and BITNETAssistant:".into(), "System:, User: and Assistant:".into())
        })
    }),
    ("activation", |claims| {
        (claims.microsoft_architecture && !claims.names_activation).then(|| {
            let (value, name) = match claims.one_bit_llm_vocabulary {
                true => ("silu", "SiLU"),
                false => ("relu2", "squared ReLU"),
            };
            claims.missing_activation = Some(value);
            ("nothing".into(), name.into())
        })
    }),
    // GGUF has no key for this, and the name suggests Llama's pairing. The family has the right
    // one, so it only needs reporting.
    ("RoPE pairing", |claims| {
        claims.microsoft_architecture.then(|| ("nothing".into(), "half-split (NEOX)".into()))
    }),
];

/// What a file says where it may need repair, and the evidence that decides whether it does.
pub(crate) struct Claims<'a> {
    pub(crate) pre_tokenizer: Option<&'a str>,
    pub(crate) stop_tokens: Vec<u32>,
    pub(crate) template: Option<&'a str>,
    /// What `hidden_activation` should have been, if the file needs that key and lacks it.
    pub(crate) missing_activation: Option<&'static str>,
    /// Only the tensors tell.
    pub(crate) is_bitnet_embedding: bool,
    names_activation: bool,
    /// Whether the file's tokenizer is the one in use.
    own_tokenizer: bool,
    /// Whether the architecture is one of the two names of the 2B-4T.
    microsoft_architecture: bool,
    /// The id of `<|eot_id|>`, in a byte-level vocabulary that has Llama 3's markers.
    llama3_end_of_turn: Option<u32>,
    one_bit_llm_vocabulary: bool,
}

impl<'a> Claims<'a> {
    pub(crate) fn read(metadata: &'a Metadata, options: &LoadOptions) -> Result<Self, Problem> {
        let model = metadata.get::<&str>(keys::MODEL)?;
        let mut llama3_end_of_turn = None;
        if let (Some("gpt2"), Some(tokens)) = (model, metadata.get::<Strings>(keys::TOKENS)?) {
            let id = |text| (0..).zip(tokens.clone()).find(|&(_, token)| token == text);
            llama3_end_of_turn = id(BEGIN_OF_TEXT).and_then(|_| Some(id(END_OF_TURN)?.0));
        }
        let mut stop_tokens = Vec::new();
        for key in [keys::EOS].into_iter().chain(keys::MORE_STOPS) {
            stop_tokens.extend(token_id(metadata, key)?);
        }
        let architecture = metadata.get::<&str>("general.architecture")?.unwrap_or_default();
        let token_count = metadata.get::<&Array>(keys::TOKENS)?.map(Array::len);
        Ok(Self {
            pre_tokenizer: metadata.get::<&str>(keys::PRE_TOKENIZER)?.filter(|it| !it.is_empty()),
            stop_tokens,
            template: metadata.get(keys::TEMPLATE)?,
            missing_activation: None,
            is_bitnet_embedding: false,
            names_activation: metadata
                .value(&format!("{architecture}.hidden_activation"))
                .is_some(),
            own_tokenizer: options.tokenizer.is_none(),
            microsoft_architecture: matches!(architecture, "bitnet-b1.58" | "bitnet-25"),
            llama3_end_of_turn,
            one_bit_llm_vocabulary: model == Some("llama")
                && token_count == Some(ONE_BIT_LLM_TOKENS),
        })
    }

    pub(crate) fn repair(&mut self) -> Vec<Repair> {
        let made = REPAIRS.into_iter().filter_map(|(item, mend)| {
            let (found, used) = mend(self)?;
            Some(Repair { item, found, used })
        });
        made.collect()
    }
}
