// Spinal runs LEAPP robot pipelines in a fixed-latency control loop. This header is C99 and C++11.
// SPDX-License-Identifier: Apache-2.0
//
// scripts/header writes it from src/ffi. Do not edit it.
//
// - A call that can fail returns a spinal_status. Out-parameters come last, and are written only on success.
// - A "set-up" call may allocate and block. When it fails, spinal_last_error() says why.
// - A "real-time" call never allocates, locks or enters the kernel, even when it fails. It leaves its message in the
//   object: spinal_instance_last_error(), spinal_writer_last_error() or spinal_reader_last_error().
// - A null pointer is an error unless the comment gives it a meaning. Freeing null does nothing.
// - Spinal copies strings, options and descriptors. It keeps a pointer only where the comment says so.
// - A struct that starts with `struct_size` may grow. Prepare it with its `_init`, also for a getter. Spinal reads and
//   writes no further than that size, and refuses fields that it does not know unless they are zero.
// - The library installs no signal handler, starts no thread unasked, never changes the environment and prints nothing.

#ifndef SPINAL_H
#define SPINAL_H

#include <stddef.h>
#include <stdint.h>

#define SPINAL_VERSION_MAJOR 0
#define SPINAL_VERSION_MINOR 1
#define SPINAL_VERSION_PATCH 0

// The program's own dlpack.h is used if it was included first, or can be found. Otherwise the same layout follows.
#if !defined(DLPACK_DLPACK_H_) && !defined(SPINAL_OWN_DLPACK) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#elif __has_include(<dlpack.h>)
#include <dlpack.h>
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

#ifndef DLPACK_DLPACK_H_
typedef enum { kDLCPU = 1, kDLCUDA = 2, kDLCUDAHost = 3, kDLCUDAManaged = 13 } DLDeviceType;
typedef enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6 } DLDataTypeCode;

typedef struct {
    DLDeviceType device_type;
    int32_t device_id;
} DLDevice;

typedef struct {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
} DLDataType;

typedef struct {
    void *data;
    DLDevice device;
    int32_t ndim;
    DLDataType dtype;
    int64_t *shape;
    int64_t *strides;
    uint64_t byte_offset;
} DLTensor;
#endif

// A dlpack.h before 1.0 lacks these.
#ifndef DLPACK_MAJOR_VERSION
typedef struct {
    uint32_t major;
    uint32_t minor;
} DLPackVersion;

typedef struct DLManagedTensorVersioned {
    DLPackVersion version;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    DLTensor dl_tensor;
} DLManagedTensorVersioned;
#endif

// ======== Version, statuses and the log ========

// What a call came to: 0 is success. Later versions add numbers, and never reuse one.
typedef int32_t spinal_status;
// The call succeeded.
#define SPINAL_OK 0
// An argument or option is null, out of range or contradictory.
#define SPINAL_INVALID_ARGUMENT 1
// A file is missing or cannot be read or written.
#define SPINAL_IO_ERROR 2
// A file is damaged, wrongly hashed, or contradicts itself or another.
#define SPINAL_INVALID_FILE 3
// The input is well formed, but uses something that Spinal does not run.
#define SPINAL_UNSUPPORTED 4
// The input is larger than a stated limit, or than the memory that is available.
#define SPINAL_LIMIT_EXCEEDED 5
// No port or element has that name, or several have.
#define SPINAL_NOT_FOUND 6
// A tensor's type, shape or device does not fit its port.
#define SPINAL_TENSOR_MISMATCH 7
// An input was neither bound nor written.
#define SPINAL_UNBOUND 8
// No tick has succeeded yet, or none since a clear or a resume.
#define SPINAL_NOT_READY 9
// Another thread is using the object.
#define SPINAL_BUSY 10
// The tick met a value that it cannot compute with, such as an index out of range. Nothing was committed.
#define SPINAL_TICK_FAILED 11
// An earlier fault still stands.
#define SPINAL_FAULTED 12
// The device that was asked for is absent.
#define SPINAL_NO_DEVICE 13
// A defect in Spinal.
#define SPINAL_INTERNAL_ERROR 14
// A guard met NaN or infinity. Nothing was committed.
#define SPINAL_NON_FINITE 15
// An input or an output broke one of its limits. Nothing was committed.
#define SPINAL_OUT_OF_BOUNDS 16
// An input, or the outputs, are older than their maximum age.
#define SPINAL_STALE 17
// Too many ticks in a row ended after their deadline.
#define SPINAL_DEADLINE_MISSED 18
// The loop is paused, and its outputs hold.
#define SPINAL_PAUSED 19
// The operation or request is so old that its result is no longer kept.
#define SPINAL_EXPIRED 20
// The operation or request is not complete yet. Nothing was cancelled.
#define SPINAL_TIMEOUT 21
// The outputs differ from those of a trace.
#define SPINAL_TRACE_MISMATCH 22
// The system refused a real-time setting that was required.
#define SPINAL_PERMISSION_DENIED 23
// The device or its driver failed.
#define SPINAL_DEVICE_FAULT 24
// The robot's file does not let the present mode lead to that one.
#define SPINAL_NOT_ALLOWED 25

// How much a log line matters.
typedef int32_t spinal_log_level;
// A fault has latched, or something was lost.
#define SPINAL_LOG_ERROR 1
// Something is probably not as intended.
#define SPINAL_LOG_WARNING 2
// What a Warp kernel prints, and other news.
#define SPINAL_LOG_INFO 3
// Details for Spinal's own developers.
#define SPINAL_LOG_DEBUG 4

// Receives one line, with no newline, that is valid during the call. It must not set the log callback.
typedef void (*spinal_log_callback)(void *user_data, spinal_log_level level, const char *line);

// The library's version, such as "0.1.0". The text is static. Real-time.
const char *spinal_version(void);

// The name of a status, such as "SPINAL_BUSY". The text is static. Real-time.
const char *spinal_status_name(spinal_status status);

// Explains the last set-up call that failed on this thread. The text is valid until the next one does. Set-up.
const char *spinal_last_error(void);

// Sends log lines up to `level` to a callback, for the whole process; null stops them. It is called from set-up,
// collect and free calls, on their threads, and never from a tick. Once this returns, the old one is not called again.
// Set-up.
spinal_status spinal_set_log_callback(spinal_log_callback callback, void *user_data, spinal_log_level level);

// ======== Tensors ========
//
// A tensor is a DLPack DLTensor. Its strides may be null or explicit, and its data at any alignment. `lanes` above 1
// is a last axis. Its shape may differ from its port's only by axes of length 1. Spinal copies the descriptor, and
// borrows only the data.

// The type of a port's elements.
typedef int32_t spinal_dtype;
#define SPINAL_BOOL 1
#define SPINAL_INT8 2
#define SPINAL_INT16 3
#define SPINAL_INT32 4
#define SPINAL_INT64 5
#define SPINAL_UINT8 6
#define SPINAL_UINT16 7
#define SPINAL_UINT32 8
#define SPINAL_UINT64 9
#define SPINAL_FLOAT16 10
#define SPINAL_BFLOAT16 11
#define SPINAL_FLOAT32 12
#define SPINAL_FLOAT64 13
// A flag that lets a tensor's type differ from its port's. Values convert as in C.
#define SPINAL_CONVERT 1

// How a bound tensor differs from its port. Wherever one is taken, null means that it does not.
typedef struct spinal_mapping {
    size_t struct_size;
    // Null, or the robot's names for the tensor's elements along the port's named axis. There may be more than the
    // port has: the others are neither read nor written. In a quaternion, "w" and "qw" are the same component.
    const char *const *names;
    uint32_t name_count;
    // 0 or SPINAL_CONVERT.
    uint32_t flags;
} spinal_mapping;

// Fills in the defaults. `size` is `sizeof(*mapping)`, here and in every `_init`. Real-time.
spinal_status spinal_mapping_init(struct spinal_mapping *mapping, size_t size);

