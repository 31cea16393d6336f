//! Graphs, and the rules of capture. Only chains are simulated: each node follows the one before.

use std::sync::Arc;
use std::thread::ThreadId;

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::CUstreamCaptureMode::{self, *};

use crate::driver::{Driver, Handle, MODE, Outcome, require};
use crate::kernels::Launch;
use crate::streams::Stream;

#[derive(Clone)]
pub enum Node {
    Launch(Arc<Launch>),
    Copy {
        to: u64,
        from: u64,
        bytes: usize,
    },
    Set {
        to: u64,
        value: u32,
        count: usize,
    },
    /// `value` is the address of the word that decides it.
    Conditional {
        value: u64,
        repeats: bool,
        body: Body,
    },
}

#[derive(Clone)]
pub enum Body {
    Graph(Handle),
    Instantiated(Arc<[Node]>),
}

#[derive(Default)]
pub struct Graph {
    nodes: Vec<(Handle, Node)>,
    /// The conditional handles that were made for it, and that no node has yet.
    unused_values: Vec<u64>,
    is_body: bool,
}

pub struct Capture {
    pub graph: Handle,
    /// What the next node follows.
    tail: Vec<Handle>,
    is_invalidated: bool,
    mode: CUstreamCaptureMode,
    thread: ThreadId,
}

impl Driver {
    pub fn new_graph(&mut self) -> Handle {
        let graph = self.new_handle();
        self.graphs.insert(graph, Graph::default());
        graph
    }

    pub fn begin_capture(&mut self, stream: Handle, mode: CUstreamCaptureMode) -> Outcome {
        require(stream > 2, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)?;
        let stream = self.own_stream(stream)?;
        require(self.streams[&stream].capture.is_none(), CUDA_ERROR_ILLEGAL_STATE)?;
        let (graph, thread) = (self.new_graph(), std::thread::current().id());
        self.stream_mut(stream).capture =
            Some(Capture { graph, tail: Vec::new(), is_invalidated: false, mode, thread });
        Ok(())
    }

    pub fn end_capture(&mut self, stream: Handle) -> Outcome<Handle> {
        let stream = self.resolve(stream)?;
        let capture = self.stream_mut(stream).capture.take().ok_or(CUDA_ERROR_ILLEGAL_STATE)?;
        let is_same_thread =
            capture.mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture.thread == std::thread::current().id();
        let outcome = require(is_same_thread, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD)
            .and(require(!capture.is_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED));
        if outcome.is_err() {
            self.discard(capture.graph);
        }
        outcome.map(|()| capture.graph)
    }

