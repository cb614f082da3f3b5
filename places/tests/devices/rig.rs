//! A device with a stream, and short forms of the calls that the tests make on it.

use std::sync::Arc;

use taskweft_places::*;

pub struct Rig {
    pub device: Arc<dyn Device>,
    pub stream: Stream,
}

/// Holds up a stream until it is dropped.
pub struct Gate(pub Option<Box<dyn FnOnce()>>);

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|open| open());
    }
}

impl Rig {
    pub fn new(device: Arc<dyn Device>) -> Self {
        let stream = device.create_stream().unwrap();
        Self { device, stream }
    }

    /// Another stream of the same device.
    pub fn sibling(&self) -> Self {
        Self::new(self.device.clone())
    }

    pub fn record(&self) -> Event {
        let event = self.device.record(&self.stream).unwrap();
        self.device.flush(&self.stream).unwrap();
        event
    }

    /// Ends the operation and waits for it.
    pub fn run(&self) -> Result<()> {
        self.device.finish(&self.record())
    }

    pub fn allocate(&self, words: usize) -> Buffer {
        self.device.allocate(&self.stream, words * 4).unwrap()
    }

    pub fn upload(&self, words: &[u32]) -> Buffer {
        let buffer = self.allocate(words.len());
        let region = packed(words.as_ptr().cast_mut(), words.len());
        // SAFETY: the words outlive the operation, which ends here.
        unsafe { self.device.copy_in(&self.stream, region, &buffer) }.unwrap();
        self.run().unwrap();
        buffer
    }

    pub fn download(&self, buffer: &Buffer, words: usize) -> Vec<u32> {
        let mut host = vec![u32::MAX; words];
        let region = packed(host.as_mut_ptr(), words);
        // SAFETY: the vector outlives the operation, which ends here.
        unsafe { self.device.copy_out(&self.stream, buffer, region) }.unwrap();
        self.run().unwrap();
        host
    }

    /// A kernel that sets each of the first `count` words to `word * factor + 1`.
    pub fn affine(&self) -> Arc<dyn Program> {
        let code = match self.device.info().kind {
            Kind::Cpu => crate::cpu::affine(),
            _ => crate::opencl::affine(),
        };
        self.device.load(code).unwrap()
    }

    pub fn apply(&self, affine: &dyn Program, buffer: &Buffer, count: usize, factor: u32) {
        let buffers = [words(Some(buffer), count)];
        let scalars = [scalar(count as u32), scalar(factor)];
        self.launch(affine, &buffers, &scalars, line(count))
            .unwrap();
    }

    pub fn launch(
        &self,
        program: &dyn Program,
        buffers: &[Argument],
        scalars: &[Scalar],
        dimensions: Dimensions,
    ) -> Result<()> {
        let launch = Launch {
            buffers,
            scalars,
            dimensions,
        };
        // SAFETY: the tests' kernels stay within their buffers, and the tests order their launches.
        unsafe { program.launch(&self.stream, launch) }
    }

    pub fn gate(&self) -> Gate {
        match self.device.info().kind {
            Kind::Cpu => crate::cpu::gate(self),
            _ => crate::opencl::gate(self, 0),
        }
    }
}

pub fn packed(address: *mut u32, words: usize) -> HostRegion {
    HostRegion {
        address: address.cast(),
        row_bytes: words * 4,
        rows: 1,
        pitch: words * 4,
    }
}

pub fn words(buffer: Option<&Buffer>, count: usize) -> Argument {
    Argument {
        buffer: buffer.cloned(),
        bytes: count * 4,
        element: Element::U32,
        shape: [count].into(),
        reads: true,
        writes: true,
    }
}

pub fn scalar(value: u32) -> Scalar {
    let mut bytes = [0; 8];
    bytes[..4].copy_from_slice(&value.to_ne_bytes());
    let element = Element::U32;
    Scalar { element, bytes }
}

pub fn line(items: usize) -> Dimensions {
    Dimensions {
        items: [items, 1, 1],
        group: Some([8, 1, 1]),
        shared_bytes: 0,
    }
}

#[track_caller]
pub fn assert_fault<T: std::fmt::Debug>(outcome: Result<T>, kind: FaultKind, text: &str) {
    let fault = outcome.unwrap_err();
    assert_eq!(fault.kind, kind, "{fault}");
    assert!(fault.message.contains(text), "no {text:?} in {fault}");
}