// Describes a plain C array. `shape` must last until the tensor has been passed on. A wrong argument is reported by
// the call that takes the tensor. Real-time.
DLTensor spinal_tensor(void *data, spinal_dtype dtype, int32_t ndim, const int64_t *shape);

// ======== Pipelines ========
//
// A pipeline is loaded, compiled and immutable. Any number of threads may use it at once.

// What runs the networks.
typedef int32_t spinal_engine;
// Spinal itself, and ONNX Runtime for what it cannot run.
#define SPINAL_ENGINE_AUTO 0
// Spinal alone. A pipeline that would not be real-time is refused.
#define SPINAL_ENGINE_NATIVE 1
// ONNX Runtime.
#define SPINAL_ENGINE_ORT 2

// Where a pipeline runs. One that is absent gives SPINAL_NO_DEVICE, never a fallback.
typedef int32_t spinal_device;
#define SPINAL_DEVICE_CPU 0
#define SPINAL_DEVICE_CUDA 1

// How the weights that files hold as float32 are kept.
typedef int32_t spinal_weights;
#define SPINAL_WEIGHTS_F32 0
// Rounded to 16-bit integers, with a scale for each output column. A tick still computes in float32.
#define SPINAL_WEIGHTS_INT16 1
// A load flag: use an ONNX Runtime that may upload telemetry, though ORT_DISABLE_TELEMETRY=1 is not set.
#define SPINAL_LOAD_ACCEPT_ORT_TELEMETRY 1
// A load flag: let a description or a model name files outside its folder.
#define SPINAL_LOAD_ALLOW_OUTSIDE_PATHS 2
// A load flag: use no SIMD instructions.
#define SPINAL_LOAD_PORTABLE 4
// A load flag: give a model the recipe that its config or its metadata holds.
#define SPINAL_LOAD_RECIPE 8

// The shape of a model's input, where its file leaves that open.
typedef struct spinal_input_shape {
    const char *input;
    const int64_t *shape;
    size_t ndim;
} spinal_input_shape;

// An output that becomes an input's value at the next tick.
typedef struct spinal_feedback {
    const char *output;
    const char *input;
} spinal_feedback;

// How to load. Wherever they are taken, null means the defaults, which are all zero.
typedef struct spinal_load_options {
    size_t struct_size;
    // The length of a bare model's symbolic batch axis; 0 means 1.
    size_t batch;
    spinal_engine engine;
    spinal_device device;
    // Which CUDA device.
    uint32_t device_index;
    // Any of SPINAL_LOAD_*.
    uint32_t flags;
    // The path of libonnxruntime, or null to look for it.
    const char *ort_library;
    // The state of a bare model, which has no description to wire it.
    const struct spinal_feedback *feedback;
    size_t feedback_count;
    // How often the loops of one Warp operation may turn before its tick fails; 0 means the default.
    uint64_t loop_budget;
    // For a recipe that names no joints: the robot's, in its order.
    const char *const *joint_names;
    size_t joint_name_count;
    // For a TorchScript model, or one with symbolic axes.
    const struct spinal_input_shape *shapes;
    size_t shape_count;
    // Where the models' random numbers start.
    uint64_t seed;
    // The threads that share each instance's large steps, with the one that ticks; 0 means 1.
    size_t threads;
    // The other threads, the workers, are each pinned to the next of these CPUs, if there are any.
    const uint32_t *worker_cpus;
    size_t worker_cpu_count;
    // The workers' SCHED_FIFO priority, or 0. Give them the loop's, since it waits for them.
    int32_t worker_priority;
    spinal_weights weights;
    // The most bytes of working memory that an instance may have; 0 means 1 GiB.
    size_t arena_limit;
    // A robot's file, or any other YAML file, whose `guards` section the pipeline's instances start with; or null.
    const char *guards;
} spinal_load_options;

// One file of a pipeline's folder, in memory.
typedef struct spinal_file {
    const char *name;
    const void *data;
    size_t size;
} spinal_file;

// A pipeline as a whole.
typedef struct spinal_pipeline_info {
    size_t struct_size;
    size_t input_count;
    size_t output_count;
    // The rate in Hz that the description gives, or 0.
    double frequency;
    // What loading warned of. The texts last as long as the pipeline's handle.
    const char *const *warnings;
    uint32_t warning_count;
    // 1 if a tick never allocates, locks or enters the kernel, except to wake or await its workers; else 0.
    uint32_t is_real_time;
    // The names of a robot's modes. Any other pipeline has none.
    const char *const *modes;
    size_t mode_count;
    // 64 hexadecimal digits that identify the models, their ports and their wiring, however they were compiled. The
    // text lasts as long as the pipeline's handle.
    const char *fingerprint;
} spinal_pipeline_info;

// What a port holds, whichever dialect its kind is written in. Velocities and accelerations are in the body's own
// frame; positions and rotations in the world's. More may be added: treat those as SPINAL_ROLE_OTHER.
typedef int32_t spinal_role;
#define SPINAL_ROLE_OTHER 0
#define SPINAL_ROLE_JOINT_POSITION 1
#define SPINAL_ROLE_JOINT_VELOCITY 2
#define SPINAL_ROLE_JOINT_EFFORT 3
#define SPINAL_ROLE_KP 4
#define SPINAL_ROLE_KD 5
#define SPINAL_ROLE_POSITION 6
#define SPINAL_ROLE_ROTATION 7
#define SPINAL_ROLE_LINEAR_VELOCITY 8
#define SPINAL_ROLE_ANGULAR_VELOCITY 9
#define SPINAL_ROLE_LINEAR_ACCELERATION 10
// A position and a rotation.
#define SPINAL_ROLE_POSE 11
// A linear and an angular velocity.
#define SPINAL_ROLE_TWIST 12
#define SPINAL_ROLE_IMAGE 13
// A robot's output that is 1 for its present mode, and 0 for the others.
#define SPINAL_ROLE_MODE 14
// A robot's input that one of its feeds gives. In a loop, give it no writer and no binding.
#define SPINAL_ROLE_FED 15
// A port flag: it says what should be, and not what is.
#define SPINAL_PORT_COMMAND 1
// A port flag: the guards that the pipeline was loaded with say how old this input may be.
#define SPINAL_PORT_HAS_MAX_AGE 2
// A port flag: they give this output safe values.
#define SPINAL_PORT_HAS_SAFE_VALUES 4

// An input or an output. Its pointers last as long as the pipeline's handle.
typedef struct spinal_port_info {
    size_t struct_size;
    // "node/port", or the tensor's own name for a bare model.
    const char *name;
    // The name within its node.
    const char *short_name;
    // What it means, such as "state/joint/position", or null.
    const char *kind;
    const int64_t *shape;
    int32_t ndim;
    spinal_dtype dtype;
    size_t element_count;
    size_t byte_count;
    // 1 if the description marks it as a setpoint; else 0.
    uint32_t is_setpoint;
    // The axis whose rows are successive instants, or -1.
    int32_t temporal_axis;
    spinal_role role;
    // Any of SPINAL_PORT_*.
    uint32_t flags;
    // The one body that a "frame/" kind names, or null for the robot's base.
    const char *body;
    // A name for each element, in order, if one axis holds them all; else null.
    const char *const *element_names;
} spinal_port_info;

// One axis of a port. Its pointers last as long as the pipeline's handle.
typedef struct spinal_axis_info {
    size_t struct_size;
    // What it runs over, or null.
    const char *kind;
    // Its elements' names. There may be none or, in a faulty description, the wrong number.
    const char *const *names;
    size_t name_count;
    // The time between the rows of a temporal axis, or 0.
    int64_t period_ns;
} spinal_axis_info;

// A float matches when |got - want| <= atol + rtol * |want|.
typedef struct spinal_tolerance {
    double rtol;
    double atol;
} spinal_tolerance;

// A loaded pipeline.
typedef struct spinal_pipeline spinal_pipeline;

// Fills in the defaults. Real-time.
spinal_status spinal_load_options_init(struct spinal_load_options *options, size_t size);

