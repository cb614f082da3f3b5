//! How much of the host's memory this process may use.

use std::fs;
use std::path::Path;

use sysinfo::{MemoryRefreshKind, System};

/// Stands for "not known": no allocation can be larger.
const UNLIMITED: usize = isize::MAX as usize;

/// The bytes that the process can hope to allocate: the free memory, or its control group's limit if
/// that is lower. Where the system tells neither, the size of the address space.
pub fn available_memory() -> usize {
    // On macOS, `System::available_memory` subtracts compressed pages, and is often zero.
    capped_by_cgroup(|system| system.total_memory().saturating_sub(system.used_memory()))
}

/// The machine's memory, or the control group's limit if that is lower.
pub fn total_memory() -> usize {
    capped_by_cgroup(System::total_memory)
}

fn capped_by_cgroup(amount: fn(&System) -> u64) -> usize {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let machine = usize::try_from(amount(&system)).ok();
    let machine = machine.filter(|_| system.total_memory() > 0);
    let read = |path: &Path| fs::read_to_string(path).ok();
    let group = read(Path::new("/proc/self/cgroup")).and_then(|text| cgroup_limit(&text, read));
    machine.into_iter().chain(group).fold(UNLIMITED, usize::min)
}

/// The lowest limit on the groups in `membership` and their ancestors. A container often sees only
/// the root of its own subtree, which the walk upwards reaches too. `sysinfo` reads that root alone.
fn cgroup_limit(membership: &str, read: impl Fn(&Path) -> Option<String>) -> Option<usize> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = if controllers.is_empty() {
            ("/sys/fs/cgroup", "memory.max")
        } else if controllers.split(',').any(|name| name == "memory") {
            ("/sys/fs/cgroup/memory", "memory.limit_in_bytes")
        } else {
            return None;
        };
        Path::new(group.trim_start_matches('/'))
            .ancestors()
            .filter_map(|group| read(&Path::new(root).join(group).join(file)))
            .filter_map(|text| text.trim().parse::<usize>().ok())
            .min()
    };
    membership.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(membership: &str, files: &[(&str, &str)]) -> Option<usize> {
        cgroup_limit(membership, |path| {
            let found = files.iter().find(|(name, _)| Path::new(name) == path);
            found.map(|(_, text)| text.to_string())
        })
    }

    #[test]
    fn the_lowest_limit_among_the_ancestors_counts() {
        let files = [
            ("/sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("/sys/fs/cgroup/a/memory.max", "4096\n"),
            ("/sys/fs/cgroup/memory.max", "8192\n"),
        ];
        assert_eq!(limit("0::/a/b\n", &files), Some(4096));
        assert_eq!(limit("0::/hidden\n", &files), Some(8192));
        assert_eq!(limit("0::/a/b\n", &files[..1]), None);
    }

    #[test]
    fn version_1_uses_the_memory_controller() {
        let files = [("/sys/fs/cgroup/memory/job/memory.limit_in_bytes", "512\n")];
        assert_eq!(limit("5:cpu:/x\n4:memory:/job\n", &files), Some(512));
        assert_eq!(limit("5:cpu:/job\n", &files), None);
    }

    #[test]
    fn the_system_tells_its_memory() {
        assert!((1 << 20..UNLIMITED).contains(&total_memory()));
        assert!((1..=total_memory()).contains(&available_memory()));
    }
}
