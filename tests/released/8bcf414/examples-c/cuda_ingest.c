// Produces warp_robot's inputs on a GPU, hands them to Spinal there, and reads the action back on the CPU.
//
//     cuda_ingest tests/data/warp_robot [--forget-event]
//
// It exits 0 if the actions match those of an instance on the CPU, 1 if not, and 77 with no usable GPU.
// --forget-event leaves the event out, to show the race that it prevents.
#include <dlfcn.h>
#include <math.h>
#include <string.h>

#include <cuda.h>

#include "example.h"

enum { JOINTS = 6 };
static const int64_t SHAPE[] = {JOINTS};

// The driver is opened at run time, so that the program starts on a machine without one. cuda.h renames some
// functions, hence the two steps to a name.
static void *driver;
#define QUOTED(name) #name
#define NAME_OF(function) QUOTED(function)
#define CU(function, ...) check_cuda(((__typeof__(function) *)dlsym(driver, NAME_OF(function)))(__VA_ARGS__), #function)

static void check_cuda(CUresult result, const char *function) {
    if (result != CUDA_SUCCESS) {
        fprintf(stderr, "%s failed with CUDA error %d\n", function, (int)result);
        exit(2);
    }
}

// Stands for a simulator: values[i] = start + i / 8.
static const char PRODUCER[] = ".version 7.4\n.target sm_75\n.address_size 64\n"
                               ".visible .entry produce(.param .u64 values, .param .f32 start) {\n"
                               "  .reg .b32 %i; .reg .b64 %at, %offset; .reg .f32 %x, %start;\n"
                               "  ld.param.u64 %at, [values]; ld.param.f32 %start, [start];\n"
                               "  mov.u32 %i, %tid.x; cvt.rn.f32.u32 %x, %i; fma.rn.f32 %x, %x, 0f3E000000, %start;\n"
                               "  mul.wide.u32 %offset, %i, 4; add.u64 %at, %at, %offset; st.f32 [%at], %x; ret;\n"
                               "}\n";

static spinal_instance *create(const char *path, spinal_device device) {
    spinal_load_options options;
    spinal_pipeline *pipeline = NULL;
    spinal_instance *instance = NULL;
    check(spinal_load_options_init(&options, sizeof options));
    options.device = device;
    spinal_status status = spinal_pipeline_load(path, &options, &pipeline);
    if (status == SPINAL_NO_DEVICE) {
        fprintf(stderr, "skipped: %s\n", spinal_last_error());
        exit(77);
    }
    check(status);
    check(spinal_instance_create(pipeline, &instance));
    spinal_pipeline_free(pipeline);
    return instance;
}

// Real-time calls leave their message in the instance.
static void check_on(const spinal_instance *instance, spinal_status status) {
    if (status != SPINAL_OK) {
        fprintf(stderr, "%s: %s\n", spinal_status_name(status), spinal_instance_last_error(instance));
        exit(1);
    }
}

// Ticks on the GPU once `sync` allows, and compares with the CPU's tick on the same values.
static int matches(const char *how, spinal_instance *gpu, const spinal_cuda_sync *sync, spinal_instance *cpu,
                   float start) {
    float values[JOINTS], got[JOINTS], wanted[JOINTS];
    DLTensor input = spinal_tensor(values, SPINAL_FLOAT32, 1, SHAPE);
    DLTensor gpu_action = spinal_tensor(got, SPINAL_FLOAT32, 1, SHAPE);
    DLTensor cpu_action = spinal_tensor(wanted, SPINAL_FLOAT32, 1, SHAPE);
    spinal_operation tick = 0;
    check_on(gpu, spinal_instance_submit(gpu, 0, sync, NULL, &tick));
    check_on(gpu, spinal_instance_wait(gpu, tick, 60 * SECOND));
    check_on(gpu, spinal_instance_read(gpu, 0, &gpu_action, 0));

    for (int joint = 0; joint < JOINTS; joint++) values[joint] = start + (float)joint / 8;
    for (size_t port = 0; port < 2; port++) check_on(cpu, spinal_instance_write(cpu, port, &input, 0));
    check_on(cpu, spinal_instance_step(cpu));
    check_on(cpu, spinal_instance_read(cpu, 0, &cpu_action, 0));

    int same = 1;
    for (int joint = 0; joint < JOINTS; joint++) same &= fabsf(got[joint] - wanted[joint]) <= 1e-4f;
    printf("%s: %s\n", how, same ? "match" : "MISMATCH");
    return same;
}

int main(int argc, char **argv) {
    if (argc < 2) return fprintf(stderr, "usage: %s WARP_ROBOT_FOLDER [--forget-event]\n", argv[0]), 2;
    spinal_instance *gpu = create(argv[1], SPINAL_DEVICE_CUDA), *cpu = create(argv[1], SPINAL_DEVICE_CPU);
    if (!(driver = dlopen("libcuda.so.1", RTLD_NOW))) return fprintf(stderr, "skipped: %s\n", dlerror()), 77;

    // Spinal uses the device's primary context, as the CUDA runtime does.
    CUdevice device;
    CUcontext context;
    CUmodule module;
    CUfunction produce;
    CUstream stream;
    CUevent produced;
    CUdeviceptr joints;
    CU(cuDeviceGet, &device, 0);
    CU(cuDevicePrimaryCtxRetain, &context, device);
    CU(cuCtxPushCurrent, context);
    CU(cuModuleLoadDataEx, &module, PRODUCER, 0, NULL, NULL);
    CU(cuModuleGetFunction, &produce, module, "produce");
    CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    CU(cuEventCreate, &produced, CU_EVENT_DISABLE_TIMING);
    CU(cuMemAlloc, &joints, JOINTS * sizeof(float));

    // The one buffer serves as both the positions and the velocities.
    DLTensor tensor = spinal_tensor((void *)(uintptr_t)joints, SPINAL_FLOAT32, 1, SHAPE);
    tensor.device = (DLDevice){kDLCUDA, 0};
    for (size_t port = 0; port < 2; port++) check(spinal_instance_bind_input(gpu, 0, port, &tensor, NULL));

    // The simple way: wait for the producer on the host, and declare the data complete with {0}.
    float start = -0.5f;
    void *arguments[] = {&joints, &start};
    CU(cuLaunchKernel, produce, 1, 1, 1, JOINTS, 1, 1, 0, stream, arguments, NULL);
    CU(cuStreamSynchronize, stream);
    int same = matches("after synchronising", gpu, &(spinal_cuda_sync){0}, cpu, start);

    // The fast way: the GPU waits for an event, and the host does not.
    start = 0.75f;
    CU(cuLaunchKernel, produce, 1, 1, 1, JOINTS, 1, 1, 0, stream, arguments, NULL);
    CU(cuEventRecord, produced, stream);
    spinal_cuda_sync sync = {.flags = SPINAL_CUDA_EVENT, .wait_event = produced};
    same &=
        matches("with an event", gpu, argc > 2 && strcmp(argv[2], "--forget-event") == 0 ? NULL : &sync, cpu, start);

    // Freeing an instance waits for its work, so the buffer may go after it.
    spinal_instance_free(gpu);
    spinal_instance_free(cpu);
    CU(cuStreamSynchronize, stream);
    CU(cuMemFree, joints);
    CU(cuEventDestroy, produced);
    CU(cuStreamDestroy, stream);
    CU(cuModuleUnload, module);
    CU(cuCtxPopCurrent, &context);
    CU(cuDevicePrimaryCtxRelease, device);
    return same ? 0 : 1;
}