// Loads a policy's folder, its description, recipe or config, a bare model, or a robot's file. The caller frees the
// pipeline. Set-up.
spinal_status spinal_pipeline_load(const char *path,
                                   const struct spinal_load_options *options,
                                   struct spinal_pipeline **pipeline);

// Loads a folder's files from memory, with no file system. They are not needed after the call. Set-up.
spinal_status spinal_pipeline_load_from_memory(const struct spinal_file *files,
                                               size_t file_count,
                                               const struct spinal_load_options *options,
                                               struct spinal_pipeline **pipeline);

// Frees the handle. Its instances keep the weights and code alive for themselves. Set-up.
void spinal_pipeline_free(struct spinal_pipeline *pipeline);

// Prepares the struct for a getter. Real-time.
spinal_status spinal_pipeline_info_init(struct spinal_pipeline_info *info, size_t size);

// Prepares the struct for a getter. Real-time.
spinal_status spinal_port_info_init(struct spinal_port_info *info, size_t size);

// Prepares the struct for a getter. Real-time.
spinal_status spinal_axis_info_init(struct spinal_axis_info *info, size_t size);

// Describes the pipeline. Set-up.
spinal_status spinal_pipeline_get_info(const struct spinal_pipeline *pipeline, struct spinal_pipeline_info *info);

// Finds an input's index by "node/port", or by "port" alone if that is unique. Set-up.
spinal_status spinal_pipeline_find_input(const struct spinal_pipeline *pipeline, const char *name, size_t *input);

// Finds an output's index in the same way. Set-up.
spinal_status spinal_pipeline_find_output(const struct spinal_pipeline *pipeline, const char *name, size_t *output);

// Describes an input. Set-up.
spinal_status spinal_pipeline_get_input(const struct spinal_pipeline *pipeline,
                                        size_t input,
                                        struct spinal_port_info *info);

// Describes an output. Set-up.
spinal_status spinal_pipeline_get_output(const struct spinal_pipeline *pipeline,
                                         size_t output,
                                         struct spinal_port_info *info);

// Describes one axis of an input. Set-up.
spinal_status spinal_pipeline_get_input_axis(const struct spinal_pipeline *pipeline,
                                             size_t input,
                                             size_t axis,
                                             struct spinal_axis_info *info);

// Describes one axis of an output. Set-up.
spinal_status spinal_pipeline_get_output_axis(const struct spinal_pipeline *pipeline,
                                              size_t output,
                                              size_t axis,
                                              struct spinal_axis_info *info);

// Says which of the robot's elements an output drives: for each of the mapping's names, `driven` gets 1 or 0. Set-up.
spinal_status spinal_pipeline_find_driven(const struct spinal_pipeline *pipeline,
                                          size_t output,
                                          const spinal_mapping *mapping,
                                          uint8_t *driven);

// Replays a trace or a recording on an instance of its own, as a self-test before motors are enabled. A null `trace`
// is trace.safetensors beside the pipeline. A null `tolerance` is 1e-4 (2e-3 for float16), or none for a recording.
// SPINAL_TRACE_MISMATCH comes with the tick, port, element and both values. Set-up.
spinal_status spinal_pipeline_verify(const struct spinal_pipeline *pipeline,
                                     const char *trace,
                                     const struct spinal_tolerance *tolerance);

// ======== Instances ========
//
// An instance is one robot's state. One thread at a time may use it; a second gets SPINAL_BUSY, with no message.
// Only spinal_instance_trip may come from any thread at any time.

// How many sets of bindings an instance has. A tick names one, so double buffering costs nothing.
#define SPINAL_BINDING_SETS 8

// One robot's state, bindings and guards.
typedef struct spinal_instance spinal_instance;

// Creates an instance in the pipeline's initial state, and touches all of its memory. The caller frees it. Set-up.
spinal_status spinal_instance_create(const spinal_pipeline *pipeline, struct spinal_instance **instance);

// Waits for its work, collects, closes its recording, and frees it. No other thread may be using it. Set-up.
void spinal_instance_free(struct spinal_instance *instance);

// Explains the last call on this instance that failed. The text is the instance's, and changes when another fails.
// Real-time.
const char *spinal_instance_last_error(const struct spinal_instance *instance);

// Has every tick on binding set `set` read an input from a tensor. Keep the data alive until it is replaced or unbound
// and the operations that use it are complete; keep it unchanged while a tick is in flight. Set-up.
spinal_status spinal_instance_bind_input(struct spinal_instance *instance,
                                         uint32_t set,
                                         size_t input,
                                         const DLTensor *tensor,
                                         const spinal_mapping *mapping);

// Has every tick on binding set `set` write an output to a tensor: new, held or safe. It is untouched until there are
// such values, and may overlap a bound input. Keep the data alive as for an input. Set-up.
spinal_status spinal_instance_bind_output(struct spinal_instance *instance,
                                          uint32_t set,
                                          size_t output,
                                          const DLTensor *tensor,
                                          const spinal_mapping *mapping);

// As spinal_instance_bind_input or spinal_instance_bind_output, for the port that is called "node/port", or "port" if
// only one has that name. Set-up.
spinal_status spinal_instance_bind_named(struct spinal_instance *instance,
                                         uint32_t set,
                                         const char *name,
                                         const DLTensor *tensor,
                                         const spinal_mapping *mapping);

// Gives SPINAL_UNBOUND, and names them, if any inputs are neither bound in binding set `set` nor written. Set-up.
spinal_status spinal_instance_check_inputs(struct spinal_instance *instance, uint32_t set);

// Has every tick on binding set `set` write its spinal_status to a tensor of one int32, where a consumer on the GPU
// can see it. Keep the data alive as for an input. Set-up.
spinal_status spinal_instance_bind_status(struct spinal_instance *instance, uint32_t set, const DLTensor *tensor);

// Forgets an input's tensor. Set-up.
spinal_status spinal_instance_unbind_input(struct spinal_instance *instance, uint32_t set, size_t input);

// Forgets an output's tensor. Set-up.
spinal_status spinal_instance_unbind_output(struct spinal_instance *instance, uint32_t set, size_t output);

// Forgets the status word's tensor. Set-up.
spinal_status spinal_instance_unbind_status(struct spinal_instance *instance, uint32_t set);

// Copies an input in; the tensor is free again on return. The values serve every tick until they are replaced or, if
// the input is bound too, the next tick only. `flags` is 0 or SPINAL_CONVERT. Real-time.
spinal_status spinal_instance_write(struct spinal_instance *instance,
                                    size_t input,
                                    const DLTensor *tensor,
                                    uint32_t flags);

// Copies an output out, as it last left: new, held or safe. Until it has values it gives SPINAL_NOT_READY.
// `flags` is 0 or SPINAL_CONVERT. Real-time.
spinal_status spinal_instance_read(struct spinal_instance *instance,
                                   size_t output,
                                   const DLTensor *tensor,
                                   uint32_t flags);

// Runs one tick on binding set 0. One that fails commits nothing: feedback is unchanged, and all outputs hold or take
// their safe values. Real-time, if the pipeline is.
spinal_status spinal_instance_step(struct spinal_instance *instance);

// Runs one tick on another binding set. Real-time, if the pipeline is.
spinal_status spinal_instance_step_set(struct spinal_instance *instance, uint32_t set);

// As spinal_instance_step_set, for a host whose period varies. Rates and blends go by the time since the last step,
// but by no more than the period of spinal_guards_set_period, so that a gap lets nothing jump. Real-time, if the
// pipeline is.
spinal_status spinal_instance_step_elapsed(struct spinal_instance *instance, uint32_t set, int64_t elapsed_ns);

// Repeats the tick on scratch state, so that the next real one finds its code and weights in the caches. Call it over
// and over in the last moments before a tick that follows a sleep. Real-time, if the pipeline is.
spinal_status spinal_instance_warm(struct spinal_instance *instance);

