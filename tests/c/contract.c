// contract DATA SCRATCH: the promises of the header, apart from the loop's. It runs under Valgrind.
#include <pthread.h>

#include "test.h"

static const char *data, *scratch;
static spinal_pipeline *probe;

static const char *in(const char *folder, const char *name) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static spinal_file slurp(const char *folder, const char *name) {
    char path[256], *bytes = malloc(4096);
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(in(data, path), "rb");
    const spinal_file result = {name, bytes, fread(bytes, 1, 4096, file)};
    fclose(file);
    return result;
}

static void loading(void) {
    spinal_pipeline *const untouched = (spinal_pipeline *)&data, *pipeline = untouched;
    PREPARED(spinal_load_options, options);
    EXPECT(SPINAL_IO_ERROR, spinal_pipeline_load(in(data, "absent"), NULL, &pipeline));
    SAYS(spinal_last_error(), "absent");
    options.engine = 99;
    EXPECT(SPINAL_INVALID_ARGUMENT, spinal_pipeline_load(in(data, "tiny"), &options, &pipeline));
    options.engine = SPINAL_ENGINE_NATIVE;
    options.flags = 1u << 20;
    EXPECT(SPINAL_INVALID_ARGUMENT, spinal_pipeline_load(in(data, "tiny"), &options, &pipeline));
    options.flags = SPINAL_LOAD_PORTABLE;
    options.device = SPINAL_DEVICE_CUDA;
    options.device_index = 4000;
    EXPECT(SPINAL_NO_DEVICE, spinal_pipeline_load(in(data, "tiny"), &options, &pipeline));
    CHECK(pipeline == untouched);

    // A bare model from memory, with its state wired by option. The bytes may go at once.
    const spinal_file model = slurp("probe/plain", "probe.onnx");
    const spinal_feedback state = {"next_state", "state"};
    PREPARED(spinal_pipeline_info, info);
    options.device = SPINAL_DEVICE_CPU;
    options.feedback = &state;
    options.feedback_count = 1;
    OK(spinal_pipeline_load_from_memory(&model, 1, &options, &pipeline));
    free((void *)model.data);
    OK(spinal_pipeline_get_info(pipeline, &info));
    CHECK(info.input_count == 3 && info.frequency == 0);
    EXPECT(SPINAL_INVALID_ARGUMENT, spinal_pipeline_verify(pipeline, NULL, NULL));
    spinal_pipeline_free(pipeline);

    OK(spinal_pipeline_load(in(data, "tiny/tiny.yaml"), NULL, &pipeline));
    OK(spinal_pipeline_verify(pipeline, NULL, NULL));
    EXPECT(SPINAL_TRACE_MISMATCH, spinal_pipeline_verify(pipeline, in(scratch, "wrong.safetensors"), NULL));
    SAYS(spinal_last_error(), "policy/action");
    OK(spinal_pipeline_verify(pipeline, in(scratch, "wrong.safetensors"), &(spinal_tolerance){0, 10}));
    spinal_pipeline_free(pipeline);
}

static void ports(void) {
    size_t index = 99;
    uint8_t driven[4];
    PREPARED(spinal_port_info, port);
    PREPARED(spinal_axis_info, axis);
    PREPARED(spinal_mapping, mapping);
    EXPECT(SPINAL_NOT_FOUND, spinal_pipeline_find_input(probe, "chunk", &index));
    CHECK(index == 99);
    OK(spinal_pipeline_find_output(probe, "chunk", &index));
    OK(spinal_pipeline_get_output(probe, index, &port));
    CHECK(!strcmp(port.name, "probe/chunk") && port.dtype == SPINAL_FLOAT32 && !port.kind && port.temporal_axis == 0);
    CHECK(port.ndim == 2 && port.shape[0] == 4 && port.shape[1] == 3 && port.byte_count == 48);
    OK(spinal_pipeline_get_output_axis(probe, index, 0, &axis));
    CHECK(axis.period_ns == 10 * MS && axis.name_count == 0);
    OK(spinal_pipeline_get_input_axis(probe, POSITION, 1, &axis));
    CHECK(axis.name_count == 3 && !strcmp(axis.names[2], "ankle"));
    EXPECT(SPINAL_INVALID_ARGUMENT, spinal_pipeline_get_input_axis(probe, POSITION, 2, &axis));
    EXPECT(SPINAL_INVALID_ARGUMENT, spinal_pipeline_get_input(probe, SIZE_MAX, &port));
    mapping.names = (const char *const[]){"ankle", "neck", "hip", "knee"};
    mapping.name_count = 4;
    OK(spinal_pipeline_find_driven(probe, TARGET, &mapping, driven));
    CHECK(!memcmp(driven, "\1\0\1\1", 4));
}

