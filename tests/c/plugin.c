// plugin LIBRARY PROBE: with the library loaded by dlopen, a fresh thread's first ticks fail and allocate nothing.
#include <dlfcn.h>
#include <pthread.h>

#include "counting.h"
#include "test.h"

static void *library;
static spinal_instance *robot;
static float position[3], gain[1];
static int64_t index_value[1];

#define FIND(name) ((__typeof__(&name))dlsym(library, #name))
static __typeof__(&spinal_instance_step) step;
static __typeof__(&spinal_instance_last_error) last_error;

struct failure {
    spinal_status status;
    const char *text;
};

static void *fail_at_once(void *argument) {
    const struct failure *expected = argument;
    const spinal_status status = step(robot);
    const char *text = last_error(robot);
    CHECK(allocator_calls == 0 && status == expected->status);
    SAYS(text, expected->text);
    return NULL;
}

static void on_a_fresh_thread(spinal_status status, const char *text) {
    struct failure expected = {status, text};
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, fail_at_once, &expected) && !pthread_join(thread, NULL));
}

static void ignore(void *user_data, spinal_log_level level, const char *line) {
    (void)user_data, (void)level, (void)line;
}

static void bind(size_t input, void *data, spinal_dtype dtype, int64_t length) {
    const DLTensor tensor = FIND(spinal_tensor)(data, dtype, 1, &length);
    CHECK(!FIND(spinal_instance_bind_input)(robot, 0, input, &tensor, NULL));
}

int main(int argc, char **argv) {
    spinal_pipeline *pipeline;
    CHECK(argc == 3 && (library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL)));
    step = FIND(spinal_instance_step);
    last_error = FIND(spinal_instance_last_error);
    CHECK(!FIND(spinal_set_log_callback)(ignore, NULL, SPINAL_LOG_DEBUG));
    allocator_calls = 0;
    CHECK(!FIND(spinal_pipeline_load)(argv[2], NULL, &pipeline) && !FIND(spinal_instance_create)(pipeline, &robot));
    // The count sees the library's calls.
    CHECK(allocator_calls > 10);

    on_a_fresh_thread(SPINAL_UNBOUND, "input 'probe/position' has no value");
    bind(POSITION, position, SPINAL_FLOAT32, 3);
    bind(GAIN, gain, SPINAL_FLOAT32, 1);
    bind(INDEX, index_value, SPINAL_INT64, 1);
    position[1] = INFINITY;
    on_a_fresh_thread(SPINAL_NON_FINITE, "(knee) is inf");
    position[1] = 0;
    index_value[0] = 7;
    on_a_fresh_thread(SPINAL_TICK_FAILED, "7");
    return 0;
}
