//! The shape of a mixture of experts, and its keys.

use trefoil_kernels::Activation;

use crate::error::SpecError;
use crate::formats::sizes::{Size, Sizes};
use crate::keys::Keys;
use crate::spec::{DenseFfn, Ffn, ModelSpec};

/// The most experts in a layer. Published models have up to 512.
const MAX_EXPERTS: usize = 4096;

/// One layer's experts. A *router* scores them for each token; ties go to the lower number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Experts {
    /// How many there are.
    pub count: usize,
    /// How many of those a token goes through.
    pub used: usize,
    /// The network that each of them is.
    pub each: DenseFfn,
    /// How their scores become weights.
    pub routing: Routing,
    /// A network beside them, which every token goes through.
    pub shared: Option<SharedFfn>,
}

/// How a router's scores become the weights of the chosen experts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Routing {
    /// By a softmax over the chosen.
    Softmax,
    /// By a softmax over all, so that the chosen have less than 1 between them.
    SoftmaxOverAll,
    /// Each is a sigmoid over their sum. A bias on the sigmoids sways the choice alone.
    Sigmoid,
}

/// How a shared network's result joins the experts'.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SharedFfn {
    /// Times a sigmoid gate, as in Qwen.
    Gated(DenseFfn),
    /// As in Gemma 4: it, the router and the experts have norms of their own.
    Normed(DenseFfn),
}

impl SharedFfn {
    pub(crate) fn ffn(&self) -> &DenseFfn {
        let (Self::Gated(ffn) | Self::Normed(ffn)) = self;
        ffn
    }
}

/// What a format calls the experts' sizes.
pub(crate) struct ExpertKeys {
    pub(crate) count: &'static str,
    pub(crate) used: &'static str,
    pub(crate) width: &'static str,
}

impl ExpertKeys {
    pub(crate) const GGUF: Self = Self {
        count: "expert_count",
        used: "expert_used_count",
        width: "expert_feed_forward_length",
    };
    pub(crate) const CONFIG: Self =
        Self { count: "num_experts", used: "num_experts_per_tok", width: "moe_intermediate_size" };

    /// Takes these keys. The experts have the usual routing, and no shared network.
    pub(crate) fn read(
        &self,
        keys: &mut Keys,
        sizes: &mut Sizes,
        activation: Activation,
    ) -> Result<Experts, SpecError> {
        let count = keys.require(self.count, Size::read)?;
        let used = keys.require(self.used, Size::read)?;
        let width = keys.require(self.width, Size::read)?;
        count.at_most(MAX_EXPERTS)?;
        used.at_most(count.value)?;
        let experts = Experts {
            count: count.value,
            used: used.value,
            each: DenseFfn { width: width.value, activation },
            routing: Routing::Softmax,
            shared: None,
        };
        sizes.experts = Some([count, width]);
        Ok(experts)
    }
}

impl ModelSpec {
    /// With these experts in place of the feed-forward networks of the layers from `first` on.
    pub(crate) fn with_experts(mut self, experts: Experts, first: usize) -> Self {
        self.layers.iter_mut().skip(first).for_each(|layer| layer.ffn = Ffn::Experts(experts));
        self
    }
}