// A program built against an older header has shorter structs, and one built against a newer has longer ones.
static void other_struct_sizes(void) {
    const size_t short_options = offsetof(spinal_load_options, engine), short_info = offsetof(spinal_port_info, kind);
    spinal_load_options *options = malloc(short_options);
    spinal_port_info *info = malloc(short_info);
    spinal_pipeline *pipeline;
    OK(spinal_load_options_init(options, short_options));
    OK(spinal_pipeline_load(in(data, "tiny"), options, &pipeline));
    OK(spinal_pipeline_verify(pipeline, NULL, NULL));
    OK(spinal_port_info_init(info, short_info));
    OK(spinal_pipeline_get_input(pipeline, 0, info));
    CHECK(info->struct_size == short_info && !strcmp(info->short_name, "obs"));
    spinal_pipeline_free(pipeline);
    free(options);
    free(info);

    struct {
        spinal_load_options known;
        uint64_t later;
    } longer = {.later = 5};
    EXPECT(SPINAL_INVALID_ARGUMENT, spinal_pipeline_load(in(data, "tiny"), &longer.known, &pipeline));
    SAYS(spinal_last_error(), "spinal_load_options_init");
    OK(spinal_load_options_init(&longer.known, sizeof longer));
    OK(spinal_pipeline_load(in(data, "tiny"), &longer.known, &pipeline));
    spinal_pipeline_free(pipeline);
    longer.later = 1;
    EXPECT(SPINAL_UNSUPPORTED, spinal_pipeline_load(in(data, "tiny"), &longer.known, &pipeline));
}

static void binding_sets_and_operations(void) {
    float position[2][3] = {{1, 2, 3}, {4, 5, 6}}, target[2][3] = {{0}};
    int32_t word = -1;
    spinal_operation first, last;
    spinal_instance *robot = new_probe(probe);
    for (uint32_t set = 0; set < 2; set++) {
        const DLTensor input = VECTOR(position[set], SPINAL_FLOAT32, 3);
        const DLTensor output = VECTOR(target[set], SPINAL_FLOAT32, 3);
        OK(spinal_instance_bind_input(robot, set, POSITION, &input, NULL));
        OK(spinal_instance_bind_output(robot, set, TARGET, &output, NULL));
        EXPECT(SPINAL_INVALID_ARGUMENT, spinal_instance_bind_input(robot, SPINAL_BINDING_SETS, POSITION, &input, NULL));
    }
    const DLTensor status = spinal_tensor(&word, SPINAL_INT32, 0, NULL), total = VECTOR(target[0], SPINAL_FLOAT32, 3);
    OK(spinal_instance_bind_status(robot, 1, &status));
    EXPECT(SPINAL_NOT_READY, spinal_instance_read(robot, TOTAL, &total, 0));
    OK(spinal_instance_submit(robot, 1, &(spinal_cuda_sync){0}, &(spinal_cuda_signal){0}, &first));
    OK(spinal_instance_wait(robot, first, -1));
    CHECK(target[1][2] == 6 && target[0][2] == 0 && word == SPINAL_OK);

    position[1][0] = NAN;
    OK(spinal_instance_submit(robot, 1, NULL, NULL, &last));
    EXPECT(SPINAL_NON_FINITE, spinal_instance_wait(robot, last, 0));
    SAYS(spinal_instance_last_error(robot), "(hip) is NaN");
    CHECK(word == SPINAL_NON_FINITE);
    OK(spinal_instance_submit_read(robot, TARGET, &total, 0, NULL, NULL, NULL));
    CHECK(target[0][0] == 4);
    for (int count = 0; count < 62; count++) OK(spinal_instance_submit_write(robot, POSITION, &total, 0, NULL, NULL));
    EXPECT(SPINAL_EXPIRED, spinal_instance_wait(robot, first, 0));
    EXPECT(SPINAL_NON_FINITE, spinal_instance_wait(robot, last, 0));
    EXPECT(SPINAL_INVALID_ARGUMENT, spinal_instance_wait(robot, 0, 0));
    EXPECT(SPINAL_INVALID_ARGUMENT, spinal_instance_submit(robot, 0, &(spinal_cuda_sync){0, &word, NULL}, NULL, NULL));
    const spinal_cuda_sync no_event = {SPINAL_CUDA_EVENT, NULL, NULL};
    EXPECT(SPINAL_INVALID_ARGUMENT, spinal_instance_submit(robot, 0, &no_event, NULL, NULL));

    OK(spinal_instance_step_set(robot, 1));
    OK(spinal_instance_step(robot));
    OK(spinal_instance_unbind_input(robot, 0, POSITION));
    EXPECT(SPINAL_UNBOUND, spinal_instance_step(robot));
    spinal_instance_free(robot);
}

