//! Any line from a host is read or refused, and what is read can be written and read again.

#![no_main]

libfuzzer_sys::fuzz_target!(|line: &[u8]| ctxcheck::subject::read_any_line(line));
