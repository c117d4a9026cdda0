//! The nodes of graphs. Each kind has a module here, with the bodies that add one, set its
//! parameters, and set them in an executable graph.

use model::{Context, Event, Fill, Function, Graph, GraphExec, Launch, Node, NodeParams, Status};

use super::graph::nodes_in;
use super::launch::Arguments;
use super::pool::{Access, PINNED, Properties};
use super::stream::host_function;
use super::stream_memory::{Operation, decode_batch};
use super::volume::Copy3D;
use crate::native::argument::Location;
use crate::native::call::Call;
use crate::native::pointers::{In, Out};
use crate::native::{Result, valid};

/// The first `CUDA_KERNEL_NODE_PARAMS`, and `cudaKernelNodeParams`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Kernel {
    function: Function,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    each: In<In<u8>>,
    extra: In<In<u8>>,
}

/// The later ones, which may name a library's kernel and a context in place of a function.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct KernelV2(Kernel, Function, Context);

/// `CUDA_MEMSET_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Memset {
    address: u64,
    pitch: u64,
    value: u32,
    element_size: u32,
    width: u64,
    height: u64,
}

/// `CUDA_HOST_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Host(Option<extern "C" fn(usize)>, usize);

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Allocation {
    properties: Properties,
    rest_of_properties: [u64; 7],
    access: In<Access>,
    access_count: usize,
    size: u64,
    address: u64,
}

/// `CUDA_BATCH_MEM_OP_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MemOps {
    context: Context,
    count: u32,
    operations: In<Operation>,
    flags: u32,
}

/// `CUgraphNodeParams`, whose body depends on its kind.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct AnyNode {
    kind: u32,
    reserved: [u32; 3],
    body: [u64; 29],
}

impl KernelV2 {
    fn decode(self, call: &Call) -> Result<NodeParams> {
        let Self(given, kernel, context) = self;
        let named = if given.function == Function::NULL {
            kernel
        } else {
            given.function
        };
        let arguments = Arguments {
            each: given.each,
            extra: given.extra,
        };
        call.model(|m, t| {
            let function = call.function(m, t, named)?;
            let layout = m
                .signature_of(function)
                .map_or(&[][..], |it| &it.parameters);
            let launch = Launch {
                grid: given.grid,
                block: given.block,
                shared_bytes: given.shared_bytes,
                parameters: arguments.packed(layout)?,
                ..Launch::new(function)
            };
            Ok(NodeParams::Kernel(launch, context))
        })
    }
}

impl Kernel {
    fn decode(self, call: &Call) -> Result<NodeParams> {
        KernelV2(self, Function::NULL, Context::NULL).decode(call)
    }
}

impl Memset {
    fn decode(self) -> Result<NodeParams> {
        let fill = Fill::of_elements(self.address, self.value, self.element_size, self.width)?;
        Ok(NodeParams::Fill(fill.with_rows(self.pitch, self.height)))
    }
}

impl Host {
    fn decode(self) -> Result<NodeParams> {
        host_function(self.0, self.1).map(NodeParams::Host)
    }
}

impl Allocation {
    fn decode(self, call: &Call) -> Result<NodeParams> {
        valid(self.properties.kind == PINNED)?;
        Ok(NodeParams::Allocate {
            device: self.properties.location.device(call)?,
            size: self.size,
            address: 0,
            peers: self
                .access
                .decode_all(self.access_count, |it| it.location.device(call))?,
        })
    }
}

impl MemOps {
    fn decode(self) -> Result<NodeParams> {
        decode_batch(self.operations, self.count, self.flags).map(NodeParams::MemOps)
    }
}

const ALLOCATION_NODE: u32 = 10;

