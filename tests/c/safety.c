// safety PART PROBES FOLDER: what only a C program can try: signals, forks, limits, seccomp and floating-point modes.
#define _GNU_SOURCE
#include <fcntl.h>
#include <fenv.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "counting.h"
#include "test.h"

#define ALL(value) (&(spinal_values){(double[]){value}, 1, NULL})
#define SECONDS (1000 * MS)

static const char *probes, *folder;
static spinal_pipeline *probe;
static spinal_instance *robot;
static spinal_loop *loop;
static float position[3] = {1, 2, 3}, target[3];

static const char *in(const char *parent, const char *name) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s", parent, name);
    return path;
}

// Bound to `position` and `target`, with a blend, a rate, and -1 as the safe value.
static spinal_instance *new_robot(void) {
    const DLTensor input = VECTOR(position, SPINAL_FLOAT32, 3), output = VECTOR(target, SPINAL_FLOAT32, 3);
    spinal_instance *instance = new_probe(probe);
    spinal_guards *guards;
    OK(spinal_instance_bind_named(instance, 0, "position", &input, NULL));
    OK(spinal_instance_bind_named(instance, 0, "probe/target", &output, NULL));
    OK(spinal_guards_create(probe, &guards));
    OK(spinal_guards_set_safe_values(guards, TARGET, ALL(-1)));
    OK(spinal_guards_set_blend(guards, TARGET, 70 * MS, ALL(0.1)));
    OK(spinal_guards_set_rate_limit(guards, TARGET, ALL(33), SPINAL_ACTION_CLAMP));
    OK(spinal_guards_set_max_output_age(guards, 0, SPINAL_ACTION_OFF));
    OK(spinal_instance_set_guards(instance, guards));
    spinal_guards_free(guards);
    return instance;
}

static void ask_and_wait(spinal_request request) {
    spinal_ticket ticket;
    OK(spinal_loop_request(loop, request, &ticket));
    OK(spinal_loop_wait(loop, ticket, 60 * SECONDS, NULL));
}

static void trip_and_stop(int signal) {
    (void)signal;
    OK(spinal_loop_request(loop, SPINAL_REQUEST_TRIP, NULL));
    OK(spinal_loop_stop(loop));
}

static void note_status(void *status, const spinal_reading *reading) {
    __atomic_store_n((spinal_status *)status, reading->status, __ATOMIC_RELEASE);
    if (reading->status == SPINAL_OK) ualarm(2000, 0);
}

// A handler trips and stops a loop that sleeps on the same thread, with its next tick an hour away.
static void signals(void) {
    spinal_status status = SPINAL_NOT_READY;
    PREPARED(spinal_loop_options, options);
    options.period_ns = 3600 * SECONDS, options.on_release = note_status, options.user_data = &status;
    OK(spinal_loop_create(new_robot(), &options, &loop));
    signal(SIGALRM, trip_and_stop);
    OK(spinal_loop_run(loop));
    CHECK(status == SPINAL_FAULTED && target[0] == -1);
}

static int trips, is_over;

static void *trip_again_and_again(void *unused) {
    while (!__atomic_load_n(&is_over, __ATOMIC_ACQUIRE)) {
        OK(spinal_instance_trip(robot));
        __atomic_add_fetch(&trips, 1, __ATOMIC_RELEASE);
        usleep(20);
    }
    return unused;
}

// Another thread's trip is never refused, and holds from the next step on.
static void instance(void) {
    static char snapshot[4096];
    pthread_t thread;
    robot = new_robot();
    OK(spinal_instance_save(robot, snapshot, sizeof snapshot));
    CHECK(!pthread_create(&thread, NULL, trip_again_and_again, NULL));
    for (int round = 0; round < 300; round++) {
        OK(spinal_instance_clear(robot));
        // One trip may have been under way during the clear. The one after it came later.
        const int later = __atomic_load_n(&trips, __ATOMIC_ACQUIRE) + 2;
        while (__atomic_load_n(&trips, __ATOMIC_ACQUIRE) < later) {
            const spinal_status status = spinal_instance_step(robot);
            CHECK(status == SPINAL_OK || (status == SPINAL_FAULTED && target[0] == -1));
        }
        EXPECT(SPINAL_FAULTED, spinal_instance_step(robot));
    }
    __atomic_store_n(&is_over, 1, __ATOMIC_RELEASE);
    CHECK(!pthread_join(thread, NULL));

    // A restore ends an earlier trip, whether or not a step has reported it. One that is refused ends nothing.
    OK(spinal_instance_restore(robot, snapshot, sizeof snapshot));
    OK(spinal_instance_step(robot));
    OK(spinal_instance_trip(robot));
    EXPECT(SPINAL_INVALID_FILE, spinal_instance_restore(robot, snapshot, 8));
    EXPECT(SPINAL_FAULTED, spinal_instance_step(robot));
    OK(spinal_instance_trip(robot));
    OK(spinal_instance_restore(robot, snapshot, sizeof snapshot));
    OK(spinal_instance_step(robot));
}

