//! Copies and fills. wgpu's own copy takes one run of whole words between two buffers, and a kernel the rest.

use std::slice;

use wgpu::BufferUsages;

use super::kernel::Kernel;
use super::memory::{Memory, USAGE};
use super::recorder::{Recorder, Step};
use crate::command::{HostRegion, Pattern, Rows};
use crate::error::{Fault, FaultKind, Result, invalid};
use crate::scalar::Scalar;

/// So many rows are each worth a copy of their own, and so are any that are this long.
const FEW_ROWS: usize = 8;
const LONG_ROW: usize = 64 << 10;
/// The kernel counts bytes in a `u32`.
const MOST_BYTES: u64 = 1 << 30;

/// Where rows lie in a buffer.
#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    buffer: &'a wgpu::Buffer,
    offset: usize,
    pitch: usize,
}

impl<'a> Side<'a> {
    /// # Safety
    /// D3 holds.
    pub unsafe fn of(rows: Rows) -> Self {
        Self {
            // SAFETY: the caller's promise.
            buffer: &unsafe { Memory::of(rows.buffer) }.buffer,
            offset: rows.offset,
            pitch: rows.pitch,
        }
    }

    fn packed(buffer: &'a wgpu::Buffer, size: Size) -> Self {
        Self {
            buffer,
            offset: 0,
            pitch: size.row_bytes,
        }
    }

    fn at(self, row: usize, column: usize) -> Self {
        let offset = self.offset + row * self.pitch + column;
        Self { offset, ..self }
    }

    fn span(self, size: Size) -> usize {
        (size.rows - 1) * self.pitch + size.row_bytes
    }
}

#[derive(Clone, Copy)]
pub(super) struct Size {
    pub row_bytes: usize,
    pub rows: usize,
}

impl Size {
    fn of(host: HostRegion) -> Self {
        Self {
            row_bytes: host.row_bytes,
            rows: host.rows,
        }
    }

    /// As one row, if no pitch leaves a gap.
    fn joined(self, pitches: [usize; 2]) -> Self {
        match pitches == [self.row_bytes; 2] {
            true => Self {
                row_bytes: self.row_bytes * self.rows,
                rows: 1,
            },
            false => self,
        }
    }

    /// Whether wgpu's own copy serves for rows at these offsets and pitches.
    fn is_plain(self, offsets: [usize; 2], pitches: [usize; 2]) -> bool {
        let Self { row_bytes, rows } = self.joined(pitches);
        let pitches = if rows > 1 { pitches[0] | pitches[1] } else { 0 };
        (offsets[0] | offsets[1] | pitches | row_bytes).is_multiple_of(4)
            && (rows <= FEW_ROWS || row_bytes >= LONG_ROW)
    }

    fn is_plain_when_packed(self, other: Side<'_>) -> bool {
        self.is_plain([0, other.offset], [self.row_bytes, other.pitch])
    }
}

/// Rows on their way to the host, in a buffer that is mapped once they are there.
pub(super) struct Download {
    pub staging: wgpu::Buffer,
    to: HostRegion,
}

fn unmapped(error: wgpu::MapRangeError) -> Fault {
    let message = format!("cannot map a staging buffer: {error}");
    Fault::new(FaultKind::Failed, message)
}

impl Download {
    /// # Safety
    /// `completed` has not passed its operation (D4).
    pub unsafe fn land(self) -> Result<()> {
        let (view, to) = (
            self.staging.get_mapped_range(..).map_err(unmapped)?,
            self.to,
        );
        for (row, bytes) in view.chunks_exact(to.row_bytes).take(to.rows).enumerate() {
            // SAFETY: the caller's promise, and this is one of the region's rows.
            unsafe { (to.address.add(row * to.pitch)).copy_from(bytes.as_ptr(), bytes.len()) };
        }
        Ok(())
    }
}

/// Holds the kernel, from its first use on.
#[derive(Default)]
pub(super) struct Copier(Option<Kernel>);

impl Copier {
    /// # Safety
    /// D4 holds.
    pub unsafe fn upload(&mut self, out: &mut Recorder, from: HostRegion, to: Side) -> Result<()> {
        let size = Size::of(from);
        let usage = match size.is_plain_when_packed(to) {
            true => BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC,
            false => USAGE,
        };
        let staging = out.context.buffer(from.bytes(), usage, true)?;
        let mut view = staging.get_mapped_range_mut(..).map_err(unmapped)?;
        for row in 0..from.rows {
            // SAFETY: the caller's promise, and this is one of the region's rows.
            let bytes = unsafe {
                slice::from_raw_parts(from.address.add(row * from.pitch), from.row_bytes)
            };
            (view.slice(row * bytes.len()..(row + 1) * bytes.len())).copy_from_slice(bytes);
        }
        drop(view);
        out.context.attempt(FaultKind::Failed, || staging.unmap())?;
        self.copy(out, Side::packed(&staging, size), to, size)
    }

