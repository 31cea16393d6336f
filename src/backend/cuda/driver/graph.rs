//! Captures a stream's work as a graph, conditional nodes included.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::*;

use super::{Call, Context, Queue, Stream, fetch};

/// Other threads of the program may go on using CUDA as they like during a capture.
const MODE: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;

/// A graph that is ready to launch.
pub(crate) struct Graph {
    raw: CUgraphExec,
    context: Arc<Context>,
}

// SAFETY: a graph may be used from any thread, by one at a time.
unsafe impl Send for Graph {}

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
    /// Captures what `enqueue` queues, which may only be launches and conditional nodes.
    pub fn capture(&self, enqueue: impl FnOnce() -> Call<()>) -> Call<Graph> {
        let (api, stream, mut graph) = (self.current.api, self.stream.raw, null_mut());
        // SAFETY: the capture is ended whatever happens in it, and its graph is destroyed once.
        unsafe {
            api.cuStreamBeginCapture_v2(stream, MODE)?;
            let captured = enqueue();
            let ended = api.cuStreamEndCapture(stream, &mut graph);
            let ready = captured
                .and(ended)
                .and_then(|()| fetch(null_mut(), |ready| api.cuGraphInstantiateWithFlags(ready, graph, 0)));
            if !graph.is_null() {
                let _ = api.cuGraphDestroy(graph);
            }
            Ok(Graph { raw: ready?, context: self.stream.context.clone() })
        }
    }

    /// # Safety
    /// What its kernels touch is valid until they end.
    #[inline]
    pub unsafe fn launch_graph(&self, graph: &Graph) -> Call<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.current.api.cuGraphLaunch(graph.raw, self.stream.raw) }
    }

    /// The graph that is being captured, and the nodes that the next one follows.
    fn capture_point(&self) -> Call<(CUgraph, *const CUgraphNode, usize)> {
        let (mut status, mut graph) = (CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE, null_mut());
        let (mut nodes, mut count) = (null(), 0);
        // SAFETY: each result has its place.
        unsafe {
            self.current.api.cuStreamGetCaptureInfo_v2(
                self.stream.raw,
                &mut status,
                null_mut(),
                &mut graph,
                &mut nodes,
                &mut count,
            )
        }?;
        Ok((graph, nodes, count))
    }

    /// A value for one conditional node of the graph that is being captured.
    pub fn conditional(&self) -> Call<Conditional> {
        let (graph, context) = (self.capture_point()?.0, self.stream.context.raw);
        // SAFETY: the graph and the context are live.
        fetch(0, |handle| unsafe { self.current.api.cuGraphConditionalHandleCreate(handle, graph, context, 0, 0) })
            .map(Conditional)
    }

    /// Adds a node that runs a body if, or while, a value holds. `inner` is an idle stream to capture the body on.
    pub fn branch(
        &self,
        on: Conditional,
        repeats: bool,
        inner: &Stream,
        body: impl FnOnce(&Queue<'_>) -> Call<()>,
    ) -> Call<()> {
        use CUgraphConditionalNodeType::*;
        let (api, inner, (graph, nodes, count)) = (self.current.api, inner.enter()?, self.capture_point()?);
        let type_ = if repeats { CU_GRAPH_COND_TYPE_WHILE } else { CU_GRAPH_COND_TYPE_IF };
        // SAFETY: the driver wants unused parameters zeroed, which is valid for each. It points `phGraph_out` at the
        // node's one body, which the node owns. The inner capture is ended whatever happens in it.
        unsafe {
            let mut parameters: CUgraphNodeParams = std::mem::zeroed();
            parameters.type_ = CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
            parameters.__bindgen_anon_1.conditional = CUDA_CONDITIONAL_NODE_PARAMS {
                handle: on.0,
                type_,
                size: 1,
                phGraph_out: null_mut(),
                ctx: self.stream.context.raw,
            };
            let mut node = fetch(null_mut(), |node| api.cuGraphAddNode(node, graph, nodes, count, &mut parameters))?;
            let replace = CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES as u32;
            api.cuStreamUpdateCaptureDependencies(self.stream.raw, &mut node, 1, replace)?;

            let mut body_graph = *parameters.__bindgen_anon_1.conditional.phGraph_out;
            api.cuStreamBeginCaptureToGraph(inner.stream.raw, body_graph, null(), null(), 0, MODE)?;
            let captured = body(&inner);
            captured.and(api.cuStreamEndCapture(inner.stream.raw, &mut body_graph))
        }
    }
}
