//! A kernel's attributes. They come from its PTX where that can be read.

use crate::attributes::{MAX_SHARED_MEMORY_PER_BLOCK, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN};
use crate::kernel::refuse_null_handle;
use crate::{Device, Function, Model, Result, Status, ThreadId, require};

pub(crate) const MAX_THREADS: u32 = 0;
pub(crate) const STATIC_SHARED_BYTES: u32 = 1;
const CONSTANT_BYTES: u32 = 2;
const LOCAL_BYTES: u32 = 3;
const PTX_VERSION: u32 = 5;
pub(crate) const MAX_DYNAMIC_SHARED_BYTES: u32 = 8;
pub(crate) const CARVEOUT_PERCENT: u32 = 9;
const NEEDS_CLUSTER_SIZE: u32 = 10;
pub(crate) const CLUSTER_WIDTH: u32 = 11;
const CLUSTER_DEPTH: u32 = 13;
pub(crate) const NON_PORTABLE_CLUSTERS: u32 = 14;
const CLUSTER_POLICY: u32 = 15;
pub(crate) const SETTABLE: std::ops::RangeInclusive<u32> =
    MAX_DYNAMIC_SHARED_BYTES..=CLUSTER_POLICY;
/// Each `CUfunction_attribute` of a small kernel. Measured.
const SMALL_KERNEL: [i32; 16] = [1024, 0, 0, 0, 4, 90, 90, 0, 49152, -1, 0, 0, 0, 0, 0, 0];

impl Model {
    /// The device whose attributes a call means if it names none: the function's, or the current one.
    pub fn function_device(&self, thread: ThreadId, function: Function) -> Device {
        let own = self
            .functions
            .get(function)
            .and_then(|it| it.kernel.context);
        own.map_or_else(
            || self.runtime_device(thread),
            |it| self.contexts[it].device,
        )
    }

    /// `cuFuncGetAttribute` and `cuKernelGetAttribute`. Measured, but for the count of registers.
    pub fn function_attribute(
        &self,
        function: Function,
        device: Device,
        attribute: u32,
    ) -> Result<i32> {
        refuse_null_handle(function.0)?;
        let state = self.function(function)?;
        self.device(device)?;
        // Docs: what is set for a library's kernel holds for its functions, unless they have their own.
        let inherited = state.library_kernel.and_then(|it| self.functions.get(it));
        let mut set = state
            .attributes
            .iter()
            .chain(inherited.into_iter().flat_map(|it| &it.attributes));
        if let Some((_, value)) = set.find(|(key, _)| *key == (device, attribute)) {
            return Ok(*value);
        }
        let usual = *SMALL_KERNEL
            .get(attribute as usize)
            .ok_or(Status::INVALID_VALUE)?;
        let (Ok(kernel), Some(ptx)) = (&state.kernel.code, &self.modules[state.kernel.module].ptx)
        else {
            return Ok(usual);
        };
        let value = match attribute {
            MAX_THREADS => {
                let sizes = kernel.max_threads.unwrap_or([u32::MAX; 3]).map(u64::from);
                sizes
                    .into_iter()
                    .fold(1, u64::saturating_mul)
                    .min(usual as u64)
            }
            STATIC_SHARED_BYTES => kernel.shared_bytes,
            CONSTANT_BYTES => {
                let constants = ptx.module.variables().iter().filter(|it| it.is_constant);
                constants.map(|it| it.size).fold(0, u64::saturating_add)
            }
            LOCAL_BYTES => kernel.local_bytes,
            // CUB picks the sizes of its tiles by this, so it must be that of the code that runs.
            PTX_VERSION => kernel.target.into(),
            MAX_DYNAMIC_SHARED_BYTES => self
                .most_shared_bytes(MAX_SHARED_MEMORY_PER_BLOCK)
                .saturating_sub(kernel.shared_bytes),
            NEEDS_CLUSTER_SIZE => kernel.cluster.is_some().into(),
            CLUSTER_WIDTH..=CLUSTER_DEPTH => {
                kernel.cluster.unwrap_or_default()[(attribute - CLUSTER_WIDTH) as usize].into()
            }
            _ => return Ok(usual),
        };
        Ok(value.try_into().unwrap_or(i32::MAX))
    }

    fn most_shared_bytes(&self, limit: u32) -> u64 {
        let each = self
            .devices
            .iter()
            .filter_map(|it| it.spec.attribute(limit));
        each.max().unwrap_or(0) as u64
    }

    /// `cuFuncSetCacheConfig`: a hint that shows only in occupancy.
    pub fn function_set_cache_preference(
        &mut self,
        function: Function,
        preference: u32,
    ) -> Result<()> {
        self.function(function)?;
        require(preference <= 3, Status::INVALID_VALUE)?;
        self.functions[function].cache_preference = preference;
        Ok(())
    }

    /// `cuFuncSetAttribute` and `cuKernelSetAttribute`. Docs: it holds for one device.
    pub fn function_set_attribute(
        &mut self,
        function: Function,
        device: Device,
        attribute: u32,
        value: i32,
    ) -> Result<()> {
        let fixed = self
            .function(function)?
            .kernel
            .code
            .as_ref()
            .map_or(0, |it| it.shared_bytes);
        self.device(device)?;
        // Measured.
        let valid = match attribute {
            MAX_DYNAMIC_SHARED_BYTES => {
                value >= 0
                    && fixed + value as u64
                        <= self.most_shared_bytes(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
            }
            NON_PORTABLE_CLUSTERS => true,
            CARVEOUT_PERCENT => (-1..=100).contains(&value),
            CLUSTER_WIDTH..=CLUSTER_DEPTH => value >= 0,
            CLUSTER_POLICY => (0..=2).contains(&value),
            _ => false,
        };
        require(valid, Status::INVALID_VALUE)?;
        let attributes = &mut self.functions[function].attributes;
        attributes.retain(|(key, _)| *key != (device, attribute));
        attributes.push(((device, attribute), value));
        Ok(())
    }

    /// `cuFuncGetParamInfo`: the offset and the size.
    pub fn function_parameter(&self, function: Function, index: usize) -> Result<(usize, usize)> {
        let kernel = self
            .kernel(function)?
            .code
            .as_ref()
            .or(Err(Status::NOT_SUPPORTED))?;
        let bytes = kernel.parameters.get(index).ok_or(Status::INVALID_VALUE)?;
        Ok((bytes.start, bytes.len()))
    }

    /// `cuFuncGetName`. The name stays where it is for as long as the function lives.
    pub fn function_name(&self, function: Function) -> Result<&std::ffi::CStr> {
        Ok(&self.function(function)?.c_name)
    }
}