static void record_until_it_fails(void) {
    PREPARED(spinal_recording_info, info);
    while (!info.has_failed) {
        OK(spinal_instance_step(robot));
        OK(spinal_instance_get_recording(robot, &info));
        usleep(50);
    }
    EXPECT(SPINAL_IO_ERROR, spinal_instance_stop_recording(robot));
}

// A closed pipe and a limit on a file's size are errors, and not the end of the process.
static void writes(void) {
    spinal_profile *profile;
    robot = new_robot();
    unlink(in(folder, "pipe"));
    CHECK(!mkfifo(in(folder, "pipe"), 0600));
    const int reader = open(in(folder, "pipe"), O_RDONLY | O_NONBLOCK);
    OK(spinal_instance_record(robot, in(folder, "pipe"), NULL));
    close(reader);
    record_until_it_fails();

    CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){50000, 50000}));
    OK(spinal_instance_record(robot, in(folder, "limited.mcap"), NULL));
    record_until_it_fails();
    CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){10, 10}));
    EXPECT(SPINAL_IO_ERROR, spinal_instance_record(robot, in(folder, "limited.mcap"), NULL));
    OK(spinal_instance_profile(robot, 1, 0, &profile));
    EXPECT(SPINAL_IO_ERROR, spinal_profile_save_timeline(profile, in(folder, "timeline.json")));
}