static int deletions;

static void delete_tensor(DLManagedTensorVersioned *tensor) {
    deletions++;
    free(tensor->dl_tensor.data);
    free(tensor);
}

static DLManagedTensorVersioned *managed_position(float value) {
    static const int64_t shape[] = {3};
    DLManagedTensorVersioned *tensor = calloc(1, sizeof *tensor);
    float *values = calloc(3, sizeof *values);
    values[0] = value;
    tensor->version.major = 1;
    tensor->deleter = delete_tensor;
    tensor->dl_tensor = spinal_tensor(values, SPINAL_FLOAT32, 1, shape);
    return tensor;
}

static void giving(void) {
    float target[3];
    const DLTensor output = VECTOR(target, SPINAL_FLOAT32, 3);
    spinal_instance *robot = new_probe(probe);
    for (int count = 1; count <= 64; count++) {
        OK(spinal_instance_give(robot, POSITION, managed_position(count), 0, NULL, NULL));
    }
    OK(spinal_instance_step(robot));
    OK(spinal_instance_read(robot, TARGET, &output, 0));
    CHECK(target[0] == 64 && deletions == 0);

    DLManagedTensorVersioned *refused = managed_position(0);
    EXPECT(SPINAL_BUSY, spinal_instance_give(robot, POSITION, refused, 0, NULL, NULL));
    OK(spinal_instance_collect(robot));
    CHECK(deletions == 64);
    EXPECT(SPINAL_TENSOR_MISMATCH, spinal_instance_give(robot, GAIN, refused, 0, NULL, NULL));
    refused->version.major = 2;
    EXPECT(SPINAL_UNSUPPORTED, spinal_instance_give(robot, POSITION, refused, 0, NULL, NULL));
    refused->version.major = 1;
    OK(spinal_instance_give(robot, POSITION, refused, 0, NULL, NULL));
    spinal_instance_free(robot);
    CHECK(deletions == 65);
}

static char logged[1024];

static void keep_line(void *user_data, spinal_log_level level, const char *line) {
    snprintf(user_data, sizeof logged, "%d %s", level, line);
}

