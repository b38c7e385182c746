//! A file of `/proc` that stays open. A program that closes all descriptors may reuse its number.

use opmeter_sdk::{Context, Result};
use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::unix::fs::{FileExt, MetadataExt};

pub struct ProcFile {
    path: &'static str,
    file: ManuallyDrop<File>,
    /// Its device and inode.
    identity: (u64, u64),
}

fn identity(file: &File) -> std::io::Result<(u64, u64)> {
    file.metadata().map(|about| (about.dev(), about.ino()))
}

impl ProcFile {
    pub fn open(path: &'static str) -> Result<Self> {
        let file = File::open(path)?;
        Ok(Self { path, identity: identity(&file)?, file: ManuallyDrop::new(file) })
    }

    fn is_still_open(&self) -> bool {
        identity(&self.file).is_ok_and(|now| now == self.identity)
    }

    pub fn reopen_if_closed(&mut self) -> Result<()> {
        if !self.is_still_open() {
            // The new file may get the old number, which must then not be closed.
            std::mem::forget(std::mem::replace(self, Self::open(self.path)?));
        }
        Ok(())
    }

    /// Its first two numbers. The bytes read are added to `own_bytes`.
    pub fn two_numbers(&self, own_bytes: &mut u64) -> Result<[u64; 2]> {
        let mut buffer = [0; 256];
        let length = self.file.read_at(&mut buffer, 0)?;
        *own_bytes += length as u64;
        let mut numbers =
            std::str::from_utf8(&buffer[..length])?.split_whitespace().filter_map(|word| word.parse().ok());
        numbers.next().zip(numbers.next()).map(Into::into).context("a file of /proc has an unknown format")
    }
}

impl Drop for ProcFile {
    fn drop(&mut self) {
        if self.is_still_open() {
            // SAFETY: the file is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}