// A child frees what its parent's threads use. It says nothing, and the parent goes on.
static void forked(void) {
    spinal_instance *running = new_robot();
    spinal_reader *reader;
    PREPARED(spinal_loop_options, options);
    options.period_ns = MS;
    robot = new_robot();
    OK(spinal_instance_record(robot, in(folder, "stepped.mcap"), NULL));
    OK(spinal_instance_record(running, in(folder, "looped.mcap"), NULL));
    OK(spinal_loop_create(running, &options, &loop));
    OK(spinal_reader_create(loop, &reader));
    OK(spinal_loop_start(loop));
    const pid_t child = fork();
    if (child == 0) {
        dup2(STDOUT_FILENO, STDERR_FILENO);
        EXPECT(SPINAL_BUSY, spinal_loop_start(loop));
        EXPECT(SPINAL_BUSY, spinal_loop_finish(loop, &running));
        OK(spinal_loop_stop(loop));
        spinal_reader_free(reader);
        spinal_loop_free(loop);
        spinal_instance_free(robot);
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    OK(spinal_reader_wait(reader, 60 * SECONDS));
    spinal_loop_free(loop);
    OK(spinal_pipeline_verify(probe, in(folder, "looped.mcap"), NULL));
}

// The caller's rounding mode and its traps change nothing, and are there again afterwards.
static void floats(void) {
    const int modes[] = {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD};
    float results[3][3];
    for (int mode = 0; mode < 3; mode++) {
        const DLTensor gain = VECTOR((double[]){1.1}, SPINAL_FLOAT64, 1);
        fesetround(modes[mode]);
        robot = new_robot();
        feenableexcept(FE_INEXACT | FE_INVALID);
        OK(spinal_instance_write(robot, GAIN, &gain, SPINAL_CONVERT));
        OK(spinal_instance_step(robot));
        OK(spinal_instance_step_elapsed(robot, 0, 7 * MS));
        fedisableexcept(FE_ALL_EXCEPT);
        CHECK(fegetround() == modes[mode]);
        memcpy(results[mode], target, sizeof target);
        CHECK(!memcmp(results[mode], results[0], sizeof target));
    }
}

static char log_text[4096];

static void keep_line(void *unused, spinal_log_level level, const char *line) {
    (void)unused, (void)level;
    strncat(log_text, line, sizeof log_text - strlen(log_text) - 1);
}

static void warnings(void) {
    const DLTensor input = VECTOR(position, SPINAL_FLOAT32, 3);
    spinal_guards *guards;
    spinal_writer *writer;
    PREPARED(spinal_loop_options, options);
    options.flags = SPINAL_LOOP_MANUAL_CLOCK;
    OK(spinal_set_log_callback(keep_line, NULL, SPINAL_LOG_WARNING));
    robot = new_robot();
    OK(spinal_instance_step(robot));
    OK(spinal_instance_collect(robot));
    CHECK(!*log_text);

    OK(spinal_guards_create(probe, &guards));
    OK(spinal_guards_set_blend(guards, TARGET, MS, NULL));
    OK(spinal_guards_set_rate_limit(guards, CHUNK, ALL(1), SPINAL_ACTION_CLAMP));
    OK(spinal_loop_create(new_probe(probe), &options, &loop));
    OK(spinal_loop_set_guards(loop, guards, NULL));
    OK(spinal_writer_create(loop, (size_t[]){POSITION}, 1, &writer));
    OK(spinal_writer_bind_named(writer, "position", &input, NULL));
    OK(spinal_writer_commit(writer, 99 * SECONDS, NULL));
    OK(spinal_loop_advance(loop, MS));
    OK(spinal_loop_collect(loop));
    SAYS(log_text, "the blend of output 'probe/target' has nothing to start from");
    SAYS(log_text, "the rate limit of output 'probe/chunk' has nothing to start from");
    SAYS(log_text, "input 'probe/position' has the time stamp 99000000000 ns, which is in the future");

    // The same pipeline, exported for another rate.
    char yaml[4096] = {0}, model[4096];
    FILE *description = fopen(in(probes, "plain/probe.yaml"), "r");
    FILE *network = fopen(in(probes, "plain/probe.onnx"), "r");
    const spinal_file files[] = {{"probe.yaml", yaml, fread(yaml, 1, sizeof yaml - 1, description)},
                                 {"probe.onnx", model, fread(model, 1, sizeof model, network)}};
    spinal_pipeline *slower;
    memcpy(strstr(yaml, "frequency: 50"), "frequency: 25", 13);
    OK(spinal_pipeline_load_from_memory(files, 2, NULL, &slower));
    OK(spinal_loop_swap(loop, new_probe(probe), NULL));
    CHECK(!strstr(log_text, " Hz"));
    OK(spinal_loop_swap(loop, new_probe(slower), NULL));
    SAYS(log_text, "exported for 25 Hz, not 50 Hz");
}

// The guards on inputs, the measured blend and the checks, from C. Taking a limp robot over allocates nothing.
static void calls(void) {
    enum { GOAL, SLOPE, JOINTS, POSE, GRAVITY };
    float joints[3] = {5, 6, 7}, gravity[3] = {0, 0, -1}, blended[2];
    const DLTensor tensors[] = {VECTOR(((float[2]){0}), SPINAL_FLOAT32, 2), VECTOR((float[]){0}, SPINAL_FLOAT32, 1),
                                VECTOR(joints, SPINAL_FLOAT32, 3),
                                spinal_tensor((float[14]){0}, SPINAL_FLOAT32, 2, (int64_t[]){2, 7}),
                                VECTOR(gravity, SPINAL_FLOAT32, 3), VECTOR(blended, SPINAL_FLOAT32, 2)};
    spinal_pipeline *relay;
    spinal_guards *guards;
    spinal_reader *reader;
    PREPARED(spinal_loop_options, options);
    PREPARED(spinal_fault, fault);
    options.flags = SPINAL_LOOP_MANUAL_CLOCK;
    OK(spinal_pipeline_load(in(probes, "relay"), NULL, &relay));
    OK(spinal_instance_create(relay, &robot));
    for (size_t input = GOAL; input <= GRAVITY; input++) {
        EXPECT(SPINAL_UNBOUND, spinal_instance_check_inputs(robot, 0));
        SAYS(spinal_last_error(), "'relay/gravity'");
        OK(spinal_instance_bind_input(robot, 0, input, &tensors[input], NULL));
    }
    OK(spinal_instance_check_inputs(robot, 0));
    OK(spinal_guards_create(relay, &guards));
    OK(spinal_guards_set_blend_from_input(guards, 1, 40 * MS, JOINTS));
    OK(spinal_guards_set_input_limits(guards, JOINTS, NULL, ALL(9), SPINAL_ACTION_LATCH));
    OK(spinal_guards_set_unit_length(guards, GRAVITY, 0.1, SPINAL_ACTION_LATCH));
    OK(spinal_guards_set_max_tilt(guards, GRAVITY, 1, NULL, SPINAL_ACTION_LATCH));
    OK(spinal_instance_set_guards(robot, guards));
    OK(spinal_loop_create(robot, &options, &loop));
    OK(spinal_loop_check_inputs(loop));
    OK(spinal_reader_create(loop, &reader));
    OK(spinal_reader_bind_named(reader, "blended", &tensors[5], NULL));

    const struct {
        float *place, value;
        spinal_cause cause;
    } mistakes[] = {{&joints[0], 10, SPINAL_CAUSE_INPUT_LIMIT},
                    {&gravity[2], -2, SPINAL_CAUSE_NOT_UNIT_LENGTH},
                    {&gravity[2], 1, SPINAL_CAUSE_TILT}};
    allocator_calls = 0;
    for (int index = 0; index < 3; index++) {
        const float right = *mistakes[index].place;
        *mistakes[index].place = mistakes[index].value;
        OK(spinal_loop_advance(loop, 20 * MS));
        EXPECT(SPINAL_FAULTED, spinal_reader_wait(reader, 0));
        OK(spinal_reader_get_fault(reader, &fault));
        CHECK(fault.cause == mistakes[index].cause);
        *mistakes[index].place = right;
        joints[2] = index;
        ask_and_wait(SPINAL_REQUEST_CLEAR);
        OK(spinal_loop_advance(loop, 20 * MS));
        OK(spinal_reader_wait(reader, -1));
        CHECK(blended[0] == index / 2.0 && blended[1] == 2.5);
        EXPECT(SPINAL_TIMEOUT, spinal_reader_wait(reader, MS));
    }
    CHECK(allocator_calls == 0);
}

static int is_filtered;
static long calls_at_first_latch;

// From now on, any system call on this thread kills the process, but for a sleep, and a look at the clock where the
// vDSO cannot answer.
static spinal_status filter_system_calls(void *unused, uint64_t tick, int64_t time_ns) {
    (void)unused, (void)time_ns;
    position[0] = tick % 5 == 4 ? NAN : 1;
    if (__atomic_load_n(&is_filtered, __ATOMIC_RELAXED)) {
        CHECK(allocator_calls == calls_at_first_latch);
        return SPINAL_OK;
    }
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_futex, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, FUTEX_WAIT_BITSET_PRIVATE, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    const struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) _exit(0);
    calls_at_first_latch = allocator_calls;
    __atomic_store_n(&is_filtered, 1, __ATOMIC_RELAXED);
    return SPINAL_OK;
}