static void guards_and_the_log(void) {
    float position[3] = {0, 0, 0}, target[3];
    const DLTensor input = VECTOR(position, SPINAL_FLOAT32, 3), output = VECTOR(target, SPINAL_FLOAT32, 3);
    const spinal_values highest = {(double[]){9, 1, 5, 9}, 4, (const char *const[]){"ankle", "knee", "neck", "hip"}};
    const spinal_values safe = {(double[]){-1, -2, -3}, 3, NULL};
    spinal_instance *robot = new_probe(probe);
    spinal_guards *guards;
    PREPARED(spinal_fault, fault);
    OK(spinal_set_log_callback(keep_line, logged, SPINAL_LOG_WARNING));
    OK(spinal_guards_create(probe, &guards));
    EXPECT(SPINAL_INVALID_ARGUMENT, spinal_guards_set_limits(guards, TARGET, NULL, &highest, 9));
    OK(spinal_guards_set_limits(guards, TARGET, NULL, &highest, SPINAL_ACTION_LATCH));
    OK(spinal_guards_set_safe_values(guards, TARGET, &safe));
    OK(spinal_instance_set_guards(robot, guards));
    spinal_guards_free(guards);
    OK(spinal_instance_bind_input(robot, 0, POSITION, &input, NULL));
    OK(spinal_instance_bind_output(robot, 0, TARGET, &output, NULL));
    OK(spinal_instance_record(robot, in(scratch, "c.mcap"), NULL));

    OK(spinal_instance_step(robot));
    position[1] = 2;
    EXPECT(SPINAL_OUT_OF_BOUNDS, spinal_instance_step(robot));
    OK(spinal_instance_get_fault(robot, &fault));
    CHECK(fault.cause == SPINAL_CAUSE_LIMIT && fault.tick == 1 && fault.port == TARGET && fault.element == 1);
    CHECK(fault.value == 2 && target[2] == -3 && !logged[0]);
    OK(spinal_instance_collect(robot));
    SAYS(logged, "1 tick 1: output 'probe/target' [0, 1] (knee) is 2");
    OK(spinal_set_log_callback(NULL, NULL, 0));

    PREPARED(spinal_recording_info, recording);
    OK(spinal_instance_get_recording(robot, &recording));
    CHECK(recording.is_recording && !recording.dropped);
    OK(spinal_instance_stop_recording(robot));
    OK(spinal_pipeline_verify(probe, in(scratch, "c.mcap"), NULL));

    spinal_profile *profile;
    size_t steps;
    PREPARED(spinal_step_info, step);
    OK(spinal_instance_profile(robot, 3, SPINAL_STEP_NETWORK, &profile));
    OK(spinal_profile_count_steps(profile, &steps));
    OK(spinal_profile_get_step(profile, steps - 1, &step));
    CHECK(!strcmp(step.node, "probe") && step.kind == SPINAL_STEP_NETWORK && step.share > 0 && step.mean_ns > 0);
    EXPECT(SPINAL_INVALID_ARGUMENT, spinal_profile_get_step(profile, steps, &step));
    OK(spinal_profile_save_timeline(profile, in(scratch, "timeline.json")));
    spinal_profile_free(profile);
    spinal_instance_free(robot);
}

static spinal_status second_caller;

static void *step_elsewhere(void *robot) {
    second_caller = spinal_instance_step(robot);
    return NULL;
}

// Runs in the middle of a collect call.
static void call_from_another_thread(void *robot, spinal_log_level level, const char *line) {
    pthread_t thread;
    (void)level, (void)line;
    CHECK(!pthread_create(&thread, NULL, step_elsewhere, robot) && !pthread_join(thread, NULL));
}

static void collecting_leaves_the_instance_free(void) {
    spinal_instance *robot = new_probe(probe);
    OK(spinal_set_log_callback(call_from_another_thread, robot, SPINAL_LOG_WARNING));
    EXPECT(SPINAL_UNBOUND, spinal_instance_step(robot));
    OK(spinal_instance_collect(robot));
    CHECK(second_caller == SPINAL_UNBOUND);
    OK(spinal_set_log_callback(NULL, NULL, 0));
    spinal_instance_free(robot);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    data = argv[1], scratch = argv[2];
    char version[32];
    snprintf(version, sizeof version, "%d.%d.%d", SPINAL_VERSION_MAJOR, SPINAL_VERSION_MINOR, SPINAL_VERSION_PATCH);
    CHECK(!strcmp(spinal_version(), version) && !strcmp(spinal_status_name(SPINAL_BUSY), "SPINAL_BUSY"));
    OK(spinal_pipeline_load(in(data, "probe/plain"), NULL, &probe));
    loading();
    ports();
    other_struct_sizes();
    binding_sets_and_operations();
    giving();
    guards_and_the_log();
    collecting_leaves_the_instance_free();

    // An instance keeps its pipeline alive.
    spinal_instance *robot = new_probe(probe);
    const DLTensor input = VECTOR(((float[]){1, 2, 3}), SPINAL_FLOAT32, 3);
    spinal_pipeline_free(probe);
    OK(spinal_instance_write(robot, POSITION, &input, 0));
    OK(spinal_instance_step(robot));
    spinal_instance_free(robot);
    return 0;
}
