//! Chunks that are uploaded, scrambled by a kernel and downloaded, through two pairs of buffers.

use std::ffi::{CStr, c_void};

use ctxcheck::ambient::{Error, Kind, Launch, Operation};
use cudarc::driver::{result, sys};

use super::support::{GPU0, Gpu, Memory};

const THREADS_PER_BLOCK: usize = 256;

/// Applies `x * 1664525 + 1013904223` to each word, `rounds` times.
const KERNEL: &CStr = c"
.version 7.0
.target sm_75
.address_size 64
.visible .entry scramble(.param .u64 to, .param .u64 from, .param .u32 rounds) {
    .reg .pred %more;
    .reg .u32 %index, %block, %width, %x, %left;
    .reg .u64 %to, %from;
    mov.u32 %index, %tid.x;
    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mad.lo.u32 %index, %block, %width, %index;
    ld.param.u64 %to, [to];
    ld.param.u64 %from, [from];
    ld.param.u32 %left, [rounds];
    mad.wide.u32 %to, %index, 4, %to;
    mad.wide.u32 %from, %index, 4, %from;
    ld.u32 %x, [%from];
again:
    mad.lo.u32 %x, %x, 1664525, 1013904223;
    sub.u32 %left, %left, 1;
    setp.ne.u32 %more, %left, 0;
    @%more bra again;
    st.u32 [%to], %x;
    ret;
}";

/// A pipeline's device buffers and its kernel.
pub struct Pipeline<'a> {
    gpu: &'a Gpu,
    words: usize,
    rounds: u32,
    module: sys::CUmodule,
    kernel: sys::CUfunction,
    inputs: [Memory; 2],
    outputs: [Memory; 2],
}

/// One chunk's ends on the host.
pub struct Chunk {
    pub source: Memory,
    pub result: Memory,
}

impl<'a> Pipeline<'a> {
    pub fn new(gpu: &'a Gpu, words: usize, rounds: u32) -> Self {
        assert!(words.is_multiple_of(THREADS_PER_BLOCK) && rounds > 0);
        let _scope = gpu.ambient.enter(GPU0).unwrap();
        // SAFETY: the text is PTX, and ends with a null.
        let module = unsafe { result::module::load_data(KERNEL.as_ptr().cast()) }.unwrap();
        // SAFETY: the module has just been loaded.
        let kernel = unsafe { result::module::get_function(module, c"scramble".into()) }.unwrap();
        let pair = || [(); 2].map(|()| gpu.device_memory(4 * words));
        Self {
            gpu,
            words,
            rounds,
            module,
            kernel,
            inputs: pair(),
            outputs: pair(),
        }
    }

    /// Chunks that differ from each other, and from those of another `batch`.
    pub fn chunks(&self, batch: u32, count: u32) -> Vec<Chunk> {
        let chunk = |number: u32| {
            let words = (0..self.words as u32).map(|word| word ^ batch << 28 ^ number << 23);
            let bytes: Vec<_> = words.flat_map(u32::to_ne_bytes).collect();
            Chunk {
                source: self.gpu.pinned_memory(&bytes),
                result: self.gpu.pinned_memory(&vec![0; bytes.len()]),
            }
        };
        (0..count).map(chunk).collect()
    }

    /// Three operations for each chunk.
    pub fn operations(&self, chunks: usize) -> Vec<Operation> {
        let stages = |chunk: usize| {
            let (input, output) = (self.inputs[chunk % 2].start, self.outputs[chunk % 2].start);
            [
                Operation::new(Kind::HostToDevice, GPU0).writes(input),
                Operation::new(Kind::Compute, GPU0)
                    .reads(input)
                    .writes(output),
                Operation::new(Kind::DeviceToHost, GPU0).reads(output),
            ]
        };
        (0..chunks).flat_map(stages).collect()
    }

    /// Queues the work of one of those operations.
    pub fn queue(&self, chunks: &[Chunk], index: usize, launch: &Launch<'_>) -> Result<(), Error> {
        let (chunk, stream) = (index / 3, launch.stream().unwrap());
        let (input, output) = (&self.inputs[chunk % 2], &self.outputs[chunk % 2]);
        match index % 3 {
            0 => self.gpu.copy(input, &chunks[chunk].source, stream),
            1 => self.scramble(output, input, stream.handle().as_ptr().cast()),
            _ => self.gpu.copy(&chunks[chunk].result, output, stream),
        }
        Ok(())
    }

    fn scramble(&self, to: &Memory, from: &Memory, stream: sys::CUstream) {
        let (mut to, mut from, mut rounds) = (to.start.0, from.start.0, self.rounds);
        let mut arguments: [*mut c_void; 3] = [
            (&raw mut to).cast(),
            (&raw mut from).cast(),
            (&raw mut rounds).cast(),
        ];
        let grid = ((self.words / THREADS_PER_BLOCK) as u32, 1, 1);
        let block = (THREADS_PER_BLOCK as u32, 1, 1);
        // SAFETY: the arguments match the kernel's, and there is one word for each thread.
        unsafe { result::launch_kernel(self.kernel, grid, block, 0, stream, &mut arguments) }
            .unwrap();
    }

    /// Whether a finished chunk's result is what the kernel should make of its source.
    pub fn is_right(&self, chunk: &Chunk) -> bool {
        let round = |x: u32, _| x.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        // The rounds together are one affine map, which two points fix.
        let [at_0, at_1] = [0, 1].map(|x| (0..self.rounds).fold(x, round));
        let slope = at_1.wrapping_sub(at_0);
        let source = chunk.source.read();
        let words = source.as_chunks().0.iter().copied().map(u32::from_ne_bytes);
        let expected = words.flat_map(|x| x.wrapping_mul(slope).wrapping_add(at_0).to_ne_bytes());
        expected.eq(chunk.result.read())
    }
}

impl Drop for Pipeline<'_> {
    fn drop(&mut self) {
        let _scope = self.gpu.ambient.enter(GPU0).unwrap();
        // SAFETY: the module is loaded, and its kernel is not launched again.
        unsafe { result::module::unload(self.module) }.unwrap();
    }
}
