//! How much of the host's memory this process may use.

use std::fs;
use std::path::Path;

/// Stands for "not known": no allocation can be larger.
const UNLIMITED: usize = isize::MAX as usize;

/// The bytes that the process can hope to allocate: the free memory, or its control group's limit if
/// that is lower. Where the system tells neither, the size of the address space.
pub fn available_memory() -> usize {
    capped_by_cgroup("MemAvailable:")
}

/// The machine's memory, or the control group's limit if that is lower.
pub fn total_memory() -> usize {
    capped_by_cgroup("MemTotal:")
}

fn capped_by_cgroup(label: &str) -> usize {
    let read = |path: &Path| fs::read_to_string(path).ok();
    let machine = read(Path::new("/proc/meminfo")).and_then(|text| meminfo_bytes(&text, label));
    let group = read(Path::new("/proc/self/cgroup")).and_then(|text| cgroup_limit(&text, read));
    machine.into_iter().chain(group).fold(UNLIMITED, usize::min)
}

fn meminfo_bytes(meminfo: &str, label: &str) -> Option<usize> {
    let value = meminfo.lines().find_map(|line| line.strip_prefix(label))?;
    let kibibytes: usize = value.split_whitespace().next()?.parse().ok()?;
    kibibytes.checked_mul(1024)
}

/// The lowest limit on the groups in `membership` and their ancestors. A container often sees only
/// the root of its own subtree, which the walk upwards reaches too.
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
    fn meminfo_is_in_kibibytes() {
        let text = "MemTotal:       16 kB\nMemAvailable:    3 kB\n";
        assert_eq!(meminfo_bytes(text, "MemAvailable:"), Some(3072));
    }
}
