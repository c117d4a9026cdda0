//! What a GPU cannot be asked, or cannot say: faults, waiting, order, and which bytes were touched.

mod accesses;
mod faults;
mod linking;
mod scheduling;
#[path = "../support/mod.rs"]
mod support;

use ctxcheck_ptx::{Launch, Region};

/// A kernel with its two pointers in `%a` and `%b`, its index in the grid in `%i`, and the addresses
/// of that word of each in `%ai` and `%bi`.
fn kernel(body: &str) -> String {
    format!(
        ".entry k(.param .u64 a, .param .u64 b) {{
            .reg .b64 %a, %b, %ai, %bi, %rd<8>; .reg .b32 %i, %r<8>; .reg .pred %p<4>;
            ld.param.u64 %a, [a]; ld.param.u64 %b, [b];
            mad.lo.u32 %i, %ctaid.x, %ntid.x, %tid.x;
            mad.wide.u32 %ai, %i, 4, %a; mad.wide.u32 %bi, %i, 4, %b;
            {body}
        }}"
    )
}

fn launch(blocks: u32, threads: u32, regions: &[&Region]) -> Launch {
    Launch::new([blocks, 1, 1], [threads, 1, 1], support::pointers(regions))
}