/// The runtime's differs from the driver's only for kernels and copies.
fn decode_any(call: &Call, given: In<AnyNode>) -> Result<NodeParams> {
    const MOVES_CHILD: u32 = 1;
    let (kind, body) = (given.cast::<u32>().get()?, given.cast::<[u32; 4]>().skip(1));
    let is_runtime = call.symbol.release.is_some();
    match kind {
        0 if is_runtime => body.cast::<Kernel>().get()?.decode(call),
        0 => body.cast::<KernelV2>().get()?.decode(call),
        1 if is_runtime => crate::native::runtime::node::copy_of(call, body.skip(1).cast()),
        1 => body
            .skip(1)
            .cast::<Copy3D>()
            .get()?
            .transfer(call)
            .map(NodeParams::Copy),
        2 => body.cast::<Memset>().get()?.decode(),
        3 => body.cast::<Host>().get()?.decode(),
        4 if body.get()?[2] == MOVES_CHILD => Err(call.not_supported()),
        4 => body.cast().get().map(NodeParams::Child),
        5 => Ok(NodeParams::Empty),
        6 => body.cast().get().map(NodeParams::WaitEvent),
        7 => body.cast().get().map(NodeParams::RecordEvent),
        ALLOCATION_NODE => body.cast::<Allocation>().get()?.decode(call),
        11 => body.cast().get().map(NodeParams::Free),
        12 => body.cast::<MemOps>().get()?.decode(),
        // External semaphores and conditional nodes.
        8 | 9 | 13 => Err(call.not_supported()),
        _ => Err(Status::INVALID_VALUE),
    }
}

pub fn add_node(
    call: &Call,
    out: &Out<Node>,
    graph: Graph,
    after: In<Node>,
    count: usize,
    parameters: NodeParams,
) -> Result {
    let after = nodes_in(after, count)?;
    out.fill(|| call.model(|m, t| m.graph_add_node(t, graph, &after, parameters)))
}

macro_rules! node_calls {
    ($($kind:ident($call:ident $(, $name:ident: $type:ty)*) => $parameters:expr;)*) => {$(
        #[allow(dead_code, reason = "not every kind has all three calls")]
        pub mod $kind {
            use super::*;

            pub fn add($call: &Call, out: Out<Node>, graph: Graph, after: In<Node>, count: usize $(, $name: $type)*) -> Result {
                add_node($call, &out, graph, after, count, $parameters)
            }

            pub fn set($call: &Call, node: Node $(, $name: $type)*) -> Result {
                let parameters = $parameters;
                $call.model(|m, t| m.node_set(t, node, parameters))
            }

            pub fn update($call: &Call, executable: GraphExec, node: Node $(, $name: $type)*) -> Result {
                let parameters = $parameters;
                $call.model(|m, t| m.graph_exec_set(t, executable, node, parameters))
            }
        }
    )*};
}
pub(crate) use node_calls;

node_calls! {
    any(call, given: In<AnyNode>) => decode_any(call, given)?;
    kernel(call, given: In<Kernel>) => given.get()?.decode(call)?;
    kernel_v2(call, given: In<KernelV2>) => given.get()?.decode(call)?;
    copy(call, given: In<Copy3D>) => NodeParams::Copy(given.get()?.transfer(call)?);
    fill(call, given: In<Memset>) => given.get()?.decode()?;
    host(call, given: In<Host>) => given.get()?.decode()?;
    child(call, child: Graph) => NodeParams::Child(child);
    empty(call) => NodeParams::Empty;
    wait(call, event: Event) => NodeParams::WaitEvent(event);
    record(call, event: Event) => NodeParams::RecordEvent(event);
    free(call, address: u64) => NodeParams::Free(address);
    mem_ops(call, given: In<MemOps>) => given.get()?.decode()?;
}

pub fn add_allocation(
    call: &Call,
    out: Out<Node>,
    graph: Graph,
    after: In<Node>,
    count: usize,
    parameters: Out<Allocation>,
) -> Result {
    let given = parameters.get()?;
    add_node(call, &out, graph, after, count, given.decode(call)?)?;
    get(call, out.get()?, parameters, |it| match it {
        NodeParams::Allocate { address, .. } => Some(Allocation { address, ..given }),
        _ => None,
    })
}

