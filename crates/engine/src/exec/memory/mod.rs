//! The system's memory: how much the process may use, and large blocks of it.

#[cfg(not(any(target_os = "macos", windows)))]
mod linux;

use memmap2::MmapMut;

/// Zeros that take up memory only once they are written, and go back to the system when dropped.
pub(crate) fn fresh(bytes: usize) -> crate::types::Result<MmapMut> {
    let block = MmapMut::map_anon(bytes).map_err(crate::types::Error::System)?;
    // Huge pages make reads faster and faults rarer, where the system grants them.
    #[cfg(target_os = "linux")]
    let _ = block.advise(memmap2::Advice::HugePage);
    Ok(block)
}

/// The bytes that a model may take if it is loaded now, where the system says.
///
/// On Linux, that is what is free or reclaimable within every cgroup limit above this process; the
/// mapped files of models that are loaded already count as reclaimable. On macOS and Windows it is
/// the installed memory: they compress and swap to make room, so what is free at one moment would
/// refuse models that run well.
pub fn available_memory() -> Option<usize> {
    #[cfg(any(target_os = "macos", windows))]
    {
        let mut system = sysinfo::System::new();
        system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
        usize::try_from(system.total_memory()).ok().filter(|&bytes| bytes > 0)
    }
    #[cfg(not(any(target_os = "macos", windows)))]
    linux::available(std::path::Path::new("/"))
}
