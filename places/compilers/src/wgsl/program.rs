//! A WGSL entry point, loaded on one device.

use std::fmt;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use taskweft_places::{
    Argument, Command, Encoder, Fault, Kind, Launch, Program, Result, Scalar, invalid,
};

use super::signature::{Signature, Uniform};

const WORD: usize = size_of::<u64>();

/// One entry point of a WGSL module, loaded on one device. It checks every launch.
pub struct WgslProgram {
    pub(crate) signature: Arc<Signature>,
    pub(crate) kind: Kind,
    /// The C text's function for that signature.
    pub(crate) program: Arc<dyn Program>,
}

impl WgslProgram {
    /// Checks the count, element types, sizes and access modes of a call. It does not look at
    /// `Argument::buffer`.
    pub fn check(&self, buffers: &[Argument], scalars: &[Scalar]) -> Result<()> {
        (self.signature.check(buffers, scalars)).map_err(|problem| self.refuse(&problem))
    }

    #[cold]
    fn refuse(&self, problem: &str) -> Fault {
        let message = format!("cannot call `{}`: {problem}", self.signature.entry);
        invalid(message)
    }
}

impl Program for WgslProgram {
    unsafe fn expand(&self, launch: Launch<'_>, encoder: &mut dyn Encoder) -> Result<()> {
        self.check(launch.buffers, launch.scalars)?;
        let signature = &*self.signature;
        let dimensions = signature.dimensions(launch.dimensions);
        let dimensions = dimensions.map_err(|problem| self.refuse(&problem))?;
        let mut buffers = SmallVec::<[Argument; 8]>::new();
        let mut scalars = SmallVec::<[Scalar; 24]>::new();
        for own in &signature.buffers {
            let (given, layout) = (&launch.buffers[own.number], &own.variable.layout);
            let (number, alignment) = (own.number, layout.alignment());
            // A buffer of these is no address, and is aligned for every type.
            if !matches!(self.kind, Kind::OpenCl | Kind::Wgpu)
                && !given.buffer.0.addr().is_multiple_of(alignment)
            {
                let problem = format!("buffer {number} is not aligned to {alignment} bytes");
                return Err(self.refuse(&problem));
            }
            buffers.push(given.clone());
            scalars.push(Scalar::new(layout.length(given.bytes) as u64));
        }
        if let Some(uniform) = signature.uniform() {
            let bytes = pack(uniform, launch.scalars);
            scalars.extend(
                bytes
                    .as_chunks::<WORD>()
                    .0
                    .iter()
                    .map(|&word| Scalar::new(u64::from_ne_bytes(word))),
            );
        }
        let launch = Launch {
            buffers: &buffers,
            scalars: &scalars,
            dimensions,
        };
        // SAFETY: these are the parameters of W2, which the checks above hold to W1 and W3. The caller
        // promises the rest.
        unsafe { encoder.encode(Command::Launch(&*self.program, launch)) }
    }
}

/// The scalars where WGSL's layout has them, in whole words.
fn pack(uniform: &Uniform, scalars: &[Scalar]) -> SmallVec<[u8; 128]> {
    let mut bytes = smallvec![0; uniform.size.next_multiple_of(WORD)];
    for ((member, offset), value) in uniform.members.iter().zip(Scalar::values(scalars)) {
        let own = bytes[*offset..][..member.layout.size].chunks_mut(WORD);
        for (part, word) in own.zip(value.words()) {
            part.copy_from_slice(&word.to_ne_bytes()[..part.len()]);
        }
    }
    bytes
}

impl fmt::Debug for WgslProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WgslProgram").field(&self.signature).finish()
    }
}
