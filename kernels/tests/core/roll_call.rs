//! Which kernels this CPU ran. `.ci/run` builds its closing table from what is printed here.

use trefoil_kernels::{Isa, Kernels};

use crate::support::*;
use crate::weights::LAYOUTS;
use crate::{attention, delta_net, matrices, screen, sparse};

#[test]
fn every_kernel_is_checked_and_then_announced() {
    for layout in LAYOUTS {
        matrices::check_products(layout, 150, 7, &mut Random(1));
        for kernels in every_isa() {
            matrix_kernels(&kernels, layout).products().for_each(|product| announce(product.id));
        }
    }
    attention::check_attention(72, 140, 3, &mut Random(1));
    delta_net::check_delta_rule(48, 5, 3, &mut Random(1));
    delta_net::check_short_conv(37, 3, &mut Random(1));
    screen::check_bounds(100, 5, 3, 1);
    sparse::check_sparse(300, 150, 2, &mut Random(1));
    for kernels in every_isa() {
        announce(kernels.some_rows.id);
        announce(kernels.live_columns.id);
        announce(kernels.attend.id);
        announce(kernels.delta_rule.id);
        announce(kernels.short_conv.id);
        announce(kernels.screen.id);
        announce(kernels.refine.id);
    }
}

#[test]
fn an_instruction_set_is_served_as_asked_or_refused() {
    for isa in Isa::all() {
        assert_eq!(isa.name().parse(), Ok(isa));
        match Kernels::new(isa) {
            Some(kernels) => {
                assert!(isa.is_supported() && kernels.isa == isa);
                let id = matrix_kernels(&kernels, trefoil_kernels::Layout::I2s).gemm.id;
                assert_eq!(id.to_string(), format!("i2s_gemm_{isa}"));
            }
            None => assert!(!isa.is_supported()),
        }
    }
    let unknown = "sse".parse::<Isa>().unwrap_err().to_string();
    assert!(unknown.starts_with("unknown instruction set \"sse\"; the choices are scalar, avx2"));
}
