//! One device and stream, with short forms of the trait's calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use taskweft_places::*;
use taskweft_tests::double;

/// A module that the double accepts, with the kernels that these tests use.
pub fn image(kind: Kind) -> Vec<u8> {
    if kind == Kind::Cuda {
        return b".version 8.0\n.target sm_80\n\
            .entry double_axpy(.param .u64 x, .param .u64 y, .param .u32 a, .param .u32 n) {}\n\
            .entry double_shape(.param .u64 out) {}\n.entry double_gate(.param .u64 open) {}\n\
            .entry double_trap() {}\n.entry no_twin() {}"
            .to_vec();
    }
    let mut elf = vec![0; 64];
    elf[..4].copy_from_slice(b"\x7fELF");
    elf.extend(b"double_axpy.kd\0double_shape.kd\0double_gate.kd\0double_trap.kd\0no_twin.kd\0");
    (elf[18], elf[40]) = (224, elf.len() as u8);
    elf
}

pub fn region<T>(items: &mut [T]) -> HostRegion {
    let bytes = size_of_val(items);
    HostRegion {
        address: items.as_mut_ptr().cast(),
        row_bytes: bytes,
        rows: 1,
        pitch: bytes,
    }
}

pub fn line(items: usize) -> Dimensions {
    Dimensions {
        items: [items, 1, 1],
        group: None,
        shared_bytes: 0,
    }
}

pub fn launch(
    program: &dyn Program,
    stream: &Stream,
    buffers: &[&Buffer],
    scalars: &[u32],
    dimensions: Dimensions,
) -> Result<()> {
    let argument = |buffer: &&Buffer| Argument {
        buffer: Some((*buffer).clone()),
        bytes: 4,
        element: Element::U32,
        shape: Arc::new([1]),
        reads: true,
        writes: true,
    };
    let scalar = |&value: &u32| Scalar {
        element: Element::U32,
        bytes: u64::from(value).to_le_bytes(),
    };
    let buffers: Vec<Argument> = buffers.iter().map(argument).collect();
    let scalars: Vec<Scalar> = scalars.iter().map(scalar).collect();
    unsafe {
        program.launch(
            stream,
            Launch {
                buffers: &buffers,
                scalars: &scalars,
                dimensions,
            },
        )
    }
}

#[track_caller]
pub fn assert_fault<T: std::fmt::Debug>(result: Result<T>, kind: FaultKind, text: &str) {
    let fault = result.unwrap_err();
    assert!(
        fault.kind == kind && fault.message.contains(text),
        "{fault:?}"
    );
}

pub struct Rig {
    pub device: Arc<dyn Device>,
    pub stream: Stream,
}

impl Rig {
    pub fn new(kind: Kind, index: usize) -> Self {
        let device = open(kind, index).unwrap();
        Self {
            stream: device.create_stream().unwrap(),
            device,
        }
    }

    /// Another stream of the same device.
    pub fn sibling(&self) -> Self {
        Self {
            device: Arc::clone(&self.device),
            stream: self.device.create_stream().unwrap(),
        }
    }

    pub fn load(&self, entry: &str) -> Arc<dyn Program> {
        let image = &image(self.device.info().kind);
        self.device.load(Code::Binary { image, entry }).unwrap()
    }

    pub fn record(&self) -> Event {
        self.device.record(&self.stream).unwrap()
    }

    pub fn finish(&self) {
        self.device.finish(&self.record()).unwrap();
    }

    pub fn zeros(&self, words: usize) -> Buffer {
        let buffer = self.device.allocate(&self.stream, words * 4).unwrap();
        self.finish();
        buffer
    }

    pub fn upload(&self, words: &[u32]) -> Buffer {
        let (buffer, mut words) = (self.zeros(words.len()), words.to_vec());
        unsafe {
            self.device
                .copy_in(&self.stream, region(&mut words), &buffer)
        }
        .unwrap();
        self.finish();
        buffer
    }

    pub fn download(&self, buffer: &Buffer, words: usize) -> Vec<u32> {
        let mut words = vec![u32::MAX; words];
        unsafe {
            self.device
                .copy_out(&self.stream, buffer, region(&mut words))
        }
        .unwrap();
        self.finish();
        words
    }

    /// Stalls the stream until the gate is opened. Keep the gate until the stream is past it.
    pub fn gate(&self) -> Gate {
        let (flag, program) = (self.zeros(1), self.load("double_gate"));
        launch(&*program, &self.stream, &[&flag], &[], line(1)).unwrap();
        let address = self.device.raw_buffer(&flag).unwrap().cast();
        Gate {
            address,
            _held: (flag, program),
        }
    }
}

pub struct Gate {
    address: *mut u32,
    _held: (Buffer, Arc<dyn Program>),
}

impl Gate {
    pub fn open(&self) {
        // The double's device memory is on the heap.
        unsafe { AtomicU32::from_ptr(self.address) }.store(1, Ordering::Release);
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.open();
    }
}

/// Calls the double directly, by the back end's name for the call. Every argument is a word.
pub fn raw(kind: Kind, call: &str, arguments: &[usize]) -> i32 {
    macro_rules! symbols {
        ($($need:ident $name:ident $parameters:tt -> $result:ty
            { $(cuda $cuda:ident)? $(hip $hip:ident)? })*) => {
            [$((stringify!($name), concat!($(stringify!($cuda))?), concat!($(stringify!($hip))?))),*]
        };
    }
    // Spare words are harmless in the C calling conventions of 64-bit Linux.
    type Words = unsafe extern "C" fn(
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
    ) -> i32;
    let (_, cuda, hip) = gpu_calls!(symbols)
        .into_iter()
        .find(|entry| entry.0 == call)
        .unwrap();
    let symbol = if kind == Kind::Cuda { cuda } else { hip };
    let [a, b, c, d, e, f, g, h, i, j, k] =
        std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    unsafe {
        double::attached().get::<Words>(symbol.as_bytes()).unwrap()(a, b, c, d, e, f, g, h, i, j, k)
    }
}

/// As `raw`, for a call that succeeds and gives something through its first parameter.
pub fn raw_new(kind: Kind, call: &str, arguments: &[usize]) -> usize {
    let mut made = 0usize;
    let arguments = [&[(&raw mut made).expose_provenance()], arguments].concat();
    assert_eq!(raw(kind, call, &arguments), 0, "{call}");
    made
}

/// Makes a device current, as a program that uses the driver itself would. CUDA retains it.
pub fn raw_bind(kind: Kind, index: usize) {
    assert_eq!(raw(kind, "init", &[0]), 0);
    let status = match kind {
        Kind::Cuda => raw(
            kind,
            "context_set",
            &[raw_new(kind, "context_retain", &[index])],
        ),
        _ => raw(kind, "current_device_set", &[index]),
    };
    assert_eq!(status, 0);
}

/// Undoes `raw_bind`.
pub fn raw_release(kind: Kind, index: usize) {
    if kind == Kind::Cuda {
        assert_eq!(raw(kind, "context_set", &[0]), 0);
        assert_eq!(raw(kind, "context_release", &[index]), 0);
    }
}

/// The thread's context or device.
pub fn raw_current(kind: Kind) -> usize {
    raw_new(
        kind,
        if kind == Kind::Cuda {
            "context_get"
        } else {
            "current_device_get"
        },
        &[],
    )
}