// Returns to the initial state, and ends any fault. Bindings, written inputs and guards stay. Real-time.
spinal_status spinal_instance_reset(struct spinal_instance *instance);

// The bytes that a snapshot takes. They are the same for every instance of a pipeline. Real-time.
spinal_status spinal_instance_snapshot_size(struct spinal_instance *instance, size_t *size);

// Saves the whole state to the caller's buffer: feedback, the segments' memory, the last outputs, the blends' progress
// and any fault. Real-time.
spinal_status spinal_instance_save(struct spinal_instance *instance, void *snapshot, size_t size);

// Returns to a saved state, its fault included. Like a reset, it ends an earlier trip. A snapshot that is
// damaged, or from another pipeline, changes nothing. Real-time.
spinal_status spinal_instance_restore(struct spinal_instance *instance, const void *snapshot, size_t size);

// Delivers the ticks' log lines and runs the deleters of given tensors, on this thread. Set-up.
spinal_status spinal_instance_collect(struct spinal_instance *instance);

// ======== Operations and CUDA ordering ========
//
// A submit call that succeeds means only "accepted"; spinal_instance_wait has the result. On the CPU the same calls
// work, and are complete on return. A null `operation` drops the id.

// Names submitted work. It is never 0, and expires after 64 later operations.
typedef uint64_t spinal_operation;
// A flag that says that `stream` is present. A stream of 0 is then CUDA's default stream.
#define SPINAL_CUDA_STREAM 1
// A flag that says that the event is present.
#define SPINAL_CUDA_EVENT 2

// What must finish before Spinal touches the data. Null or {0} declares data that is complete already. The wait
// happens on the GPU and is fixed at submit, so the event may be recorded again at once.
typedef struct spinal_cuda_sync {
    uint64_t flags;
    // A CUstream, whose work so far is waited for.
    void *stream;
    // A CUevent.
    void *wait_event;
} spinal_cuda_sync;

// What is ordered after the results. Null or {0} is nothing.
typedef struct spinal_cuda_signal {
    uint64_t flags;
    // A CUstream, whose later work waits for the results.
    void *stream;
    // A CUevent, which is recorded after them.
    void *record_event;
} spinal_cuda_signal;

// Submits a tick on binding set `set`. SPINAL_BUSY means that too many operations are unfinished: 64, or as few as 4
// where the ports are large. Real-time on the CPU.
spinal_status spinal_instance_submit(spinal_instance *instance,
                                     uint32_t set,
                                     const struct spinal_cuda_sync *sync,
                                     const struct spinal_cuda_signal *signal,
                                     spinal_operation *operation);

// Submits spinal_instance_write. Keep the data alive and unchanged until the operation is complete.
// Real-time on the CPU.
spinal_status spinal_instance_submit_write(spinal_instance *instance,
                                           size_t input,
                                           const DLTensor *tensor,
                                           uint32_t flags,
                                           const struct spinal_cuda_sync *sync,
                                           spinal_operation *operation);

// Submits spinal_instance_read. `sync` names work that still uses the tensor. Keep the data alive and unused until the
// operation is complete. Real-time on the CPU.
spinal_status spinal_instance_submit_read(spinal_instance *instance,
                                          size_t output,
                                          const DLTensor *tensor,
                                          uint32_t flags,
                                          const struct spinal_cuda_sync *sync,
                                          const struct spinal_cuda_signal *signal,
                                          spinal_operation *operation);

// Submits a write from a tensor that Spinal then owns; keep its data unchanged. Its deleter runs exactly once, after
// its last use, in spinal_instance_collect or spinal_instance_free. On failure the caller still owns it: SPINAL_BUSY
// means that 64 tensors await collection. Real-time on the CPU.
spinal_status spinal_instance_give(spinal_instance *instance,
                                   size_t input,
                                   struct DLManagedTensorVersioned *tensor,
                                   uint32_t flags,
                                   const struct spinal_cuda_sync *sync,
                                   spinal_operation *operation);

// Returns an operation's result, or SPINAL_TIMEOUT, which cancels nothing and frees nothing. A timeout of 0 polls, and
// a negative one waits for ever. Real-time on the CPU.
spinal_status spinal_instance_wait(spinal_instance *instance, spinal_operation operation, int64_t timeout_ns);

// ======== Guards and faults ========
//
// A spinal_guards is a full set of settings, which an instance or a loop copies. New settings skip a tick whose
// inputs, outputs or feedback are not finite, and guard nothing else. Ages and deadlines are judged only in a loop.
// Limits and blends shape what leaves, never the feedback.

// What a guard does about a breach.
typedef int32_t spinal_action;
// The guard does not look.
#define SPINAL_ACTION_OFF 0
// The tick goes on with the nearest value that is allowed: the limit, or else the last good value.
#define SPINAL_ACTION_CLAMP 1
// The tick commits nothing, and the outputs hold. The next tick is tried as usual.
#define SPINAL_ACTION_SKIP 2
// The tick commits nothing, and the outputs take their safe values, or hold, until the fault is cleared.
#define SPINAL_ACTION_LATCH 3

// Why a fault latched.
typedef int32_t spinal_cause;
// No fault stands.
#define SPINAL_CAUSE_NONE 0
#define SPINAL_CAUSE_NON_FINITE_INPUT 1
#define SPINAL_CAUSE_NON_FINITE_OUTPUT 2
#define SPINAL_CAUSE_NON_FINITE_STATE 3
#define SPINAL_CAUSE_LIMIT 4
#define SPINAL_CAUSE_RATE 5
#define SPINAL_CAUSE_STALE_INPUT 6
#define SPINAL_CAUSE_STALE_OUTPUT 7
#define SPINAL_CAUSE_DEADLINE 8
#define SPINAL_CAUSE_TRIPPED 9
#define SPINAL_CAUSE_FAILED_TICK 10
// The GPU or its driver failed.
#define SPINAL_CAUSE_DEVICE_FAULT 12
#define SPINAL_CAUSE_INPUT_LIMIT 13
// The fault's value is the length.
#define SPINAL_CAUSE_NOT_UNIT_LENGTH 14
// The fault's value is the angle in radians.
#define SPINAL_CAUSE_TILT 15
// A defect in Spinal cut a tick short.
#define SPINAL_CAUSE_PANIC 16

// Numbers for a port's elements; they are copied. With `names`, there is one for each of the robot's names, matched
// as in a spinal_mapping. Without, there is one for all, one for each place along the last axis, or one for each.
typedef struct spinal_values {
    const double *values;
    size_t count;
    const char *const *names;
} spinal_values;

// A latched fault.
typedef struct spinal_fault {
    size_t struct_size;
    spinal_cause cause;
    // 1 if only a reset or a restore ends the fault, as when a Warp segment's own memory may have changed.
    uint32_t needs_reset;
    // The number of the tick, counted from 0.
    uint64_t tick;
    // The index of the input, output or feedback value that the cause is about, or -1.
    int64_t port;
    // The element within it, counted row by row in the port's order, or -1.
    int64_t element;
    // That element's value.
    double value;
} spinal_fault;

// Guard settings. One thread at a time may use them.
typedef struct spinal_guards spinal_guards;

// Creates the default settings for a pipeline's ports. The caller frees them. Set-up.
spinal_status spinal_guards_create(const spinal_pipeline *pipeline, struct spinal_guards **guards);

// Frees the settings. Copies that are in force stay so. Set-up.
void spinal_guards_free(struct spinal_guards *guards);

// What to do when an input holds NaN or infinity. SPINAL_ACTION_OFF suits a range sensor. Set-up.
spinal_status spinal_guards_set_non_finite_input(struct spinal_guards *guards, size_t input, spinal_action action);

// Keeps an input between `lowest` and `highest`. Null, or an infinity, leaves that side open. Set-up.
spinal_status spinal_guards_set_input_limits(struct spinal_guards *guards,
                                             size_t input,
                                             const struct spinal_values *lowest,
                                             const struct spinal_values *highest,
                                             spinal_action action);

