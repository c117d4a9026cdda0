//! Passes on what kernels have for the user.

use std::io::Write;

use model::{Message, Refusal};

use super::{recorder, reporter};
use crate::records::Record;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// Hold no lock of ours.
pub fn deliver(messages: Vec<Message>) {
    for message in messages {
        match message {
            // Measured: it follows what the program has printed, and is not left in the buffer.
            // SAFETY: the C library keeps the stream for good, and the text has that length.
            Message::Stdout(text) => unsafe {
                libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout);
                libc::fflush(stdout);
            },
            Message::Stderr(text) => _ = std::io::stderr().write_all(text.as_bytes()),
            Message::Refusal(Refusal { kernel, reason }) => {
                reporter::lacks(format!(
                    "ctxcheck cannot execute the kernel {kernel}: {reason}"
                ));
                recorder::write(&Record::RefusedKernel(kernel.to_string(), reason));
            }
        }
    }
}