    /// For a call that cannot be captured.
    pub fn forbid_capture(&mut self, stream: Handle) -> Outcome {
        let Some(capture) = &mut self.stream_mut(stream).capture else { return Ok(()) };
        capture.is_invalidated = true;
        Err(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
    }

    /// For a call that allocates, frees, polls or waits. The thread's mode says which captures forbid that.
    pub fn forbid_while_capturing(&mut self) -> Outcome {
        self.spoil_captures(|_, capture| match (MODE.get(), capture.mode) {
            (CU_STREAM_CAPTURE_MODE_RELAXED, _) | (_, CU_STREAM_CAPTURE_MODE_RELAXED) => false,
            (CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_GLOBAL) => true,
            _ => capture.thread == std::thread::current().id(),
        })
    }

    /// Fails if `conflicts` holds for any capture, given its device.
    pub fn spoil_captures(&mut self, conflicts: impl Fn(usize, &Capture) -> bool) -> Outcome {
        let spoiled = self.streams.values_mut().filter_map(|Stream { device, capture, .. }| {
            capture.as_mut().filter(|capture| conflicts(*device, capture))
        });
        require(spoiled.map(|it| it.is_invalidated = true).count() == 0, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
    }

    pub fn capture(&mut self, stream: Handle, node: Node) -> Outcome {
        let capture = self.streams[&stream].capture.as_ref().expect("it is capturing");
        require(!capture.is_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)?;
        let added = self.add_node(capture.graph, &capture.tail.clone(), node)?;
        self.stream_mut(stream).capture.iter_mut().for_each(|capture| capture.tail = vec![added]);
        Ok(())
    }

    pub fn add_node(&mut self, graph: Handle, follows: &[Handle], node: Node) -> Outcome<Handle> {
        let handle = self.new_handle();
        let nodes = &mut self.graphs.get_mut(&graph).ok_or(CUDA_ERROR_INVALID_VALUE)?.nodes;
        require(follows == nodes.last().map(|last| last.0).as_slice(), CUDA_ERROR_NOT_SUPPORTED)?;
        nodes.push((handle, node));
        Ok(handle)
    }

    pub fn has_conditionals(&self) -> bool {
        self.version >= 12030
    }

    pub fn new_conditional_value(&mut self, graph: Handle) -> Outcome<u64> {
        require(self.has_conditionals(), CUDA_ERROR_NOT_SUPPORTED)?;
        let value = self.memory.reserve(4)?;
        // Without a default it is undefined at first, and true does the most harm.
        self.memory.bytes(value, 4).fill(0x55);
        self.graphs.get_mut(&graph).ok_or(CUDA_ERROR_INVALID_VALUE)?.unused_values.push(value);
        Ok(value)
    }

    /// Returns the node, and its body.
    pub fn add_conditional(
        &mut self,
        graph: Handle,
        follows: &[Handle],
        value: u64,
        repeats: bool,
    ) -> Outcome<[Handle; 2]> {
        let unused = &mut self.graphs.get_mut(&graph).ok_or(CUDA_ERROR_INVALID_VALUE)?.unused_values;
        require(unused.extract_if(.., |unused| *unused == value).count() == 1, CUDA_ERROR_INVALID_VALUE)?;
        let body = self.new_handle();
        let node = self.add_node(graph, follows, Node::Conditional { value, repeats, body: Body::Graph(body) })?;
        self.graphs.insert(body, Graph { is_body: true, ..Graph::default() });
        Ok([node, body])
    }

    fn is_being_captured(&self, graph: Handle) -> bool {
        self.streams.values().any(|stream| stream.capture.as_ref().is_some_and(|capture| capture.graph == graph))
    }

    pub fn instantiate(&self, graph: Handle) -> Outcome<Vec<Node>> {
        let is_whole = |it: &&Graph| it.unused_values.is_empty() && !self.is_being_captured(graph);
        let nodes = &self.graphs.get(&graph).filter(is_whole).ok_or(CUDA_ERROR_INVALID_VALUE)?.nodes;
        let instantiate = |(_, node): &(Handle, Node)| match *node {
            Node::Conditional { value, repeats, body: Body::Graph(body) } => {
                Ok(Node::Conditional { value, repeats, body: Body::Instantiated(self.instantiate(body)?.into()) })
            }
            _ => Ok(node.clone()),
        };
        nodes.iter().map(instantiate).collect()
    }

    pub fn destroy_graph(&mut self, graph: Handle) -> Outcome {
        let is_free = self.graphs.get(&graph).is_some_and(|it| !it.is_body) && !self.is_being_captured(graph);
        require(is_free, CUDA_ERROR_INVALID_VALUE).map(|()| self.discard(graph))
    }

    fn discard(&mut self, graph: Handle) {
        for (_, node) in self.graphs.remove(&graph).unwrap_or_default().nodes {
            if let Node::Conditional { body: Body::Graph(body), .. } = node {
                self.discard(body);
            }
        }
    }

    /// Does ahead of time what the first launch of these nodes would.
    pub fn upload(&mut self, nodes: &[Node]) -> Outcome {
        nodes.iter().try_for_each(|node| match node {
            Node::Launch(launch) => self.compile(launch),
            Node::Conditional { body: Body::Instantiated(body), .. } => self.upload(body),
            _ => Ok(()),
        })
    }

    /// Returns the nodes that must run next.
    pub fn run_node(&mut self, node: Node) -> Outcome<Vec<Node>> {
        match node {
            Node::Launch(launch) => self.run_kernel(&launch)?,
            Node::Copy { to, from, bytes } => {
                let [to, from] = [to, from].map(|address| (address - self.memory.base) as usize);
                self.memory.contents().copy_within(from..from + bytes, to);
            }
            Node::Set { to, value, count } => {
                self.memory.bytes(to, 4 * count).as_chunks_mut().0.fill(value.to_ne_bytes())
            }
            Node::Conditional { value, repeats, body: Body::Instantiated(ref body) }
                if self.memory.word(value) != 0 =>
            {
                return Ok(body.iter().chain(repeats.then_some(&node)).cloned().collect());
            }
            Node::Conditional { .. } => {}
        }
        Ok(Vec::new())
    }
}