// Keeps the length of an input's quaternion, or of its direction of gravity, within `tolerance` of 1.
// SPINAL_ACTION_CLAMP normalises it, and replaces one of no length with the last good one. Set-up.
spinal_status spinal_guards_set_unit_length(struct spinal_guards *guards,
                                            size_t input,
                                            double tolerance,
                                            spinal_action action);

// Limits the angle between the body's z axis and the vertical. The input is the body's rotation as a quaternion, or
// the direction of gravity in its frame. `order` is "wxyz" or "xyzw" for a quaternion whose components have no names,
// and else may be null. SPINAL_ACTION_CLAMP goes on with the last good rotation. Set-up.
spinal_status spinal_guards_set_max_tilt(struct spinal_guards *guards,
                                         size_t input,
                                         double radians,
                                         const char *order,
                                         spinal_action action);

// What to do when an output holds NaN or infinity. Set-up.
spinal_status spinal_guards_set_non_finite_output(struct spinal_guards *guards, size_t output, spinal_action action);

// What to do when feedback would become NaN or infinite. Set-up.
spinal_status spinal_guards_set_non_finite_state(struct spinal_guards *guards, spinal_action action);

// Whether a computation that fails, as on an index out of range, skips the tick or latches. Set-up.
spinal_status spinal_guards_set_failed_tick(struct spinal_guards *guards, spinal_action action);

// Keeps an output between `lowest` and `highest`. Null, or an infinity, leaves that side open. Set-up.
spinal_status spinal_guards_set_limits(struct spinal_guards *guards,
                                       size_t output,
                                       const struct spinal_values *lowest,
                                       const struct spinal_values *highest,
                                       spinal_action action);

// Limits how far an output moves in a second, from the values that last left. In a chunk, it holds from row to row.
// Null is no limit. Set-up.
spinal_status spinal_guards_set_rate_limit(struct spinal_guards *guards,
                                           size_t output,
                                           const struct spinal_values *per_second,
                                           spinal_action action);

// Blends an output in linearly at every return to SPINAL_OK. A start, clear or reset blends from `pose`; a resume, a
// swap and the end of staleness, like a null pose, from the values that last left. A pose that is given while the
// outputs are not SPINAL_OK says where the robot is: the next blend and the rate start from it. A duration of 0 is no
// blend. Set-up.
spinal_status spinal_guards_set_blend(struct spinal_guards *guards,
                                      size_t output,
                                      int64_t duration_ns,
                                      const struct spinal_values *pose);

// As spinal_guards_set_blend, whose pose is what an input holds at the blend's first tick, such as the joints'
// positions. Elements are matched by name. It also serves after staleness in which the safe values left. Set-up.
spinal_status spinal_guards_set_blend_from_input(struct spinal_guards *guards,
                                                 size_t output,
                                                 int64_t duration_ns,
                                                 size_t input);

// What an output takes while a fault stands, or a reader finds it stale. With null it holds. Set-up.
spinal_status spinal_guards_set_safe_values(struct spinal_guards *guards,
                                            size_t output,
                                            const struct spinal_values *values);

// The time that one step stands for, in rate limits and blends. The default is the pipeline's own period. A loop that
// has a period uses that instead. Set-up.
spinal_status spinal_guards_set_period(struct spinal_guards *guards, int64_t period_ns);

// How old an input may be at a tick, counted from its last new value that the other guards accepted.
// SPINAL_ACTION_CLAMP counts it, and goes on with the old value. Set-up.
spinal_status spinal_guards_set_max_input_age(struct spinal_guards *guards,
                                              size_t input,
                                              int64_t age_ns,
                                              spinal_action action);

// How long after their latch the outputs become stale. A reader then gets SPINAL_STALE and the safe values; with
// SPINAL_ACTION_CLAMP, the last values. The default is the latency plus three periods, and SPINAL_ACTION_SKIP. Set-up.
spinal_status spinal_guards_set_max_output_age(struct spinal_guards *guards, int64_t age_ns, spinal_action action);

// How many deadlines in a row may be missed. SPINAL_ACTION_CLAMP releases further late outputs at once, as no guard
// does; the others withhold them. Set-up.
spinal_status spinal_guards_set_max_misses(struct spinal_guards *guards, uint32_t count, spinal_action action);

// Replaces an instance's settings with a copy of these. Set-up.
spinal_status spinal_instance_set_guards(spinal_instance *instance, const struct spinal_guards *guards);

// Latches a fault on the caller's behalf: every step and read then delivers the safe values, until a clear or a reset.
// It is never SPINAL_BUSY, and is safe from any thread and from a signal handler. Real-time.
spinal_status spinal_instance_trip(spinal_instance *instance);

// Ends a fault, and starts the blends again. SPINAL_FAULTED means that it needs a reset. Real-time.
spinal_status spinal_instance_clear(spinal_instance *instance);

// Prepares the struct for a getter. Real-time.
spinal_status spinal_fault_init(struct spinal_fault *fault, size_t size);

// Describes the fault that stands, if any. Real-time.
spinal_status spinal_instance_get_fault(spinal_instance *instance, struct spinal_fault *fault);

// ======== The loop ========
//
// A loop owns an instance, and ticks it at a fixed period and latency. Any thread may call it. Its real-time calls
// leave no message. Times are nanoseconds on CLOCK_MONOTONIC, or on the caller's clock.

// What comes with a tick's outputs.
typedef struct spinal_reading {
    size_t struct_size;
    // SPINAL_OK for fresh outputs of a good tick. With any other status, what outputs there are hold, or are the safe
    // values. From a clear or a resume to the next release it is SPINAL_PAUSED, or in a triggered loop
    // SPINAL_NOT_READY, as it is at the start.
    spinal_status status;
    // For a sample, 1 if its time is after the chunk's last row, which then holds.
    uint32_t is_past_end;
    // How many good ticks have been released.
    uint64_t sequence;
    // The number of the last good tick.
    uint64_t tick;
    // When its inputs were latched.
    int64_t latch_time_ns;
    // When its outputs were released.
    int64_t release_time_ns;
    // The mode that a robot's outputs are of, as its place among those of spinal_pipeline_info; or -1.
    int64_t mode;
} spinal_reading;

// Runs in the loop's thread just before the latch, to fill the tensors of the instance's binding set 0. It returns
// SPINAL_OK if they hold new data: until they first do the loop waits, and they age from then on.
typedef spinal_status (*spinal_latch_callback)(void *user_data, uint64_t tick, int64_t time_ns);

// Runs in the loop's thread at each release, once there are outputs or a fault, and the tensors of binding set 0 hold
// them. A request that changes the status, such as a trip or a pause, releases at once.
typedef void (*spinal_release_callback)(void *user_data, const struct spinal_reading *reading);

// A loop flag: latch at `epoch_ns` plus whole periods, and never before it.
#define SPINAL_LOOP_EPOCH 1
// A loop flag: tick on each spinal_loop_trigger, and not by the clock.
#define SPINAL_LOOP_TRIGGERED 2
// A loop flag: use the caller's clock, which starts at 0 and moves only in spinal_loop_advance.
#define SPINAL_LOOP_MANUAL_CLOCK 4
// A loop flag: lock the whole process's memory, present and future, into RAM. It stays locked after the loop.
#define SPINAL_LOOP_LOCK_MEMORY 8
// A loop flag: fail to start, and not only warn, if the priority, the CPUs or locked memory are refused.
#define SPINAL_LOOP_REQUIRE_REAL_TIME 16

