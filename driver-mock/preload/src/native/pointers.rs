//! Pointer arguments. Only C callers make these, and CUDA's contract is that each is null or
//! valid for the call, so the bodies that take them need no `unsafe`.

use std::ffi::{CStr, c_char};

use super::Result;
use model::Status;

/// Where a result goes.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    pub const NULL: Self = Self(std::ptr::null_mut());

    /// # Safety
    /// The program gave this address as a place for such a result.
    pub unsafe fn at(address: u64) -> Self {
        Self(address as *mut T)
    }

    pub fn as_ptr(&self) -> *mut T {
        self.0
    }

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// Stores a result. A null pointer is refused before `make` can have any effect.
    pub fn fill(&self, make: impl FnOnce() -> Result<T>) -> Result {
        if self.is_null() {
            return Err(Status::INVALID_VALUE);
        }
        self.offer(make()?);
        Ok(())
    }

    pub fn set(&self, value: T) -> Result {
        self.fill(|| Ok(value))
    }

    /// Stores a result that the caller may not want.
    pub fn offer(&self, value: T) {
        if !self.is_null() {
            // SAFETY: see the module's comment.
            unsafe { self.0.write_unaligned(value) }
        }
    }

    /// Stores an array, for which the caller has said that there is room.
    pub fn set_all(&self, values: &[T]) -> Result {
        if self.is_null() {
            return Err(Status::INVALID_VALUE);
        }
        // SAFETY: see the module's comment.
        unsafe { self.0.copy_from(values.as_ptr(), values.len()) };
        Ok(())
    }

    /// What an argument that goes both ways holds on entry.
    pub fn get(&self) -> Result<T>
    where
        T: Copy,
    {
        In(self.0).get()
    }
}

impl Out<u8> {
    /// Stores a C string, cut to fit in `room` bytes.
    pub fn set_text(&self, text: &str, room: i32) -> Result {
        let room = usize::try_from(room.saturating_sub(1)).or(Err(Status::INVALID_VALUE))?;
        let bytes: Vec<u8> = text.bytes().take(room).chain([0]).collect();
        self.set_all(&bytes)
    }
}

/// Where a result goes whose type depends on another argument.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct AnyOut(*mut u8);

impl AnyOut {
    pub fn of<T>(self) -> Out<T> {
        Out(self.0.cast())
    }
}

/// A value or array to read.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct In<T>(*const T);

// SAFETY: it is only read, and is kept only while its caller keeps the data.
unsafe impl<T> Send for In<T> {}

impl<T: Copy> In<T> {
    pub const NULL: Self = Self(std::ptr::null());

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn address(self) -> usize {
        self.0 as usize
    }

    /// For a result that points at data of the model's, which stays for as long as CUDA promises.
    pub fn of(values: &[T]) -> Self {
        Self(values.as_ptr())
    }

    /// What lies after `count` of them, in a struct that has more.
    pub fn skip(self, count: usize) -> Self {
        Self(self.0.wrapping_add(count))
    }

    pub fn cast<U>(self) -> In<U> {
        In(self.0.cast())
    }

    pub fn get(self) -> Result<T> {
        self.at(0)
    }

    /// One element of an array that the caller has said is long enough.
    pub fn at(self, index: usize) -> Result<T> {
        if self.is_null() {
            return Err(Status::INVALID_VALUE);
        }
        // SAFETY: see the module's comment.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }

    /// Decodes an array, and reads no further than its first bad element.
    pub fn decode_all<U>(self, count: usize, decode: impl Fn(T) -> Result<U>) -> Result<Vec<U>> {
        (0..count).map(|index| decode(self.at(index)?)).collect()
    }
}

impl In<u8> {
    pub fn bytes(&self, length: usize) -> Result<&[u8]> {
        self.get()?;
        // SAFETY: see the module's comment; the length is the caller's, or the data's own.
        Ok(unsafe { std::slice::from_raw_parts(self.0, length) })
    }

    /// The bytes before the first zero.
    pub fn c_bytes(&self) -> Result<&[u8]> {
        self.get()?;
        // SAFETY: see the module's comment.
        Ok(unsafe { CStr::from_ptr(self.0.cast::<c_char>()) }.to_bytes())
    }

    pub fn text(&self) -> Result<&str> {
        str::from_utf8(self.c_bytes()?).or(Err(Status::INVALID_VALUE))
    }
}
