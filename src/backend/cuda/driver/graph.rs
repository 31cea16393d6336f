//! Graphs, built node by node. A stream capture would be spoiled whenever another thread synchronised the device.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::*;

use super::{Call, Context, Function, Queue, Shape, fetch};

/// A graph that is ready to launch.
pub(crate) struct Graph {
    raw: CUgraphExec,
    context: Arc<Context>,
}

// SAFETY: a graph may be used from any thread, by one at a time.
unsafe impl Send for Graph {}

/// A graph, or a conditional node's body, while it is built. Each node follows the one before.
pub(crate) struct Chain<'a> {
    queue: &'a Queue<'a>,
    graph: CUgraph,
    last: Option<CUgraphNode>,
}

/// The value that decides a conditional node. A kernel sets it.
#[derive(Clone, Copy)]
pub(crate) struct Conditional(pub CUgraphConditionalHandle);

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: destroyed once.
        self.context.release(|api| unsafe { api.cuGraphExecDestroy(self.raw) });
    }
}

impl Queue<'_> {
    /// The graph is also uploaded, which its first launch would otherwise have to do.
    pub fn graph(&self, build: impl FnOnce(&mut Chain<'_>) -> Call<()>) -> Call<Graph> {
        let api = self.current.api;
        // SAFETY: the context is current, and each graph is destroyed once.
        unsafe {
            let graph = fetch(null_mut(), |graph| api.cuGraphCreate(graph, 0))?;
            let ready = build(&mut Chain { queue: self, graph, last: None })
                .and_then(|()| fetch(null_mut(), |ready| api.cuGraphInstantiateWithFlags(ready, graph, 0)));
            let _ = api.cuGraphDestroy(graph);
            let ready = Graph { raw: ready?, context: self.stream.context.clone() };
            api.cuGraphUpload(ready.raw, self.stream.raw).map(|()| ready)
        }
    }

    /// # Safety
    /// What its kernels touch is valid until they end.
    #[inline]
    pub unsafe fn launch_graph(&self, graph: &Graph) -> Call<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.current.api.cuGraphLaunch(graph.raw, self.stream.raw) }
    }
}

impl Chain<'_> {
    /// `add` gets a place for the new node, and the nodes that it follows.
    fn push(&mut self, add: impl FnOnce(*mut CUgraphNode, *const CUgraphNode, usize) -> Call<()>) -> Call<()> {
        let earlier = self.last.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        self.last = Some(fetch(null_mut(), |node| add(node, earlier, self.last.iter().len()))?);
        Ok(())
    }

    /// # Safety
    /// There is an argument of the right size for each parameter.
    pub unsafe fn launch(&mut self, function: &Function, shape: Shape, arguments: &[*const u8]) -> Call<()> {
        let (api, graph) = (self.queue.current.api, self.graph);
        let parameters = CUDA_KERNEL_NODE_PARAMS {
            func: function.raw,
            gridDimX: shape.grid[0],
            gridDimY: shape.grid[1],
            gridDimZ: shape.grid[2],
            blockDimX: shape.block,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: shape.shared_bytes,
            kernelParams: arguments.as_ptr().cast_mut().cast(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        };
        // SAFETY: passed on from the caller. The driver copies the arguments, and writes to none.
        self.push(|node, earlier, count| unsafe { api.cuGraphAddKernelNode(node, graph, earlier, count, &parameters) })
    }

    /// A value for one conditional node of this chain.
    pub fn conditional(&self) -> Call<Conditional> {
        let (api, context) = (self.queue.current.api, self.queue.stream.context.raw);
        // SAFETY: the graph and the context are live.
        fetch(0, |handle| unsafe { api.cuGraphConditionalHandleCreate(handle, self.graph, context, 0, 0) })
            .map(Conditional)
    }

    /// Adds a node that runs a body if, or while, a value holds. Returns that body, which is empty.
    pub fn branch(&mut self, on: Conditional, repeats: bool) -> Call<Self> {
        use CUgraphConditionalNodeType::*;
        let (queue, graph) = (self.queue, self.graph);
        // SAFETY: the driver wants unused parameters zeroed, which is valid for each. It points `phGraph_out` at the
        // node's one body, which the node owns.
        unsafe {
            let mut parameters: CUgraphNodeParams = std::mem::zeroed();
            parameters.type_ = CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
            parameters.__bindgen_anon_1.conditional = CUDA_CONDITIONAL_NODE_PARAMS {
                handle: on.0,
                type_: if repeats { CU_GRAPH_COND_TYPE_WHILE } else { CU_GRAPH_COND_TYPE_IF },
                size: 1,
                phGraph_out: null_mut(),
                ctx: queue.stream.context.raw,
            };
            self.push(|node, earlier, count| {
                queue.current.api.cuGraphAddNode(node, graph, earlier, count, &mut parameters)
            })?;
            Ok(Self { queue, graph: *parameters.__bindgen_anon_1.conditional.phGraph_out, last: None })
        }
    }
}
