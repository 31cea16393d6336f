// What Spinal relies on in the driver's documentation, written against NVIDIA's own cuda.h. The simulated driver must
// pass it, and scripts/gpu-check has a real one pass it too.
#include <stdio.h>
#include <stdlib.h>

#include <cuda.h>

#define EXPECT(wanted, got) expect((long long)(wanted), (long long)(got), #got, __LINE__)
#define OK(call) EXPECT(CUDA_SUCCESS, call)

static void expect(long long wanted, long long got, const char *what, int line) {
    if (got != wanted) {
        fprintf(stderr, "line %d: %s gave %lld, not %lld\n", line, what, got, wanted);
        exit(1);
    }
}

typedef struct {
    unsigned type, is_managed;
    CUdeviceptr start;
    size_t bytes;
} Found;

static Found find(CUdeviceptr pointer) {
    Found found = {0};
    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *places[] = {&found.type, &found.is_managed, &found.start, &found.bytes};
    OK(cuPointerGetAttributes(4, attributes, places, pointer));
    return found;
}

int main(void) {
    CUcontext context, current;
    CUdeviceptr memory, managed, unused;
    unsigned *pinned, on_stack = 0;
    EXPECT(CUDA_ERROR_NOT_INITIALIZED, cuMemAlloc(&memory, 4));
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    EXPECT(CUDA_ERROR_INVALID_CONTEXT, cuMemAlloc(&memory, 4));
    OK(cuCtxPushCurrent(context));
    EXPECT(CUDA_ERROR_INVALID_VALUE, cuMemAlloc(&memory, 0));

    // Pointers of each kind, one into the middle of its allocation.
    OK(cuMemAlloc(&memory, 40));
    OK(cuMemAllocManaged(&managed, 4, CU_MEM_ATTACH_GLOBAL));
    OK(cuMemHostAlloc((void **)&pinned, 8, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    EXPECT(CU_MEMORYTYPE_DEVICE, find(memory + 8).type);
    EXPECT(memory, find(memory + 8).start);
    EXPECT(40, find(memory + 8).bytes);
    EXPECT(CU_MEMORYTYPE_HOST, find((CUdeviceptr)pinned).type);
    EXPECT(1, find(managed).is_managed != 0);
    EXPECT(0, find((CUdeviceptr)&on_stack).type);

    // A wait is for the event's recording at the time of the call, and an event that was never recorded is complete.
    CUstream held, waiting, idle;
    CUevent event, done;
    OK(cuStreamCreate(&held, CU_STREAM_NON_BLOCKING));
    OK(cuStreamCreate(&waiting, CU_STREAM_NON_BLOCKING));
    OK(cuStreamCreate(&idle, CU_STREAM_NON_BLOCKING));
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    OK(cuEventCreate(&done, CU_EVENT_DISABLE_TIMING));
    OK(cuEventQuery(event));
    int version;
    OK(cuDriverGetVersion(&version));
    // Before CUDA 11.7 a stream cannot be held, so there the wait is only seen to end.
    pinned[0] = pinned[1] = 0;
    if (version >= 11070) OK(cuStreamWaitValue32(held, (CUdeviceptr)pinned, 1, CU_STREAM_WAIT_VALUE_GEQ));
    OK(cuMemsetD32Async(memory, 7, 1, held));
    OK(cuEventRecord(event, held));
    OK(cuStreamWaitEvent(waiting, event, 0));
    OK(cuEventRecord(event, idle));
    OK(cuMemcpyDtoHAsync(pinned + 1, memory, 4, waiting));
    OK(cuEventRecord(done, waiting));
    if (version >= 11070) EXPECT(CUDA_ERROR_NOT_READY, cuEventQuery(done));
    *(volatile unsigned *)pinned = 1;
    OK(cuEventSynchronize(done));
    EXPECT(7, pinned[1]);

    // Captured work runs at each launch and not before. Allocating or waiting spoils a capture.
    CUgraph graph;
    CUgraphExec executable;
    EXPECT(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
           cuStreamBeginCapture(CU_STREAM_LEGACY, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    OK(cuStreamBeginCapture(idle, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    EXPECT(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cuMemAlloc(&unused, 4));
    EXPECT(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(idle, &graph));
    OK(cuStreamBeginCapture(idle, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    EXPECT(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cuStreamSynchronize(idle));
    EXPECT(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(idle, &graph));
    OK(cuStreamBeginCapture(idle, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    EXPECT(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cuCtxSynchronize());
    EXPECT(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(idle, &graph));
    // A thread whose mode is relaxed may poll and wait for other work.
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    OK(cuStreamBeginCapture(idle, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    EXPECT(CU_STREAM_CAPTURE_MODE_GLOBAL, mode);
    OK(cuEventQuery(done));
    OK(cuStreamSynchronize(waiting));
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    OK(cuMemsetD32Async(memory, 8, 1, idle));
    OK(cuStreamEndCapture(idle, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    for (unsigned expected = 7; expected <= 8; expected++) {
        OK(cuMemcpyDtoHAsync(pinned + 1, memory, 4, idle));
        OK(cuGraphLaunch(executable, idle));
        OK(cuStreamSynchronize(idle));
        EXPECT(expected, pinned[1]);
    }

    CUmodule module;
    EXPECT(CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
           cuModuleLoadDataEx(&module, ".version 99.9\n.target sm_75\n", 0, NULL, NULL));
    OK(cuCtxSynchronize());
    OK(cuCtxPopCurrent(&current));
    OK(cuCtxGetCurrent(&current));
    EXPECT(NULL, current);
    return 0;
}
