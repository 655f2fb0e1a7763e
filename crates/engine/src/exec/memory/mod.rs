//! The system's memory: how much the process may use, and large blocks of it.

#[cfg(not(any(target_os = "macos", windows)))]
mod linux;

use memmap2::MmapMut;

/// Zeros that take up memory only once they are written, and go back to the system when dropped.
pub(crate) fn fresh(bytes: usize) -> crate::types::Result<MmapMut> {
    #[cfg(test)]
    let bytes = if FAILS_ONCE.take() { usize::MAX / 4 } else { bytes };
    let block = MmapMut::map_anon(bytes).map_err(crate::types::Error::System)?;
    // Huge pages make reads faster and faults rarer, where the system grants them.
    #[cfg(target_os = "linux")]
    let _ = block.advise(memmap2::Advice::HugePage);
    Ok(block)
}

#[cfg(test)]
thread_local! {
    /// Makes this thread's next [`fresh`] ask for more than any system has.
    pub(crate) static FAILS_ONCE: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Whether a template's stack and a pass's buffers could still be had. A heap that cannot grow ends
/// the process, so caches must give way before that.
pub(crate) fn has_headroom() -> bool {
    MmapMut::map_anon(64 << 20).is_ok()
}

/// The memory that a model may take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Room {
    pub(crate) bytes: usize,
    /// What allows no more, if it is not the machine itself.
    pub(crate) limit: Option<&'static str>,
    /// What `ulimit -d` leaves, which does not count mapped files.
    pub(crate) unmapped: usize,
}

impl Room {
    pub(crate) fn new(bytes: usize) -> Self {
        Self { bytes, limit: None, unmapped: usize::MAX }
    }

    pub(crate) fn lower(&mut self, bytes: usize, limit: &'static str) {
        if bytes < self.bytes {
            self.bytes = bytes;
            self.limit = Some(limit);
        }
    }
}

/// The bytes that a model may take if it is loaded now, where the system says.
///
/// On Linux, that is what is free or reclaimable within `ulimit -v` and every cgroup limit above this process; the
/// mapped files of models that are loaded already count as reclaimable. On macOS and Windows it is
/// the installed memory: they compress and swap to make room, so what is free at one moment would
/// refuse models that run well.
pub fn available_memory() -> Option<usize> {
    room().map(|room| room.bytes)
}

pub(crate) fn room() -> Option<Room> {
    #[cfg(any(target_os = "macos", windows))]
    {
        let mut system = sysinfo::System::new();
        system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
        usize::try_from(system.total_memory()).ok().filter(|&bytes| bytes > 0).map(Room::new)
    }
    #[cfg(not(any(target_os = "macos", windows)))]
    linux::room(std::path::Path::new("/"))
}
