//! A device for tests, and a short way to run a kernel on it.

#![allow(dead_code, reason = "each test uses a part")]

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ctxcheck_ptx::{Access, Device, Execution, Fault, Launch, Module, Progress, Region};

#[derive(Default)]
pub struct TestDevice {
    regions: Mutex<BTreeMap<u64, Option<Region>>>,
    pub printed: Mutex<Vec<u8>>,
}

impl TestDevice {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    pub fn allocate(&self, size: usize) -> Region {
        let mut regions = self.regions.lock().unwrap();
        let address = 0x4000_0000_0000 + ((regions.len() as u64) << 32);
        let region = Region::zeroed(address, size as u64);
        regions.insert(address, Some(region.clone()));
        region
    }

    pub fn upload(&self, bytes: &[u8]) -> Region {
        let region = self.allocate(bytes.len());
        region.write(0, bytes);
        region
    }

    /// Gives the module's variables memory and their initial values.
    pub fn load(&self, module: &Module) -> Vec<u64> {
        let variables = module.variables().iter();
        let regions: Vec<_> = variables
            .map(|it| self.allocate(it.size as usize))
            .collect();
        let addresses: Vec<_> = regions.iter().map(|it| it.span().start).collect();
        for (index, region) in regions.iter().enumerate() {
            region.write(0, &module.initial_value(index, &addresses).unwrap());
        }
        addresses
    }

    /// Starts the kernel `k` of a module.
    pub fn start(self: &Arc<Self>, ptx: &str, mut launch: Launch) -> Execution {
        let module = Module::parse(ptx.into());
        launch.variables = self.load(&module);
        Execution::new(module.kernel("k").unwrap(), launch, self.clone())
    }

    /// Runs the kernel `k` of a module to its end.
    pub fn run(self: &Arc<Self>, ptx: &str, launch: Launch) -> Result<Vec<Access>, Box<Fault>> {
        let mut execution = self.start(ptx, launch);
        let deadline = Instant::now() + Duration::from_secs(120);
        assert_eq!(execution.run(Some(deadline))?, Progress::Finished);
        Ok(execution.into_accesses())
    }
}

impl Device for TestDevice {
    fn region(&self, address: u64) -> Option<Region> {
        let regions = self.regions.lock().unwrap();
        regions.range(..=address).next_back()?.1.clone()
    }

    fn print(&self, text: &[u8]) {
        self.printed.lock().unwrap().extend(text);
    }

    fn malloc(&self, size: u64) -> Option<u64> {
        (size <= 8 << 20).then(|| self.allocate(size as usize).span().start)
    }

    fn free(&self, address: u64) -> bool {
        let mut regions = self.regions.lock().unwrap();
        regions.get_mut(&address).and_then(Option::take).is_some()
    }
}

/// The parameters of a kernel that takes a pointer to each region.
pub fn pointers(regions: &[&Region]) -> Vec<u8> {
    let addresses = regions.iter().map(|it| it.span().start);
    addresses.flat_map(u64::to_le_bytes).collect()
}

pub fn words(region: &Region) -> Vec<u32> {
    let bytes = region.read();
    let words = bytes.as_chunks().0.iter();
    words.copied().map(u32::from_le_bytes).collect()
}
