//! Graphs.

use super::*;

functions!(
    #[injection(Fails)]
    fn cuStreamBeginCapture_v2(driver: &mut Driver, stream: CUstream, mode: CUstreamCaptureMode) -> Outcome {
        driver.begin_capture(stream as Handle, mode)
    }

    #[injection(Passes)]
    fn cuThreadExchangeStreamCaptureMode(_driver: &mut Driver, mode: *mut CUstreamCaptureMode) -> Outcome {
        give(mode, MODE.replace(*mode))
    }

    #[injection(Reports)]
    fn cuStreamEndCapture(driver: &mut Driver, stream: CUstream, graph: *mut CUgraph) -> Outcome {
        let captured = driver.end_capture(stream as Handle);
        give(graph, captured.unwrap_or(0) as _).and(captured.map(drop))
    }

    #[injection(Fails)]
    fn cuGraphCreate(driver: &mut Driver, graph: *mut CUgraph, flags: c_uint) -> Outcome {
        require(flags == 0, CUDA_ERROR_INVALID_VALUE).and_then(|()| give(graph, driver.new_graph() as _))
    }

    #[injection(Fails)]
    #[like(cuGraphAddKernelNode_v2)]
    fn cuGraphAddKernelNode(
        driver: &mut Driver,
        node: *mut CUgraphNode,
        graph: CUgraph,
        dependencies: *const CUgraphNode,
        count: usize,
        parameters: *const CUDA_KERNEL_NODE_PARAMS,
    ) -> Outcome {
        let it = &*parameters.cast::<CUDA_KERNEL_NODE_PARAMS_st>();
        require(it.extra.is_null(), CUDA_ERROR_NOT_SUPPORTED)?;
        let (grid, block) = ([it.gridDimX, it.gridDimY, it.gridDimZ], [it.blockDimX, it.blockDimY, it.blockDimZ]);
        let launch = driver.prepare_launch(it.func as Handle, grid, block, it.sharedMemBytes)?;
        let follows = list(dependencies.cast(), count);
        give(node, driver.add_node(graph as Handle, follows, launch.with_arguments(it.kernelParams))? as _)
    }

    #[injection(Fails)]
    fn cuGraphConditionalHandleCreate(
        driver: &mut Driver,
        handle: *mut CUgraphConditionalHandle,
        graph: CUgraph,
        context: CUcontext,
        _default: c_uint,
        flags: c_uint,
    ) -> Outcome {
        require(flags == 0, CUDA_ERROR_NOT_SUPPORTED).and(driver.device_of(context as Handle))?;
        give(handle, driver.new_conditional_value(graph as Handle)?)
    }

    #[injection(Fails)]
    fn cuGraphAddNode(
        driver: &mut Driver,
        node: *mut CUgraphNode,
        graph: CUgraph,
        dependencies: *const CUgraphNode,
        count: usize,
        parameters: *mut CUgraphNodeParams,
    ) -> Outcome {
        let CUgraphNodeParams { type_, reserved0, __bindgen_anon_1: union, reserved2 } = &mut *parameters;
        require(*type_ == CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL, CUDA_ERROR_NOT_SUPPORTED)?;
        let unused = &union.reserved1[size_of::<CUDA_CONDITIONAL_NODE_PARAMS>() / 8..];
        let is_zeroed = *reserved0 == [0; 3] && *reserved2 == 0 && unused.iter().all(|&word| word == 0);
        let conditional = &mut union.conditional;
        require(is_zeroed && conditional.size == 1, CUDA_ERROR_INVALID_VALUE)
            .and(driver.device_of(conditional.ctx as Handle))?;
        let repeats = conditional.type_ == CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE;
        let [added, body] =
            driver.add_conditional(graph as Handle, list(dependencies.cast(), count), conditional.handle, repeats)?;
        conditional.phGraph_out = Box::leak(Box::new(body as CUgraph));
        give(node, added as _)
    }

    #[injection(Fails)]
    fn cuGraphInstantiateWithFlags(
        driver: &mut Driver,
        executable: *mut CUgraphExec,
        graph: CUgraph,
        flags: u64,
    ) -> Outcome {
        let device = require(flags == 0, CUDA_ERROR_NOT_SUPPORTED).and(driver.healthy())?;
        let (nodes, handle) = (driver.instantiate(graph as Handle)?, driver.new_handle());
        give(executable, handle as _).map(|()| drop(driver.executables.insert(handle, (device, nodes))))
    }

    #[injection(Fails)]
    fn cuGraphUpload(driver: &mut Driver, executable: CUgraphExec, stream: CUstream) -> Outcome {
        driver.own_stream(stream as Handle)?;
        let (_, nodes) = driver.executables.get(&(executable as Handle)).cloned().ok_or(CUDA_ERROR_INVALID_VALUE)?;
        driver.upload(&nodes)
    }

    #[injection(Fails)]
    fn cuGraphLaunch(driver: &mut Driver, executable: CUgraphExec, stream: CUstream) -> Outcome {
        let stream = driver.own_stream(stream as Handle)?;
        let (device, nodes) =
            driver.executables.get(&(executable as Handle)).cloned().ok_or(CUDA_ERROR_INVALID_VALUE)?;
        require(device == driver.streams[&stream].device, CUDA_ERROR_INVALID_VALUE)
            .and(driver.forbid_capture(stream))?;
        driver.graph_priority = driver.streams[&stream].priority;
        nodes.into_iter().try_for_each(|node| driver.enqueue(stream, Work::Node(node)))
    }

    #[injection(Reports)]
    fn cuGraphExecDestroy(driver: &mut Driver, executable: CUgraphExec) -> Outcome {
        driver.executables.remove(&(executable as Handle)).map(drop).ok_or(CUDA_ERROR_INVALID_VALUE)
    }

    #[injection(Reports)]
    fn cuGraphDestroy(driver: &mut Driver, graph: CUgraph) -> Outcome {
        driver.destroy_graph(graph as Handle)
    }
);
