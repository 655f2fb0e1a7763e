//! Reusable memory that starts on a cache line, so that no vector load straddles two.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

/// A growable, cache-aligned slice. It allocates only when it outgrows all its earlier sizes.
#[derive(Clone)]
pub struct Aligned<T> {
    lines: Vec<Line>,
    len: usize,
    item: PhantomData<T>,
}

impl<T> Default for Aligned<T> {
    fn default() -> Self {
        Self { lines: Vec::new(), len: 0, item: PhantomData }
    }
}

impl<T: Pod> Aligned<T> {
    /// Sets the length. Items keep whatever they last held; those never used are zero.
    #[inline]
    pub fn resize(&mut self, len: usize) -> &mut [T] {
        let lines = (len * size_of::<T>()).div_ceil(size_of::<Line>());
        if self.lines.len() < lines {
            self.lines.reserve_exact(lines - self.lines.len());
            self.lines.resize(lines, Line::zeroed());
        }
        self.len = len;
        self
    }

    /// Becomes a copy of `items`.
    pub(crate) fn copy_from(&mut self, items: &[T]) {
        self.resize(items.len()).copy_from_slice(items);
    }
}

impl<T: Pod> Deref for Aligned<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        let bytes: &[u8] = bytemuck::must_cast_slice(&self.lines);
        bytemuck::cast_slice(&bytes[..self.len * size_of::<T>()])
    }
}

impl<T: Pod> DerefMut for Aligned<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        let bytes: &mut [u8] = bytemuck::must_cast_slice_mut(&mut self.lines);
        bytemuck::cast_slice_mut(&mut bytes[..self.len * size_of::<T>()])
    }
}

/// One thread's working memory for kernels. It carries nothing from one call to the next.
#[derive(Default)]
pub struct Scratch([Aligned<u8>; 4]);

impl Scratch {
    /// Lends one slice, with arbitrary contents.
    #[inline]
    pub(crate) fn take<T: Pod>(&mut self, len: usize) -> &mut [T] {
        self.buffers().take(len)
    }

    /// For a kernel that needs several slices at once.
    #[inline]
    pub(crate) fn buffers(&mut self) -> Buffers<'_> {
        Buffers(self.0.iter_mut())
    }
}

/// The buffers of a [`Scratch`] that have not been lent yet.
pub(crate) struct Buffers<'a>(std::slice::IterMut<'a, Aligned<u8>>);

impl<'a> Buffers<'a> {
    /// Lends the next buffer as a slice, with arbitrary contents.
    #[inline]
    pub(crate) fn take<T: Pod>(&mut self, len: usize) -> &'a mut [T] {
        let buffer = self.0.next().expect("a kernel takes at most four buffers");
        bytemuck::cast_slice_mut(buffer.resize(len * size_of::<T>()))
    }
}
