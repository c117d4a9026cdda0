//! Any bytes, as PTX and as a fat binary.

#![no_main]

use ptx::fatbin;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = fatbin::text(bytes).unwrap_or_else(|| String::from_utf8_lossy(bytes).into());
    for kernel in ptx::Module::parse(&text).kernels.into_values().flatten() {
        assert!(
            kernel
                .parameters
                .is_sorted_by(|one, next| one.end <= next.start)
        );
        for pointer in &kernel.pointers {
            let mut parameters = kernel.parameters.iter();
            assert!(
                parameters
                    .any(|bytes| bytes.start <= pointer.offset && pointer.offset + 8 <= bytes.end)
            );
        }
    }
});
