//! How many bytes a tensor takes, and which shapes its type allows.

use std::fmt;

use crate::{TensorFault, TensorType};

/// What follows the codes of I2_S, TL1 and TL2: the tensor's one f32 scale, and padding.
pub const SCALE_TRAILER_BYTES: usize = 32;

impl TensorType {
    /// The bytes that a tensor of this type takes. `shape` starts with the row length.
    pub fn byte_size(self, shape: &[usize]) -> Result<usize, TensorFault> {
        let weights = shape.iter().try_fold(1usize, |product, &n| product.checked_mul(n));
        let weights = weights.ok_or(TensorFault::Overflow)?;
        let require = |holds: bool, needs: fmt::Arguments<'_>| match holds {
            true => Ok(()),
            false => {
                let shape = shape.to_vec();
                let needs = needs.to_string();
                Err(TensorFault::Shape { shape, ty: self, needs })
            }
        };
        require(weights > 0, format_args!("at least one weight"))?;
        let row_len = shape.first().copied().unwrap_or(1);
        let size = match self.block() {
            Some((block, bytes)) => {
                let whole = row_len.is_multiple_of(block);
                require(whole, format_args!("a row length that is a multiple of {block}"))?;
                (weights / block).checked_mul(bytes)
            }
            None if self == Self::I2_S => {
                require(weights.is_multiple_of(128), format_args!("a multiple of 128 weights"))?;
                Some(weights / 4 + SCALE_TRAILER_BYTES)
            }
            None => {
                let rows = weights / row_len;
                let tiles = shape.len() == 2 && rows.is_multiple_of(32);
                require(tiles, format_args!("a matrix with a multiple of 32 rows"))?;
                match self {
                    Self::TL1 => Some(weights / 4 + SCALE_TRAILER_BYTES),
                    _ => tl2_size(row_len, rows),
                }
            }
        };
        size.ok_or(TensorFault::Overflow)
    }
}

/// Five bits for three weights, with room for 256 columns at two bits a weight instead:
/// 5·M·(K - 256)/24 + 64·M, which is M·(5·K + 256)/24.
fn tl2_size(row_len: usize, rows: usize) -> Option<usize> {
    let codes = row_len.checked_mul(5)?.checked_add(256)?.checked_mul(rows)? / 24;
    Some(codes.next_multiple_of(32) + SCALE_TRAILER_BYTES)
}
