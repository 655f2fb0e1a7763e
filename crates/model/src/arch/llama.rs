//! Llama, and the many models that share its layers, such as SmolLM2.

use trefoil_kernels::RopePairing;

use crate::error::SpecError;
use crate::family::Family;
use crate::formats::config::ConfigReader;
use crate::spec::ModelSpec;
use crate::tensors::Presence;

pub(super) const LLAMA: Family = Family {
    architecture: "llama",
    gguf_names: &["llama"],
    model_types: &["llama"],
    gguf_pairing: RopePairing::Adjacent,
    may_be_rotated: true,
    from_config,
    ..Family::PLAIN
};

pub(super) fn from_config(config: &mut ConfigReader) -> Result<ModelSpec, SpecError> {
    config.read_attention_bias()?;
    config.optional.ffn_bias = Presence::declared(config.keys.flag("mlp_bias")? == Some(true));
    config.drop_unused_window(true)?;
    config.plain_spec()
}
