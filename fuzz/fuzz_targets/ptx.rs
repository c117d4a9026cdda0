//! Any bytes, as PTX and as a fat binary. Each kernel is also decoded, and executed for a moment.

#![no_main]

use std::sync::Arc;
use std::time::{Duration, Instant};

use ptx::{Device, Execution, Launch, Module, Region, fatbin};

const ADDRESS: u64 = 0x4000_0000_0000;

struct OneRegion(Region);

impl Device for OneRegion {
    fn region(&self, _: u64) -> Option<Region> {
        Some(self.0.clone())
    }

    fn print(&self, _: &[u8]) {}

    fn malloc(&self, _: u64) -> Option<u64> {
        Some(ADDRESS)
    }

    fn free(&self, address: u64) -> bool {
        address == ADDRESS
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = fatbin::text(bytes).unwrap_or_else(|| String::from_utf8_lossy(bytes).into());
    let module = Module::parse(text);
    let addresses = vec![ADDRESS; module.variables().len()];
    for (index, variable) in module.variables().iter().enumerate() {
        let value = module.initial_value(index, &addresses).unwrap_or_default();
        assert!(value.len() as u64 <= variable.size);
    }
    let names = module.kernel_names().take(4);
    for kernel in names.filter_map(|name| module.kernel(name).ok()) {
        let parameters = &kernel.parameters;
        assert!(parameters.is_sorted_by(|one, next| one.end <= next.start));
        for pointer in &kernel.pointers {
            let mut parameters = parameters.iter();
            assert!(
                parameters.any(|it| it.start <= pointer.offset && pointer.offset + 8 <= it.end)
            );
        }
        let launch = Launch {
            shared_bytes: 4096,
            variables: addresses.clone(),
            ..Launch::new([2, 1, 1], [40, 1, 1], ADDRESS.to_le_bytes().repeat(8))
        };
        let region = Region::zeroed(ADDRESS, 1 << 16);
        let mut execution = Execution::new(kernel, launch, Arc::new(OneRegion(region.clone())));
        _ = execution.run(Some(Instant::now() + Duration::from_millis(2)));
        for bytes in execution.into_accesses().iter().map(|it| it.bytes.span()) {
            assert!(region.span().start <= bytes.start && bytes.end <= region.span().end);
        }
    }
});
