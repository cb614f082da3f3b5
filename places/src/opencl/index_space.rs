//! Turns an index space into the ranges that are enqueued.
//!
//! With no group given, a driver chooses one that divides the items, so a prime count gets groups of one.
//! Rounding up would mend that, but OpenCL kernels often rely on their exact count. So such a launch is cut
//! in two: whole groups, and then one group of the rest, at an offset.

use std::ptr;

use super::api::*;
use super::object::{Object, property, value};
use super::platform::Id;
use crate::error::{Result, invalid};
use crate::launch::Dimensions;

/// A group of fewer items leaves lanes idle.
const SMALLEST_GROUP: usize = 32;
/// The largest that is chosen here.
const LARGEST_GROUP: usize = 256;

/// The arguments of one `clEnqueueNDRangeKernel`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Range {
    pub axes: u32,
    pub offset: Option<[usize; 3]>,
    pub items: [usize; 3],
    pub group: Option<[usize; 3]>,
}

impl Range {
    pub fn offset_or_null(&self) -> *const usize {
        self.offset
            .as_ref()
            .map_or(ptr::null(), |axes| axes.as_ptr())
    }

    pub fn group_or_null(&self) -> *const usize {
        self.group
            .as_ref()
            .map_or(ptr::null(), |axes| axes.as_ptr())
    }
}

/// The groups that a kernel allows on its device.
pub(super) struct Groups {
    /// What `reqd_work_group_size` demands.
    required: Option<[usize; 3]>,
    /// Of those that lie along one axis.
    largest: [usize; 3],
    /// The kernel cannot tell a launch in two ranges from one.
    divisible: bool,
}

/// Whether this source or option may call a function whose result would tell of a cut, or have a group's
/// items work together, which counts on groups of one size. Text that is included or pasted together may
/// call any.
pub(super) fn sees_whole_launch(text: &[u8]) -> bool {
    const SIGNS: [&str; 13] = [
        "get_global_size",
        "get_global_offset",
        "get_global_linear_id",
        "get_num_groups",
        "get_group_id",
        "get_enqueued_",
        "get_local_id",
        "get_local_linear_id",
        "barrier",
        "work_group_",
        "sub_group_",
        "include",
        "##",
    ];
    let text = String::from_utf8_lossy(text);
    SIGNS.iter().any(|sign| text.contains(sign))
}

impl Groups {
    pub fn of(api: &Api, kernel: &Object, device: Id, divisible: bool) -> Result<Self> {
        // SAFETY: the kernel and the device are live, and `value` passes a place of that size.
        let query = |name, size, place| unsafe {
            (api.clGetKernelWorkGroupInfo)(
                kernel.raw(),
                device.0,
                name,
                size,
                place,
                ptr::null_mut(),
            )
        };
        // SAFETY: these are the properties' types. Devices have three axes, but for custom ones.
        let (required, in_all, by_axis): ([usize; 3], usize, [usize; 3]) = unsafe {
            (
                value(|size, place| query(CL_KERNEL_COMPILE_WORK_GROUP_SIZE, size, place))?,
                value(|size, place| query(CL_KERNEL_WORK_GROUP_SIZE, size, place))?,
                property(api.clGetDeviceInfo, device.0, CL_DEVICE_MAX_WORK_ITEM_SIZES)
                    .unwrap_or([1; 3]),
            )
        };
        Ok(Self {
            required: (!required.contains(&0)).then_some(required),
            largest: by_axis.map(|limit| limit.min(in_all).min(LARGEST_GROUP)),
            divisible,
        })
    }

    /// None for an empty index space. Only a group that was asked for rounds the items up.
    #[inline]
    pub fn ranges(&self, dimensions: Dimensions) -> Result<[Option<Range>; 2]> {
        let mut items = dimensions.items;
        if items.contains(&0) {
            return Ok([None; 2]);
        }
        // A single item leaves the driver no group to choose, so it is spared the search.
        let single = (items == [1; 3]).then_some([1; 3]);
        let group = dimensions.group.or(self.required).or(single);
        for (items, size) in items.iter_mut().zip(group.unwrap_or([1; 3])) {
            *items = (items.checked_next_multiple_of(size)).ok_or_else(|| {
                let message = format!("{items} items do not form groups of {size}");
                invalid(message)
            })?;
        }
        let axes = match self.required {
            Some(_) => 3,
            None => 1 + items.iter().rposition(|&items| items > 1).unwrap_or(0) as u32,
        };
        let whole = Range {
            axes,
            offset: None,
            items,
            group,
        };
        Ok(match group {
            Some(_) => [Some(whole), None],
            None => self.choose(whole),
        })
    }

    /// Groups along the first long axis, unless the driver has a good choice there.
    fn choose(&self, whole: Range) -> [Option<Range>; 2] {
        let axis = (whole.items.iter())
            .position(|&items| items >= SMALLEST_GROUP)
            .unwrap_or(0);
        let (count, largest) = (whole.items[axis], self.largest[axis]);
        if count <= largest || count.is_multiple_of(SMALLEST_GROUP) || largest < SMALLEST_GROUP {
            return [Some(whole), None];
        }
        let part = |first: usize, count: usize, size: usize| {
            let (mut offset, mut items, mut group) = ([0; 3], whole.items, [1; 3]);
            (offset[axis], items[axis], group[axis]) = (first, count, size);
            Some(Range {
                offset: (first > 0).then_some(offset),
                items,
                group: Some(group),
                ..whole
            })
        };
        match (SMALLEST_GROUP..=largest).rfind(|&size| count.is_multiple_of(size)) {
            Some(size) => [part(0, count, size), None],
            None if self.divisible => {
                // The last whole group joins the rest, so that the rest is never a small group.
                let size = largest / 2;
                let rest = size + count % size;
                [part(0, count - rest, size), part(count - rest, rest, rest)]
            }
            None => [Some(whole), None],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(items: [usize; 3], largest: usize, divisible: bool) -> Vec<Range> {
        let groups = Groups {
            required: None,
            largest: [largest; 3],
            divisible,
        };
        let dimensions = Dimensions {
            items,
            group: None,
            shared_bytes: 0,
        };
        groups
            .ranges(dimensions)
            .unwrap()
            .into_iter()
            .flatten()
            .collect()
    }

    #[test]
    fn every_count_is_covered_exactly_by_groups_that_fit() {
        for (largest, count) in [64, 100, 256]
            .into_iter()
            .flat_map(|largest| (1..3000).map(move |count| (largest, count)))
        {
            let mut next = 0;
            for range in ranges([3, count, 1], largest, true) {
                assert_eq!(range.offset.unwrap_or_default(), [0, next, 0]);
                next += range.items[1];
                match range.group {
                    Some([_, size, _]) => {
                        assert!((SMALLEST_GROUP..=largest).contains(&size), "{range:?}");
                        assert!(range.items[1].is_multiple_of(size), "{range:?}");
                    }
                    None => assert!(count <= largest || count.is_multiple_of(SMALLEST_GROUP)),
                }
            }
            assert_eq!(next, count);
        }
    }

    #[test]
    fn a_kernel_that_could_tell_is_never_cut() {
        let groups = |count| -> Vec<_> {
            ranges([count, 1, 1], 256, false)
                .iter()
                .map(|range| range.group)
                .collect()
        };
        assert_eq!(groups(100_003), [None]);
        assert_eq!(groups(10_000), [Some([250, 1, 1])]);
    }
}