// How a loop keeps time. Null means the defaults.
typedef struct spinal_loop_options {
    size_t struct_size;
    // From one latch to the next; 0 means the pipeline's own period.
    int64_t period_ns;
    // From the latch to the release of the outputs, at most the period; 0 means as soon as they are ready.
    int64_t latency_ns;
    // How long before each latch the loop wakes to warm the caches. The default, -1, means 2 ms, or a tenth of the
    // period if that is less.
    int64_t lead_ns;
    int64_t epoch_ns;
    // Any of SPINAL_LOOP_*.
    uint32_t flags;
    // A SCHED_FIFO priority from 1 to 99, or 0 to leave the thread's alone.
    int32_t priority;
    // The CPUs to keep the thread on, if any.
    const uint32_t *cpus;
    size_t cpu_count;
    // Either callback may be null. They may make real-time calls, and spinal_loop_stop.
    spinal_latch_callback on_latch;
    spinal_release_callback on_release;
    void *user_data;
} spinal_loop_options;

// Whether a real-time setting took effect.
typedef int32_t spinal_setting;
// It was not asked for, or the loop has not started.
#define SPINAL_SETTING_NOT_ASKED 0
#define SPINAL_SETTING_APPLIED 1
#define SPINAL_SETTING_REFUSED 2

// What became of a loop's real-time settings.
typedef struct spinal_real_time_info {
    size_t struct_size;
    // What was refused, and what permission is missing; or "". The text lasts as long as the loop.
    const char *explanation;
    spinal_setting priority;
    spinal_setting affinity;
    spinal_setting locked_memory;
    // How many of them were refused.
    uint32_t refused_count;
} spinal_real_time_info;

// Something that a loop does between two ticks.
typedef int32_t spinal_request;
// Stop ticking. The outputs hold, with SPINAL_PAUSED.
#define SPINAL_REQUEST_PAUSE 1
// Tick again, and blend in from what last left.
#define SPINAL_REQUEST_RESUME 2
// As spinal_instance_reset, except that the outputs hold until the next good tick.
#define SPINAL_REQUEST_RESET 3
// As spinal_instance_clear. Like a reset, it ends no fault that came after it was asked for.
#define SPINAL_REQUEST_CLEAR 4
// As spinal_instance_trip. It holds for every read from then on, and wakes the loop to release the safe values.
#define SPINAL_REQUEST_TRIP 5

// Names a request.
typedef uint64_t spinal_ticket;

// How a time was distributed. The percentiles are rounded up, by 1.6% at most.
typedef struct spinal_distribution {
    uint64_t count;
    int64_t mean_ns;
    int64_t p50_ns;
    int64_t p90_ns;
    int64_t p99_ns;
    int64_t p999_ns;
    int64_t max_ns;
} spinal_distribution;

// A loop's figures since it was created.
typedef struct spinal_statistics {
    size_t struct_size;
    // The ticks that were attempted.
    uint64_t ticks;
    // Those of them that committed nothing.
    uint64_t failed_ticks;
    // Those that ended after their release time or, with no latency, after their period.
    uint64_t missed_deadlines;
    // The periods, or triggers, that got no tick because of an overrun.
    uint64_t skipped_periods;
    // How often an input was older than its maximum age at a latch.
    uint64_t stale_inputs;
    // How many values the guards have clamped.
    uint64_t clamps;
    // The time spent busy before latches and releases: warming, and waiting for the exact moment.
    int64_t warming_ns;
    // From when the thread should have woken for a tick to when it did.
    struct spinal_distribution wake_delay;
    // From the latch to the commit.
    struct spinal_distribution compute;
    // From when the outputs should have left to when they did.
    struct spinal_distribution release_error;
    // As in spinal_recording_info, at the last tick.
    uint64_t written_records;
    uint64_t dropped_records;
    uint64_t recording_has_failed;
} spinal_statistics;

// A control loop.
typedef struct spinal_loop spinal_loop;

// Fills in the defaults. Real-time.
spinal_status spinal_loop_options_init(struct spinal_loop_options *options, size_t size);

// Creates a loop, which does nothing until it is started, run or advanced. On success it owns the instance, whose
// handle must not be used or freed again. The caller frees the loop. Set-up.
spinal_status spinal_loop_create(spinal_instance *instance,
                                 const struct spinal_loop_options *options,
                                 struct spinal_loop **loop);

// Stops the loop, and frees it with its instances. No other call on it may be in progress. Its readers and writers
// stay valid, and are freed on their own. Set-up.
void spinal_loop_free(struct spinal_loop *loop);

// Frees the loop as spinal_loop_free does, but hands back the instance that it last ran. The caller frees that.
// Set-up.
spinal_status spinal_loop_finish(struct spinal_loop *loop, spinal_instance **instance);

// Gives SPINAL_UNBOUND, and names them, if any inputs are neither bound, written nor committed by a writer. Until they
// are, the loop does not tick. Set-up.
spinal_status spinal_loop_check_inputs(const struct spinal_loop *loop);

// Starts ticking on a thread of its own. On the caller's clock there is nothing to start. Set-up.
spinal_status spinal_loop_start(struct spinal_loop *loop);

// Ticks on this thread until spinal_loop_stop, and then restores the thread's priority and CPUs. It returns at once if
// a stop came first, while the loop was not running. Set-up.
spinal_status spinal_loop_run(struct spinal_loop *loop);

// Stops after the tick in progress. When it returns no callback is running or will run, until the loop is started
// again; but called from a callback, it cannot wait for that tick. The outputs then go stale at their maximum age.
// Set-up.
spinal_status spinal_loop_stop(struct spinal_loop *loop);

// Prepares the struct for a getter. Real-time.
spinal_status spinal_real_time_info_init(struct spinal_real_time_info *info, size_t size);

// Says what became of the real-time settings when the loop last started. Set-up.
spinal_status spinal_loop_get_real_time(const struct spinal_loop *loop, struct spinal_real_time_info *info);

// The time on the loop's clock. Real-time.
spinal_status spinal_loop_now(const struct spinal_loop *loop, int64_t *time_ns);

// Moves the caller's clock on, running on this thread all that falls due on the way. A latch at the very end of the
// step is left for the next call, so that the inputs of that moment can be written first; a step of 0 runs it. Set-up.
spinal_status spinal_loop_advance(struct spinal_loop *loop, int64_t step_ns);

// Has every tick from now on take this long on the caller's clock. Set-up.
spinal_status spinal_loop_inject_compute(struct spinal_loop *loop, int64_t time_ns);

// Starts a tick of a triggered loop. Triggers that come during a tick merge into one. Real-time, but for the system
// call that wakes the loop.
spinal_status spinal_loop_trigger(struct spinal_loop *loop);

// Asks for something to be done before the next tick. SPINAL_BUSY means that 64 requests wait; a trip never gets it,
// and is safe in a signal handler. `ticket` may be null. Real-time, but for the system call that wakes the loop for a
// trip, or a triggered loop for any request.
spinal_status spinal_loop_request(struct spinal_loop *loop, spinal_request request, spinal_ticket *ticket);

// Asks for the guard settings to be replaced by a copy of these. `ticket` may be null. Set-up, and never waits for
// the loop.
spinal_status spinal_loop_set_guards(struct spinal_loop *loop, const spinal_guards *guards, spinal_ticket *ticket);

// Asks for another instance with the same ports, of the same kinds, to take over with no tick missed. On success the
// loop owns it, and its handle must not be used or freed again. The inputs, the bindings, the last outputs and any
// fault stay with the loop. So do the guards and the recorder, unless the new instance was given its own; and even
// then an output keeps its safe values, if it has no others. `ticket` may be null. Set-up, and never waits for the
// loop.
spinal_status spinal_loop_swap(struct spinal_loop *loop, spinal_instance *instance, spinal_ticket *ticket);

// Hands back the instance that a swap replaced, or gives SPINAL_TIMEOUT until the swap has happened. The loop's guards
// and its fault do not come along. The caller frees it. Set-up.
spinal_status spinal_loop_reclaim(struct spinal_loop *loop, spinal_ticket ticket, spinal_instance **instance);

// Gives the number of the first tick that a request affects; `tick` may be null. SPINAL_TIMEOUT means not yet,
// SPINAL_EXPIRED that 64 requests have followed it, and SPINAL_FAULTED that a clear or a reset left a fault standing:
// a later one, or one that needs a reset. A mode may be refused with other statuses too. Real-time.
spinal_status spinal_loop_acknowledged(const struct spinal_loop *loop, spinal_ticket ticket, uint64_t *tick);

