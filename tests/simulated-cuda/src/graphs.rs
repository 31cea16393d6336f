//! Graphs, and the rules of capture. Only chains are simulated: each node follows the one before.

use std::sync::Arc;
use std::thread::ThreadId;

use cudarc::driver::sys::CUresult::*;

use crate::driver::{Driver, Handle, Outcome, require};
use crate::kernels::Launch;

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
    /// What the next node follows. The program borrows it.
    pub tail: Vec<Handle>,
    pub is_invalidated: bool,
    /// `None` for the relaxed mode.
    thread: Option<ThreadId>,
}

impl Driver {
    pub fn begin_capture(&mut self, stream: Handle, into: Option<Handle>, is_relaxed: bool) -> Outcome {
        require(stream > 2, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)?;
        let stream = self.own_stream(stream)?;
        require(self.streams[&stream].capture.is_none(), CUDA_ERROR_ILLEGAL_STATE)?;
        require(into.is_none_or(|graph| self.graphs.contains_key(&graph)), CUDA_ERROR_INVALID_VALUE)?;
        let graph = into.unwrap_or_else(|| self.new_handle());
        self.graphs.entry(graph).or_default();
        let thread = (!is_relaxed).then(|| std::thread::current().id());
        self.stream_mut(stream).capture = Some(Capture { graph, tail: Vec::new(), is_invalidated: false, thread });
        Ok(())
    }

    pub fn end_capture(&mut self, stream: Handle) -> Outcome<Handle> {
        let stream = self.resolve(stream)?;
        let capture = self.stream_mut(stream).capture.take().ok_or(CUDA_ERROR_ILLEGAL_STATE)?;
        let is_same_thread = capture.thread.is_none_or(|thread| thread == std::thread::current().id());
        let outcome = require(is_same_thread, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD)
            .and(require(!capture.is_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED));
        if outcome.is_err() && !self.graphs[&capture.graph].is_body {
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

    /// For a call that a thread must not make while it captures: one that allocates, frees or waits.
    pub fn forbid_while_capturing(&mut self) -> Outcome {
        let captures = self.streams.values_mut().filter_map(|stream| stream.capture.as_mut());
        let own = captures.filter(|capture| capture.thread == Some(std::thread::current().id()));
        require(own.map(|capture| capture.is_invalidated = true).count() == 0, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
    }

    pub fn capture(&mut self, stream: Handle, node: Node) -> Outcome {
        let capture = self.streams[&stream].capture.as_ref().expect("it is capturing");
        require(!capture.is_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)?;
        let added = self.add_node(capture.graph, &capture.tail.clone(), node)?;
        self.stream_mut(stream).capture.iter_mut().for_each(|capture| capture.tail = vec![added]);
        Ok(())
    }

    fn add_node(&mut self, graph: Handle, follows: &[Handle], node: Node) -> Outcome<Handle> {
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
