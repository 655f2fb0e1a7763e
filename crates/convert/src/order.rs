//! Where GGUF has a tensor's rows or columns in another order than safetensors.

use trefoil_kernels::Matrix;
use trefoil_model::{DeltaNet, HeadOrder, Role, Weight};

/// The order of the output's rows and columns.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    Same,
    /// The two halves of each head take turns, so that RoPE's pairs become neighbours.
    Interleaved {
        head_size: usize,
    },
    /// From `start` on, each `len` rows are a value head. They come in [`HeadOrder::Tiled`].
    TiledRows {
        net: DeltaNet,
        start: usize,
        len: usize,
    },
    /// The columns are value heads, and come in that order.
    TiledColumns(DeltaNet),
}

impl Order {
    /// The order of one of a DeltaNet layer's tensors.
    pub(crate) fn of_value_heads(net: DeltaNet, role: Role) -> Self {
        use Role::*;
        let rows = |start, len| Self::TiledRows { net, start, len };
        match role {
            _ if net.value_order == HeadOrder::Tiled => Self::Same,
            DeltaQkv | Convolution => rows(2 * net.key_width(), net.head_size),
            DeltaGate => rows(0, net.head_size),
            Beta | Alpha | StepBias | DecayRate => rows(0, 1),
            DeltaOutput => Self::TiledColumns(net),
            _ => Self::Same,
        }
    }

    /// The input's row that becomes this one.
    pub(crate) fn source(self, row: usize) -> usize {
        match self {
            Self::Interleaved { head_size } => {
                let within = row % head_size;
                row - within + within % 2 * (head_size / 2) + within / 2
            }
            Self::TiledRows { net, start, len } if row >= start => {
                let head = net.value_head((row - start) / len, HeadOrder::Tiled);
                start + head * len + (row - start) % len
            }
            _ => row,
        }
    }

    /// Brings a matrix's columns into this order. Only those of floats can move.
    pub(crate) fn arrange_columns(self, weight: Weight) -> Weight {
        let Self::TiledColumns(net) = self else { return weight };
        let row_bytes = weight.row_bytes().expect("a row of floats");
        let head_bytes = row_bytes / net.value_heads;
        let mut data = Vec::with_capacity(weight.data().len());
        for row in weight.data().chunks_exact(row_bytes) {
            for place in 0..net.value_heads {
                let head = net.value_head(place, HeadOrder::Tiled);
                data.extend_from_slice(&row[head * head_bytes..][..head_bytes]);
            }
        }
        Matrix::new(weight.layout(), weight.rows(), weight.cols(), weight.scale(), data.into())
            .expect("the shape is the same")
    }
}