// As spinal_loop_acknowledged, but it first waits for the request. The timeout is in real time, and a negative one is
// for ever. If no thread drives the loop, this one serves the request; but on the caller's clock, a tick that is under
// way must first be advanced to its release. It blocks, and allocates nothing.
spinal_status spinal_loop_wait(struct spinal_loop *loop, spinal_ticket ticket, int64_t timeout_ns, uint64_t *tick);

// Prepares the struct for a getter. Real-time.
spinal_status spinal_statistics_init(struct spinal_statistics *statistics, size_t size);

// Reads the loop's figures without disturbing it. Real-time, at some tens of microseconds.
spinal_status spinal_loop_get_statistics(const struct spinal_loop *loop, struct spinal_statistics *statistics);

// Delivers the ticks' log lines, and frees what the loop has finished with, on this thread. Set-up.
spinal_status spinal_loop_collect(struct spinal_loop *loop);

// ======== Mailboxes ========
//
// Writers and readers exchange the latest values with a loop. Neither holds the other up, or sees a torn set. One
// thread at a time may use each; a second gets SPINAL_BUSY. Keep a bound tensor's data alive until it is replaced or
// its writer or reader is freed. Only a commit, read or sample touches it, on the caller's thread.

// As a time, the present on the loop's clock.
#define SPINAL_NOW 9223372036854775807
// A sampling flag: move linearly from row to row, instead of holding each until the next.
#define SPINAL_SAMPLE_INTERPOLATE 1

// How to sample an output with a temporal axis. Null means the defaults, which are all zero.
typedef struct spinal_sampling {
    size_t struct_size;
    // Row k applies at its latch time + `offset_ns` + k row periods.
    int64_t offset_ns;
    // How long to move linearly from the last chunk to a new one. Keep it within the loop's period.
    int64_t cross_fade_ns;
    // 0 or SPINAL_SAMPLE_INTERPOLATE.
    uint64_t flags;
} spinal_sampling;

// The only writer of some of a loop's inputs.
typedef struct spinal_writer spinal_writer;

// One thread's view of a loop's outputs.
typedef struct spinal_reader spinal_reader;

// Creates the writer of some inputs. An input has one writer at a time, and the loop waits until every input has
// arrived once. The caller frees the writer. Set-up.
spinal_status spinal_writer_create(spinal_loop *loop,
                                   const size_t *inputs,
                                   size_t input_count,
                                   struct spinal_writer **writer);

// Frees a writer. Its inputs keep their last values, and age. Set-up.
void spinal_writer_free(struct spinal_writer *writer);

// Explains the last call on this writer that failed. The text is the writer's. Real-time.
const char *spinal_writer_last_error(const struct spinal_writer *writer);

// Has every commit read one of the writer's inputs from a tensor. Set-up.
spinal_status spinal_writer_bind(struct spinal_writer *writer,
                                 size_t input,
                                 const DLTensor *tensor,
                                 const spinal_mapping *mapping);

// As spinal_writer_bind, for the input that is called "node/port", or "port" if only one node has it. Set-up.
spinal_status spinal_writer_bind_named(struct spinal_writer *writer,
                                       const char *name,
                                       const DLTensor *tensor,
                                       const spinal_mapping *mapping);

// Copies all of the writer's inputs to the loop as one set. `time_ns` is when they were measured, or SPINAL_NOW. A
// time in the future counts as now only the first time it is seen. `sequence`, which may be null, gets the set's
// number, from 1. Real-time.
spinal_status spinal_writer_commit(struct spinal_writer *writer, int64_t time_ns, uint64_t *sequence);

// As spinal_writer_commit, once the work that fills the writer's CUDA tensors is complete. It blocks until then.
spinal_status spinal_writer_commit_after(struct spinal_writer *writer,
                                         const spinal_cuda_sync *sync,
                                         int64_t time_ns,
                                         uint64_t *sequence);

// Gives the number of the last set that the loop has taken, or 0. Real-time.
spinal_status spinal_writer_latched(struct spinal_writer *writer, uint64_t *sequence);

// Creates a reader; there may be any number. The caller frees it. Set-up.
spinal_status spinal_reader_create(spinal_loop *loop, struct spinal_reader **reader);

// Frees a reader. Set-up.
void spinal_reader_free(struct spinal_reader *reader);

// Explains the last call on this reader that did not give SPINAL_OK. The text is the reader's. Real-time.
const char *spinal_reader_last_error(const struct spinal_reader *reader);

// Has every read write an output to a tensor. Set-up.
spinal_status spinal_reader_bind(struct spinal_reader *reader,
                                 size_t output,
                                 const DLTensor *tensor,
                                 const spinal_mapping *mapping);

// As spinal_reader_bind, for the output that is called "node/port", or "port" if only one node has it. Set-up.
spinal_status spinal_reader_bind_named(struct spinal_reader *reader,
                                       const char *name,
                                       const DLTensor *tensor,
                                       const spinal_mapping *mapping);

// Writes the latest outputs, all from one tick, to the bound tensors, and returns their status. Their age is checked
// here, so a hung loop gives SPINAL_STALE and the safe values. Before the first good tick, only safe values
// are written. Real-time.
spinal_status spinal_reader_read(struct spinal_reader *reader);

// Waits until there is a new good tick or another status since the last read or sample, and then reads. SPINAL_TIMEOUT
// leaves the tensors untouched. The timeout is in real time, and a negative one is for ever. It blocks, and allocates
// nothing.
spinal_status spinal_reader_wait(struct spinal_reader *reader, int64_t timeout_ns);

// Has every sample of an output go to a tensor, whose shape is the output's without its temporal axis. Set-up.
spinal_status spinal_reader_bind_row(struct spinal_reader *reader,
                                     size_t output,
                                     const DLTensor *tensor,
                                     const spinal_mapping *mapping);

// Fills in the defaults. Real-time.
spinal_status spinal_sampling_init(struct spinal_sampling *sampling, size_t size);

// As spinal_reader_read, but writes only the row of one output that applies at `time_ns`, or at SPINAL_NOW. Past the
// chunk's end its last row holds, and the reading says so. Real-time.
spinal_status spinal_reader_sample(struct spinal_reader *reader,
                                   size_t output,
                                   int64_t time_ns,
                                   const struct spinal_sampling *sampling);

// Prepares the struct for a getter. Real-time.
spinal_status spinal_reading_init(spinal_reading *reading, size_t size);

// Describes the outputs of the last read or sample. Real-time.
spinal_status spinal_reader_get_reading(struct spinal_reader *reader, spinal_reading *reading);

// Describes the fault that stood at the last read or sample, if any. Real-time.
spinal_status spinal_reader_get_fault(struct spinal_reader *reader, spinal_fault *fault);

// ======== Robots and feeds ========
//
// A robot's file loads as a pipeline that has modes. A feed is a slow loop whose outputs are a fast one's inputs.

// An output of a feed, and the input that it becomes.
typedef struct spinal_link {
    size_t output;
    size_t input;
} spinal_link;

// Switches a robot to a mode from the next tick on. Asking for the present one changes nothing. It gives
// SPINAL_NOT_ALLOWED if the file forbids the switch, SPINAL_FAULTED while a fault stands, and SPINAL_UNBOUND if the
// mode needs an input that has no value. Real-time.
spinal_status spinal_instance_request_mode(spinal_instance *instance, const char *mode);

// Asks a robot for a mode, or gives SPINAL_NOT_FOUND. `ticket`, which may be null, tells whether it was granted: it is
// refused as on an instance, and with SPINAL_STALE if the mode needs an input that is too old. A ticket's refusal is
// also logged. Real-time, as spinal_loop_request is.
spinal_status spinal_loop_request_mode(spinal_loop *loop, const char *mode, spinal_ticket *ticket);

