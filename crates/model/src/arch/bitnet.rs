//! BitNet b1.58: Llama's block, with a norm before the output and the down projection.
//!
//! Microsoft's models gate with squared ReLU, and 1bitLLM's with SiLU. In GGUF, `bitnet` means
//! SiLU. The other two names are used for both, and the loader's repairs settle which.

use trefoil_kernels::Activation;

use super::llama;
use crate::error::SpecError;
use crate::family::Family;
use crate::formats::config::ConfigReader;
use crate::formats::write::GgufWriter;
use crate::keys::Keys;
use crate::spec::ModelSpec;
use crate::tensors::Role;

const WITH_SILU: &str = "bitnet";
const WITH_SQUARED_RELU: &str = "bitnet-b1.58";

pub(super) const BITNET: Family = Family {
    architecture: WITH_SILU,
    gguf_names: &[WITH_SQUARED_RELU, "bitnet-25", WITH_SILU],
    model_types: &["bitnet"],
    extras: &[Role::AttentionSubNorm, Role::FfnSubNorm],
    to_gguf,
    from_config,
    ..Family::PLAIN
};

/// The 1bitLLM checkpoints call themselves `llama`, and only this key gives them away.
pub(super) fn is_one_bit_llm(keys: &Keys) -> bool {
    keys.peek("weight_bits").is_some()
}

fn from_config(config: &mut ConfigReader) -> Result<ModelSpec, SpecError> {
    if config.model_type == "bitnet" {
        config.blueprint.activation = Activation::SquaredRelu;
        let base = config.keys.take("rope_theta").unwrap_or(500_000.into());
        config.keys.default_to("rope_theta", base);
    }
    let mut spec = llama::from_config(config)?;
    if spec.first_parts().1.activation == Activation::SquaredRelu {
        spec.architecture = WITH_SQUARED_RELU;
    }
    Ok(spec)
}

/// llama.cpp runs `bitnet` with SiLU whatever the keys say, and refuses the other names.
fn to_gguf(spec: &ModelSpec, gguf: &mut GgufWriter) {
    if spec.first_parts().1.activation == Activation::Silu {
        gguf.architecture = WITH_SILU;
    } else if gguf.architecture == WITH_SILU {
        gguf.architecture = WITH_SQUARED_RELU;
    }
}