    pub fn download(&mut self, out: &mut Recorder, from: Side, to: HostRegion) -> Result<Download> {
        let (size, usage) = (
            Size::of(to),
            BufferUsages::MAP_READ | BufferUsages::COPY_DST,
        );
        let staging = out.context.buffer(to.bytes(), usage, false)?;
        if size.is_plain_when_packed(from) {
            self.copy(out, from, Side::packed(&staging, size), size)?;
        } else {
            // No kernel can write to a buffer that the host maps.
            let packed = out.context.buffer(to.bytes(), USAGE, false)?;
            self.copy(out, from, Side::packed(&packed, size), size)?;
            out.steps.push(Step::Copy {
                from: (packed, 0),
                to: (staging.clone(), 0),
                bytes: staging.size(),
            });
        }
        Ok(Download { staging, to })
    }

    pub fn copy(&mut self, out: &mut Recorder, from: Side, to: Side, size: Size) -> Result<()> {
        let pitches = [from.pitch, to.pitch];
        let joined = size.joined(pitches);
        if from.buffer == to.buffer || !size.is_plain([from.offset, to.offset], pitches) {
            return self.by_kernel(out, from, to, joined, None);
        }
        let start = |side: Side<'_>, row| (side.buffer.clone(), side.at(row, 0).offset as u64);
        out.steps.extend((0..joined.rows).map(|row| Step::Copy {
            from: start(from, row),
            to: start(to, row),
            bytes: joined.row_bytes as u64,
        }));
        Ok(())
    }

    /// Fills the first row, which is as long as its pitch.
    pub fn fill(&mut self, out: &mut Recorder, to: Side, value: Pattern) -> Result<()> {
        let (row_bytes, rows) = (to.pitch, 1);
        self.by_kernel(out, to, to, Size { row_bytes, rows }, Some(value))
    }

    fn kernel(&mut self, out: &Recorder) -> Result<&Kernel> {
        let kernel = self.0.take().map_or_else(
            || {
                let module = wgpu::naga::front::wgsl::parse_str(include_str!("copy.wgsl"));
                Kernel::new(
                    &out.context,
                    &module.map_err(|why| invalid(why.to_string()))?,
                )
            },
            Ok,
        );
        Ok(self.0.insert(kernel?))
    }

    /// Halves the work until a launch of it is within the device's limits.
    fn by_kernel(
        &mut self,
        out: &mut Recorder,
        from: Side,
        to: Side,
        size: Size,
        fill: Option<Pattern>,
    ) -> Result<()> {
        let (limits, kernel) = (&out.context.limits, self.kernel(out)?);
        let align = limits.min_storage_buffer_offset_alignment as usize;
        let most_bytes = limits.max_storage_buffer_binding_size.min(MOST_BYTES) as usize & !3;
        let most_groups = limits.max_compute_workgroups_per_dimension as usize;
        // A row may start at the last byte of a word.
        let words = (size.row_bytes + 3).div_ceil(4);
        let items = words * size.rows;
        let windows = [from, to].map(|side| {
            let before = side.offset % align;
            (side.buffer, side.offset - before, before + side.span(size))
        });
        if items.div_ceil(kernel.group[0] as usize) <= most_groups
            && windows.iter().all(|window| window.2 <= most_bytes)
        {
            let pattern = fill.map_or(0, |value| u32::from_ne_bytes(value.word()));
            let scalars = [
                [from.offset % align, from.pitch],
                [to.offset % align, to.pitch],
                [size.row_bytes, size.rows],
                [words, usize::from(fill.is_some())],
                [pattern as usize, 0],
            ];
            let scalars = scalars.map(|pair| Scalar::new(pair.map(|value| value as u32)));
            return out.launch_once(kernel, &windows, &scalars, items);
        }
        let (mut first, mut second) = (size, size);
        let (row, column) = if size.rows > 1 {
            (first.rows, second.rows) = (size.rows / 2, size.rows.div_ceil(2));
            (first.rows, 0)
        } else if size.row_bytes > 1 {
            (first.row_bytes, second.row_bytes) = (size.row_bytes / 2, size.row_bytes.div_ceil(2));
            (0, first.row_bytes)
        } else {
            return Err(invalid("the device's limits leave no room for a copy"));
        };
        self.by_kernel(out, from, to, first, fill)?;
        self.by_kernel(out, from.at(row, column), to.at(row, column), second, fill)
    }
}