static void seccomp(void) {
    spinal_reader *reader;
    spinal_guards *guards;
    spinal_ticket ticket;
    PREPARED(spinal_loop_options, options);
    options.period_ns = MS, options.latency_ns = MS / 2, options.on_latch = filter_system_calls;
    robot = new_robot();
    OK(spinal_instance_record(robot, in(folder, "filtered.mcap"), NULL));
    OK(spinal_guards_create(probe, &guards));
    OK(spinal_loop_create(robot, &options, &loop));
    OK(spinal_loop_start(loop));
    while (!__atomic_load_n(&is_filtered, __ATOMIC_RELAXED)) usleep(100);
    for (int round = 0; round < 5; round++) {
        OK(spinal_reader_create(loop, &reader));
        const spinal_request requests[] = {SPINAL_REQUEST_PAUSE, SPINAL_REQUEST_RESUME, SPINAL_REQUEST_TRIP,
                                           SPINAL_REQUEST_CLEAR, SPINAL_REQUEST_RESET};
        for (int index = 0; index < 5; index++) {
            ask_and_wait(requests[index]);
            for (int wait = 0; wait < 3; wait++) spinal_reader_wait(reader, 2 * MS);
        }
        OK(spinal_loop_swap(loop, new_probe(probe), &ticket));
        OK(spinal_loop_wait(loop, ticket, 60 * SECONDS, NULL));
        OK(spinal_loop_set_guards(loop, guards, NULL));
        spinal_reader_free(reader);
    }
    // Ending a thread takes system calls, so the loop is left running.
    puts("no system call");
    fflush(stdout);
    _exit(0);
}

int main(int argc, char **argv) {
    const struct {
        const char *name;
        void (*run)(void);
    } parts[] = {{"signals", signals}, {"instance", instance}, {"writes", writes}, {"fork", forked},
                 {"floats", floats},   {"warnings", warnings}, {"calls", calls},   {"seccomp", seccomp}};
    CHECK(argc == 4);
    probes = argv[2], folder = argv[3];
    OK(spinal_pipeline_load(in(probes, "plain"), NULL, &probe));
    for (size_t index = 0; index < sizeof parts / sizeof *parts; index++) {
        if (!strcmp(argv[1], parts[index].name)) return parts[index].run(), 0;
    }
    return 2;
}