pub fn add_any(
    call: &Call,
    out: Out<Node>,
    graph: Graph,
    after: In<Node>,
    count: usize,
    given: In<AnyNode>,
) -> Result {
    if given.cast::<u32>().get()? != ALLOCATION_NODE {
        return any::add(call, out, graph, after, count, given);
    }
    // SAFETY: this call writes the address into its parameters.
    let parameters = unsafe { Out::at(given.cast::<[u32; 4]>().skip(1).address() as u64) };
    add_allocation(call, out, graph, after, count, parameters)
}

pub fn add_any_v2(
    call: &Call,
    out: Out<Node>,
    graph: Graph,
    after: In<Node>,
    _edges: usize,
    count: usize,
    given: In<AnyNode>,
) -> Result {
    add_any(call, out, graph, after, count, given)
}

pub fn destroy(call: &Call, node: Node) -> Result {
    call.model(|m, _| m.node_destroy(node))
}

pub fn kind(call: &Call, node: Node, out: Out<u32>) -> Result {
    out.fill(|| call.model(|m, _| m.node_kind(node)))
}

pub fn is_enabled(call: &Call, executable: GraphExec, node: Node, out: Out<u32>) -> Result {
    out.fill(|| call.model(|m, _| Ok((*m.node_is_enabled(executable, node)?).into())))
}

pub fn set_enabled(call: &Call, executable: GraphExec, node: Node, is_enabled: u32) -> Result {
    call.model(|m, _| {
        m.node_is_enabled(executable, node)
            .map(|it| *it = is_enabled != 0)
    })
}

/// `encode` gives none for another kind of node.
pub fn get<T>(
    call: &Call,
    node: Node,
    out: Out<T>,
    encode: impl FnOnce(NodeParams) -> Option<T>,
) -> Result {
    out.fill(|| encode(call.model(|m, _| m.node_parameters(node))?).ok_or(Status::INVALID_VALUE))
}

fn kernel_of(call: &Call, node: Node) -> Result<KernelV2> {
    call.model(|m, _| {
        let NodeParams::Kernel(launch, context) = m.node_parameters(node)? else {
            return Err(Status::INVALID_VALUE);
        };
        let kernel = Kernel {
            function: call
                .symbol
                .release
                .map_or(launch.function, |_| m.runtime_name_of(launch.function)),
            grid: launch.grid,
            block: launch.block,
            shared_bytes: launch.shared_bytes,
            each: In::of(m.node_arguments(node)?).cast(),
            extra: In::NULL,
        };
        Ok(KernelV2(kernel, Function::NULL, context))
    })
}

pub fn get_kernel(call: &Call, node: Node, out: Out<Kernel>) -> Result {
    out.fill(|| Ok(kernel_of(call, node)?.0))
}

pub fn get_kernel_v2(call: &Call, node: Node, out: Out<KernelV2>) -> Result {
    out.fill(|| kernel_of(call, node))
}

macro_rules! getters {
    ($($name:ident: $kind:pat => $type:ty = $value:expr;)*) => {$(
        pub fn $name(call: &Call, node: Node, out: Out<$type>) -> Result {
            get(call, node, out, |it| if let $kind = it { Some($value) } else { None })
        }
    )*};
}

getters! {
    get_copy: NodeParams::Copy(copy) => Copy3D = Copy3D::of(&copy);
    get_host: NodeParams::Host(function) => [usize; 2] = function.origin;
    get_child: NodeParams::Child(graph) => Graph = graph;
    get_awaited: NodeParams::WaitEvent(event) => Event = event;
    get_recorded: NodeParams::RecordEvent(event) => Event = event;
    get_freed: NodeParams::Free(address) => u64 = address;
    get_fill: NodeParams::Fill(fill) => Memset = Memset {
        address: fill.to.address,
        pitch: fill.to.pitch,
        value: fill.value(),
        element_size: fill.element_size as u32,
        width: fill.width / fill.element_size,
        height: fill.height,
    };
    get_allocation: NodeParams::Allocate { device, size, address, .. } => Allocation = Allocation {
        properties: Properties {
            kind: PINNED,
            handle_types: 0,
            location: Location::of(device),
            security: 0,
            max_size: 0,
        },
        rest_of_properties: [0; _],
        access: In::NULL,
        access_count: 0,
        size,
        address,
    };
}
