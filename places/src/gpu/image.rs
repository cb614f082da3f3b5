//! A module's bytes, in the form that a driver reads.
//!
//! Drivers take no length. They read text up to a NUL, and a binary as far as its own tables say,
//! so a file that was cut short has to be caught here.

use std::ptr;

use super::abi::c_void;
use crate::error::{Fault, FaultKind, Result};

/// A copy that is aligned for a binary and ends in a NUL.
#[derive(Debug)]
pub(super) struct Image(Vec<u64>);

impl Image {
    pub fn new(bytes: &[u8]) -> Result<Self> {
        if bytes.is_empty() || extent(bytes).is_none_or(|end| end > bytes.len() as u64) {
            let message = format!("the module of {} bytes is cut short", bytes.len());
            return Err(Fault::new(FaultKind::Compile, message));
        }
        let mut words = vec![0u64; bytes.len() / 8 + 1];
        // SAFETY: `words` is new, and longer than `bytes`.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), words.as_mut_ptr().cast(), bytes.len()) };
        Ok(Self(words))
    }

    pub fn as_ptr(&self) -> *const c_void {
        self.0.as_ptr().cast()
    }
}

/// How far the image says that it reaches, or `None` if even that is missing.
fn extent(image: &[u8]) -> Option<u64> {
    const OFFLOAD_BUNDLE: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
    const FAT_BINARY: &[u8] = &0xba55_ed50_u32.to_le_bytes();

    let field = |at: usize, bytes: usize| {
        let field = image.get(at..at.checked_add(bytes)?)?;
        Some(
            field
                .iter()
                .rfold(0, |value, &byte| value << 8 | u64::from(byte)),
        )
    };
    if image.starts_with(b"\x7fELF") {
        // The offset, entry size and entry count of the program and section header tables.
        let programs = field(32, 8)?.checked_add(field(54, 2)? * field(56, 2)?)?;
        let sections = field(40, 8)?.checked_add(field(58, 2)? * field(60, 2)?)?;
        Some(programs.max(sections))
    } else if image.starts_with(FAT_BINARY) {
        field(6, 2)?.checked_add(field(8, 8)?)
    } else if image.starts_with(OFFLOAD_BUNDLE) {
        // A count, and then each entry's offset, size, name length and name.
        let (mut at, mut end) = (OFFLOAD_BUNDLE.len() + 8, 0);
        for _ in 0..field(OFFLOAD_BUNDLE.len(), 8)? {
            end = field(at, 8)?.checked_add(field(at + 8, 8)?)?.max(end);
            at = (at + 24).checked_add(usize::try_from(field(at + 16, 8)?).ok()?)?;
        }
        Some(end.max(at as u64))
    } else {
        Some(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cut_of_a_binary_is_refused() {
        let mut elf = vec![0; 192];
        elf[..4].copy_from_slice(b"\x7fELF");
        (elf[40], elf[58], elf[60]) = (64, 64, 2);
        let mut fat = vec![0; 48];
        fat[..9].copy_from_slice(&[0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0, 32]);
        let mut bundle = b"__CLANG_OFFLOAD_BUNDLE__".to_vec();
        bundle.extend(
            [1u64, 64, 8, 8, 0, 0]
                .iter()
                .flat_map(|word| word.to_le_bytes()),
        );
        for (image, magic) in [(elf, 4), (fat, 4), (bundle, 24)] {
            assert!(Image::new(&image).is_ok());
            assert!((magic..image.len()).all(|cut| Image::new(&image[..cut]).is_err()));
        }
    }
}
