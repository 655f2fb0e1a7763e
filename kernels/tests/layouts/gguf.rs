//! Just enough of GGUF to find the tiny models' tensors.

pub(crate) const I2S: &[u8] = include_bytes!("../../../fixtures/tiny/silu-i2_s.gguf");
pub(crate) const TL1: &[u8] = include_bytes!("../../../fixtures/tiny/silu-tl1.gguf");
pub(crate) const TL2: &[u8] = include_bytes!("../../../fixtures/tiny/silu-tl2.gguf");
pub(crate) const TQ1_0: &[u8] = include_bytes!("../../../fixtures/tiny/silu-tq1_0.gguf");
pub(crate) const TQ2_0: &[u8] = include_bytes!("../../../fixtures/tiny/silu-tq2_0.gguf");
pub(crate) const Q2_0: &[u8] = include_bytes!("../../../fixtures/tiny/silu-q2_0.gguf");
pub(crate) const BONSAI_Q2_0: &[u8] = include_bytes!("../../../fixtures/bonsai2/q2_0.gguf");
pub(crate) const BONSAI_PQ2_0: &[u8] = include_bytes!("../../../fixtures/bonsai2/pq2_0.gguf");
pub(crate) const BONSAI_PTQ1_0: &[u8] = include_bytes!("../../../fixtures/bonsai2/ptq1_0.gguf");

struct Reader(&'static [u8]);

impl Reader {
    fn take(&mut self, len: usize) -> &'static [u8] {
        self.0.split_off(..len).unwrap()
    }

    fn number(&mut self, bytes: usize) -> usize {
        self.take(bytes).iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte))
    }

    fn string(&mut self) -> &'static [u8] {
        let len = self.number(8);
        self.take(len)
    }

    fn skip_value(&mut self, kind: usize) {
        match kind {
            8 => _ = self.string(),
            9 => {
                let kind = self.number(4);
                (0..self.number(8)).for_each(|_| self.skip_value(kind));
            }
            _ => _ = self.take([1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8][kind]),
        }
    }
}

/// The file from the start of a tensor of the first layer.
pub(crate) fn tensor(file: &'static [u8], name: &str) -> &'static [u8] {
    let mut reader = Reader(&file[8..]);
    let name = format!("blk.0.{name}.weight");
    let tensors = reader.number(8);
    let keys = reader.number(8);
    for _ in 0..keys {
        reader.string();
        let kind = reader.number(4);
        reader.skip_value(kind);
    }
    let mut found = None;
    for _ in 0..tensors {
        let wanted = reader.string() == name.as_bytes();
        let dimensions = reader.number(4);
        reader.take(8 * dimensions + 4);
        let offset = reader.number(8);
        if wanted {
            found = Some(offset);
        }
    }
    &file[(file.len() - reader.0.len()).next_multiple_of(32) + found.unwrap()..]
}