// Has each good tick of `feed` give some of the loop's inputs, which count as being as old as the oldest measurement
// behind them. With no links, every output goes to the input of its short name, if there is one. From now on the loop
// starts, stops, advances, clears, resets and collects the feed along with itself, and keeps it alive; the caller still
// frees its handle. Neither may be running. Set-up.
spinal_status spinal_loop_add_feed(spinal_loop *loop,
                                   spinal_loop *feed,
                                   const struct spinal_link *links,
                                   size_t link_count);

// Gives a new handle to one of a loop's feeds, whose inputs need writers; or SPINAL_NOT_FOUND past the last. Those of a
// robot's file come first, in its order. `pipeline`, which may be null, gets a handle to the feed's. The caller frees
// both. Set-up.
spinal_status spinal_loop_get_feed(const spinal_loop *loop,
                                   size_t index,
                                   spinal_loop **feed,
                                   spinal_pipeline **pipeline);

// Finds the place of the component that has a name, such as "qw" or "lin_vel_x", in ROS's order: x, y, z for a vector,
// and then w for a rotation. A twist has its linear part first, and a pose its position. Set-up.
spinal_status spinal_role_find_component(spinal_role role, const char *name, size_t *place);

// ======== Recording ========

// How to record. Null means the defaults, which are all zero.
typedef struct spinal_record_options {
    size_t struct_size;
    // The size of the queue to the file; 0 means 8 MiB, or more for large ports. While it is full, records are
    // dropped.
    size_t queue_bytes;
    // The most ticks from one snapshot to the next; 0 means 1,000. One also follows every drop.
    uint64_t snapshot_interval;
    // Before the file grows past this size it is moved aside, and a new one begins. 0 means an eighth of the total, or
    // with no total any size.
    uint64_t max_file_bytes;
    // The oldest files that were moved aside, those of earlier runs too, are deleted so that all stay within this
    // size. 0 deletes none.
    uint64_t max_total_bytes;
    // Unless it is 0, this much of the past is kept in memory, and a file is written only at a fault.
    int64_t black_box_ns;
    // 0 or SPINAL_RECORD_BLOCKING.
    uint64_t flags;
} spinal_record_options;

// A recording flag, for simulations: a tick waits while the queue is full, so that nothing is dropped.
#define SPINAL_RECORD_BLOCKING 1

// Values of the caller's own in a recording. One thread at a time may use it; a second gets SPINAL_BUSY.
typedef struct spinal_channel spinal_channel;

// How a recording is going. A record is one tick, event or snapshot.
typedef struct spinal_recording_info {
    size_t struct_size;
    // The records that have reached a file.
    uint64_t written;
    // The records that were lost, to a full queue or to a file that failed.
    uint64_t dropped;
    // 1 if there is a recording; else 0.
    uint32_t is_recording;
    // 1 if the file has failed, as on a full disk. Nothing is written after that.
    uint32_t has_failed;
} spinal_recording_info;

// Fills in the defaults. Real-time.
spinal_status spinal_record_options_init(struct spinal_record_options *options, size_t size);

// Records every tick and event to an MCAP file, and starts a thread that writes it. Ticks never wait for the disk. An
// earlier file is moved aside: run.mcap becomes run.1.mcap, or the next number. The recording goes on in a loop that
// takes the instance. Set-up.
spinal_status spinal_instance_record(spinal_instance *instance,
                                     const char *path,
                                     const struct spinal_record_options *options);

// Prepares the struct for a getter. Real-time.
spinal_status spinal_recording_info_init(struct spinal_recording_info *info, size_t size);

// Says how the recording is going. Real-time.
spinal_status spinal_instance_get_recording(spinal_instance *instance, struct spinal_recording_info *info);

// Writes what is queued, and closes the file. SPINAL_IO_ERROR means that the file failed on the way. Set-up.
spinal_status spinal_instance_stop_recording(spinal_instance *instance);

// As spinal_instance_record, from a loop's next tick on. `ticket` may be null. Set-up, and never waits for the loop.
spinal_status spinal_loop_record(spinal_loop *loop,
                                 const char *path,
                                 const struct spinal_record_options *options,
                                 spinal_ticket *ticket);

// As spinal_instance_stop_recording, while the loop ticks on. `info`, which may be null, gets the last counts. Set-up.
spinal_status spinal_loop_stop_recording(spinal_loop *loop, struct spinal_recording_info *info);

// Adds a channel to the recording of an instance or of a loop; the other of the two is null. Each element has a name.
// The caller frees the channel. Set-up.
spinal_status spinal_channel_create(spinal_instance *instance,
                                    spinal_loop *loop,
                                    const char *name,
                                    const char *const *elements,
                                    size_t element_count,
                                    struct spinal_channel **channel);

// Frees a channel, before or after its recording ends. Set-up.
void spinal_channel_free(struct spinal_channel *channel);

// Records one value for each element. They go with the next tick; `time_ns` is on the ticks' clock, or SPINAL_NOW for
// that tick's time. SPINAL_TENSOR_MISMATCH means another count, SPINAL_BUSY that the values were dropped, and
// SPINAL_EXPIRED that the recording has ended. Real-time.
spinal_status spinal_channel_write(struct spinal_channel *channel, const double *values, size_t count, int64_t time_ns);

// ======== Profiling ========

// Kinds of step, as bits that may be combined.
typedef uint32_t spinal_step_kind;
// A Warp kernel, or another of Warp's computations.
#define SPINAL_STEP_KERNEL 1
#define SPINAL_STEP_COPY 2
#define SPINAL_STEP_FILL 4
// An operator of a network.
#define SPINAL_STEP_NETWORK 8

// One step's part of a tick. Its texts last as long as the profile.
typedef struct spinal_step_info {
    size_t struct_size;
    const char *node;
    // Its operator, or its Warp kernel.
    const char *name;
    double mean_ns;
    // Its share of all steps' time, from 0 to 1.
    double share;
    spinal_step_kind kind;
    // Its place among the steps of every kind, the slowest being 0.
    uint32_t rank;
} spinal_step_info;

// The times of a pipeline's steps. Any number of threads may read it.
typedef struct spinal_profile spinal_profile;

// Times `ticks` ticks step by step, on scratch state and the inputs last latched or written, and keeps the steps whose
// kind is among `kinds`; 0 keeps all. Ordinary ticks pay nothing for this. The caller frees the profile. Set-up.
spinal_status spinal_instance_profile(spinal_instance *instance,
                                      uint64_t ticks,
                                      spinal_step_kind kinds,
                                      struct spinal_profile **profile);

// Frees a profile. Set-up.
void spinal_profile_free(struct spinal_profile *profile);

// How many steps a profile kept. Set-up.
spinal_status spinal_profile_count_steps(const struct spinal_profile *profile, size_t *count);

// Prepares the struct for a getter. Real-time.
spinal_status spinal_step_info_init(struct spinal_step_info *info, size_t size);

// Describes one of the steps that were kept, the slowest first. Set-up.
spinal_status spinal_profile_get_step(const struct spinal_profile *profile, size_t step, struct spinal_step_info *info);

// Writes the first ticks, with steps of every kind, as a trace that Perfetto opens. Set-up.
spinal_status spinal_profile_save_timeline(const struct spinal_profile *profile, const char *path);

// ======== Inspection ========
//
// What the command's `inspect --json` and `doctor --json` print. The caller frees each text with free().

// Describes what spinal_pipeline_load would load, as JSON. This also works for a description whose models are
// missing. Set-up.
spinal_status spinal_inspect(const char *path, const spinal_load_options *options, char **json);

// Describes what this machine offers and lacks, as JSON. It looks for ONNX Runtime as loading does, first at
// `ort_library` unless that is null. It starts NVIDIA's driver if there is one, and raises the calling thread's
// priority for a moment. Set-up.
spinal_status spinal_doctor(const char *ort_library, char **json);

#ifdef __cplusplus
}
#endif

#endif
