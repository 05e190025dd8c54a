//! How much freed memory glibc's allocator keeps. With another C library these do nothing.

/// Keeps freed buffers in one heap for reuse. By default each chunk of a stream would be mapped,
/// faulted in and unmapped, which under gVisor costs more than moving it.
pub fn keep_freed_memory() {
    tune(1, 32 << 20);
}

/// Keeps one heap for each core, and bounds the free memory at the top of each, which
/// [`release_freed_memory`] does not reach. By default there are eight for each core, which fill one by
/// one as threads come and go, and that bound grows to twice the largest buffer that was ever freed.
/// Call it before any thread starts.
pub fn bound_freed_memory() {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    tune(cores.try_into().unwrap_or(i32::MAX), 4 << 20);
}

/// Hands back the free memory that the allocator has kept so far.
pub fn release_freed_memory() {
    // SAFETY: this touches only memory that is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Fixing one threshold stops the other from adapting, so the size from which a buffer gets a mapping
/// of its own is set too.
#[cfg_attr(not(target_env = "gnu"), allow(unused_variables))]
fn tune(most_heaps: i32, kept_bytes: i32) {
    // SAFETY: these only set the allocator's thresholds.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, most_heaps);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 8 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, kept_bytes);
    }
}
