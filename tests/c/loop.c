// loop PROBE DOUBLED RECORDING: the loop from C. Its thread never calls the allocator, whatever it is asked to do.
#include <unistd.h>

#include "counting.h"
#include "test.h"

static spinal_pipeline *probe, *doubled;
static float position[3] = {1, 2, 3}, target[3];
static long calls_at_first_latch = -1, calls_at_last_release, releases;

static spinal_status on_latch(void *user_data, uint64_t tick, int64_t time_ns) {
    CHECK(user_data == &probe && time_ns > 0);
    if (calls_at_first_latch < 0) calls_at_first_latch = allocator_calls;
    position[0] = tick % 7 == 6 ? NAN : 1;
    return SPINAL_OK;
}

static void on_release(void *user_data, const spinal_reading *reading) {
    CHECK(user_data == &probe && reading->sequence > 0 && isfinite(target[0]));
    calls_at_last_release = allocator_calls;
    __atomic_add_fetch(&releases, 1, __ATOMIC_RELEASE);
}

// Waits for a request, and then for some more releases.
static void see_through(spinal_loop *loop, spinal_ticket ticket) {
    while (spinal_loop_acknowledged(loop, ticket, NULL) == SPINAL_TIMEOUT) usleep(500);
    OK(spinal_loop_acknowledged(loop, ticket, NULL));
    const long enough = __atomic_load_n(&releases, __ATOMIC_ACQUIRE) + 10;
    while (__atomic_load_n(&releases, __ATOMIC_ACQUIRE) < enough) usleep(500);
}

static void on_its_own_thread(const char *recording) {
    const DLTensor input = VECTOR(position, SPINAL_FLOAT32, 3), output = VECTOR(target, SPINAL_FLOAT32, 3);
    spinal_instance *robot = new_probe(probe), *old;
    spinal_loop *loop;
    spinal_guards *guards;
    spinal_reader *reader;
    spinal_writer *writer;
    spinal_ticket ticket;
    PREPARED(spinal_loop_options, options);
    PREPARED(spinal_record_options, often);
    often.snapshot_interval = 5;
    OK(spinal_instance_bind_input(robot, 0, POSITION, &input, NULL));
    OK(spinal_instance_bind_output(robot, 0, TARGET, &output, NULL));
    OK(spinal_instance_record(robot, recording, &often));
    options.period_ns = MS, options.latency_ns = 2 * MS;
    options.on_latch = on_latch, options.on_release = on_release, options.user_data = &probe;
    EXPECT(SPINAL_INVALID_ARGUMENT, spinal_loop_create(robot, &options, &loop));
    SAYS(spinal_last_error(), "longer than the period");
    options.latency_ns = MS / 2;
    OK(spinal_loop_create(robot, &options, &loop));
    OK(spinal_loop_start(loop));
    EXPECT(SPINAL_BUSY, spinal_loop_start(loop));
    while (!__atomic_load_n(&releases, __ATOMIC_ACQUIRE)) usleep(500);

    for (spinal_request request = SPINAL_REQUEST_TRIP; request >= SPINAL_REQUEST_PAUSE; request--) {
        OK(spinal_reader_create(loop, &reader));
        OK(spinal_writer_create(loop, (size_t[]){GAIN}, 1, &writer));
        OK(spinal_loop_request(loop, request, &ticket));
        see_through(loop, ticket);
        CHECK(spinal_reader_read(reader) != SPINAL_NOT_READY);
        spinal_reader_free(reader);
        spinal_writer_free(writer);
    }
    OK(spinal_loop_request(loop, SPINAL_REQUEST_RESUME, NULL));
    OK(spinal_guards_create(probe, &guards));
    OK(spinal_guards_set_limits(guards, TARGET, NULL, &(spinal_values){(double[]){5}, 1, NULL}, SPINAL_ACTION_CLAMP));
    OK(spinal_loop_set_guards(loop, guards, NULL));
    spinal_guards_free(guards);
    OK(spinal_loop_swap(loop, new_probe(doubled), &ticket));
    see_through(loop, ticket);
    OK(spinal_loop_reclaim(loop, ticket, &old));
    spinal_instance_free(old);
    OK(spinal_loop_collect(loop));
    OK(spinal_loop_stop(loop));

    PREPARED(spinal_statistics, statistics);
    OK(spinal_loop_get_statistics(loop, &statistics));
    CHECK(statistics.ticks > 40 && statistics.compute.count == statistics.ticks && statistics.clamps > 0);
    CHECK(target[1] == 4 && target[2] == 5 && !statistics.dropped_records);
    CHECK(calls_at_last_release == calls_at_first_latch);
    OK(spinal_loop_finish(loop, &robot));
    OK(spinal_instance_stop_recording(robot));
    spinal_instance_free(robot);
    OK(spinal_pipeline_verify(probe, recording, NULL));
    OK(spinal_pipeline_verify(doubled, recording, NULL));
}

static void with_a_black_box(const char *recording) {
    const char *const names[] = {"volts", "amperes"};
    const DLTensor input = VECTOR(position, SPINAL_FLOAT32, 3);
    spinal_instance *robot = new_probe(probe);
    spinal_loop *loop;
    spinal_channel *battery;
    PREPARED(spinal_loop_options, options);
    PREPARED(spinal_record_options, black_box);
    PREPARED(spinal_recording_info, info);
    options.flags = SPINAL_LOOP_MANUAL_CLOCK;
    OK(spinal_instance_write(robot, POSITION, &input, 0));
    OK(spinal_loop_create(robot, &options, &loop));
    OK(spinal_loop_advance(loop, 100 * MS));
    EXPECT(SPINAL_INVALID_ARGUMENT, spinal_channel_create(NULL, loop, "battery", names, 2, &battery));
    SAYS(spinal_last_error(), "not recording");

    black_box.black_box_ns = 1000 * MS, black_box.flags = 2;
    EXPECT(SPINAL_INVALID_ARGUMENT, spinal_loop_record(loop, recording, &black_box, NULL));
    black_box.flags = SPINAL_RECORD_BLOCKING;
    CHECK(!unlink(recording));
    OK(spinal_loop_record(loop, recording, &black_box, NULL));
    OK(spinal_channel_create(NULL, loop, "battery", names, 2, &battery));
    EXPECT(SPINAL_TENSOR_MISMATCH, spinal_channel_write(battery, (double[]){48}, 1, SPINAL_NOW));
    OK(spinal_channel_write(battery, (double[]){48, 3}, 2, SPINAL_NOW));
    OK(spinal_loop_advance(loop, 100 * MS));
    CHECK(access(recording, F_OK));
    OK(spinal_loop_request(loop, SPINAL_REQUEST_TRIP, NULL));
    OK(spinal_loop_advance(loop, 100 * MS));
    OK(spinal_loop_stop_recording(loop, &info));
    CHECK(info.written > 10 && !info.dropped && !info.is_recording);
    spinal_loop_free(loop);
    EXPECT(SPINAL_EXPIRED, spinal_channel_write(battery, (double[]){48, 3}, 2, SPINAL_NOW));
    spinal_channel_free(battery);
    OK(spinal_pipeline_verify(probe, recording, NULL));
}

static void in_lock_step(void) {
    double joints[4] = {30, 99, 10, 20}, targets[4] = {0}, row[4] = {0};
    const DLTensor input = VECTOR(joints, SPINAL_FLOAT64, 4), output = VECTOR(targets, SPINAL_FLOAT64, 4);
    const DLTensor row_tensor = VECTOR(row, SPINAL_FLOAT64, 4);
    spinal_loop *loop;
    spinal_writer *writer;
    spinal_reader *reader;
    uint64_t sequence;
    PREPARED(spinal_loop_options, options);
    PREPARED(spinal_mapping, mapping);
    PREPARED(spinal_sampling, sampling);
    PREPARED(spinal_reading, reading);
    PREPARED(spinal_fault, fault);
    PREPARED(spinal_statistics, statistics);
    options.flags = SPINAL_LOOP_MANUAL_CLOCK, options.latency_ns = 5 * MS;
    mapping.names = (const char *const[]){"ankle", "neck", "hip", "knee"};
    mapping.name_count = 4, mapping.flags = SPINAL_CONVERT;
    sampling.flags = SPINAL_SAMPLE_INTERPOLATE;
    OK(spinal_loop_create(new_probe(probe), &options, &loop));
    OK(spinal_writer_create(loop, (size_t[]){POSITION}, 1, &writer));
    OK(spinal_reader_create(loop, &reader));
    EXPECT(SPINAL_UNBOUND, spinal_writer_commit(writer, SPINAL_NOW, NULL));
    SAYS(spinal_writer_last_error(writer), "probe/position");
    EXPECT(SPINAL_UNBOUND, spinal_reader_sample(reader, CHUNK, SPINAL_NOW, NULL));
    OK(spinal_writer_bind(writer, POSITION, &input, &mapping));
    OK(spinal_reader_bind(reader, TARGET, &output, &mapping));
    OK(spinal_reader_bind_row(reader, CHUNK, &row_tensor, &mapping));

    allocator_calls = 0;
    OK(spinal_writer_commit(writer, SPINAL_NOW, &sequence));
    OK(spinal_loop_advance(loop, 5 * MS - 1));
    EXPECT(SPINAL_NOT_READY, spinal_reader_read(reader));
    OK(spinal_loop_advance(loop, 1));
    OK(spinal_reader_read(reader));
    CHECK(sequence == 1 && targets[0] == 30 && targets[1] == 0 && targets[3] == 20);
    OK(spinal_reader_sample(reader, CHUNK, SPINAL_NOW, &sampling));
    CHECK(row[0] == 30.5 && row[1] == 0 && row[2] == 10.5);
    OK(spinal_reader_sample(reader, CHUNK, 31 * MS, &sampling));
    OK(spinal_reader_get_reading(reader, &reading));
    CHECK(row[0] == 33 && reading.is_past_end && reading.sequence == 1 && reading.release_time_ns == 5 * MS);
    OK(spinal_loop_request(loop, SPINAL_REQUEST_TRIP, NULL));
    OK(spinal_loop_inject_compute(loop, 1000 * MS));
    OK(spinal_loop_advance(loop, 0));
    EXPECT(SPINAL_FAULTED, spinal_reader_read(reader));
    OK(spinal_reader_get_fault(reader, &fault));
    CHECK(fault.cause == SPINAL_CAUSE_TRIPPED);
    OK(spinal_loop_advance(loop, 100 * MS));
    EXPECT(SPINAL_FAULTED, spinal_reader_read(reader));
    OK(spinal_loop_get_statistics(loop, &statistics));
    CHECK(allocator_calls == 0);

    // Both ends outlive the loop.
    spinal_loop_free(loop);
    OK(spinal_writer_commit(writer, SPINAL_NOW, NULL));
    EXPECT(SPINAL_FAULTED, spinal_reader_read(reader));
    spinal_writer_free(writer);
    spinal_reader_free(reader);
}

static spinal_cause cause_of_step(spinal_guards *guards, float value, int64_t index, spinal_status expected) {
    const DLTensor input = VECTOR(((float[]){value, 0, 0}), SPINAL_FLOAT32, 3), place = VECTOR(&index, SPINAL_INT64, 1);
    spinal_instance *robot = new_probe(probe);
    PREPARED(spinal_fault, fault);
    OK(spinal_instance_set_guards(robot, guards));
    OK(spinal_instance_write(robot, POSITION, &input, 0));
    OK(spinal_instance_write(robot, INDEX, &place, 0));
    EXPECT(expected, spinal_instance_step(robot));
    OK(spinal_instance_get_fault(robot, &fault));
    spinal_instance_free(robot);
    return fault.cause;
}

static void each_guard_latches_with_its_own_cause(void) {
    spinal_guards *guards;
    OK(spinal_guards_create(probe, &guards));
    OK(spinal_guards_set_failed_tick(guards, SPINAL_ACTION_LATCH));
    CHECK(cause_of_step(guards, 1, 99, SPINAL_TICK_FAILED) == SPINAL_CAUSE_FAILED_TICK);
    OK(spinal_guards_set_non_finite_input(guards, POSITION, SPINAL_ACTION_LATCH));
    CHECK(cause_of_step(guards, NAN, 0, SPINAL_NON_FINITE) == SPINAL_CAUSE_NON_FINITE_INPUT);
    OK(spinal_guards_set_non_finite_input(guards, POSITION, SPINAL_ACTION_OFF));
    OK(spinal_guards_set_non_finite_output(guards, TARGET, SPINAL_ACTION_LATCH));
    CHECK(cause_of_step(guards, NAN, 0, SPINAL_NON_FINITE) == SPINAL_CAUSE_NON_FINITE_OUTPUT);
    for (size_t output = TARGET; output <= CHUNK; output++) {
        OK(spinal_guards_set_non_finite_output(guards, output, SPINAL_ACTION_OFF));
    }
    OK(spinal_guards_set_non_finite_state(guards, SPINAL_ACTION_LATCH));
    CHECK(cause_of_step(guards, NAN, 0, SPINAL_NON_FINITE) == SPINAL_CAUSE_NON_FINITE_STATE);
    spinal_guards_free(guards);
}

static void on_triggers(void) {
    const DLTensor input = VECTOR(((float[]){1, 2, 3}), SPINAL_FLOAT32, 3);
    spinal_instance *robot = new_probe(probe);
    spinal_guards *guards;
    spinal_loop *loop;
    spinal_writer *writer;
    spinal_reader *reader;
    uint64_t latched;
    PREPARED(spinal_loop_options, options);
    PREPARED(spinal_fault, fault);
    options.flags = SPINAL_LOOP_MANUAL_CLOCK | SPINAL_LOOP_TRIGGERED, options.latency_ns = MS;
    OK(spinal_guards_create(probe, &guards));
    OK(spinal_guards_set_max_output_age(guards, 7 * MS, SPINAL_ACTION_SKIP));
    OK(spinal_guards_set_max_misses(guards, 1, SPINAL_ACTION_LATCH));
    OK(spinal_instance_set_guards(robot, guards));
    OK(spinal_loop_create(robot, &options, &loop));
    OK(spinal_writer_create(loop, (size_t[]){POSITION}, 1, &writer));
    OK(spinal_reader_create(loop, &reader));
    OK(spinal_writer_bind(writer, POSITION, &input, NULL));
    OK(spinal_writer_commit(writer, SPINAL_NOW, NULL));
    OK(spinal_loop_advance(loop, 50 * MS));
    OK(spinal_writer_latched(writer, &latched));
    CHECK(latched == 0);

    OK(spinal_loop_trigger(loop));
    OK(spinal_loop_advance(loop, 7 * MS));
    OK(spinal_writer_latched(writer, &latched));
    CHECK(latched == 1);
    OK(spinal_reader_read(reader));
    OK(spinal_loop_advance(loop, 1));
    EXPECT(SPINAL_STALE, spinal_reader_read(reader));
    SAYS(spinal_reader_last_error(reader), "latched 7.000001ms ago");

    OK(spinal_loop_inject_compute(loop, 2 * MS));
    for (int misses = 1; misses <= 2; misses++) {
        OK(spinal_loop_trigger(loop));
        OK(spinal_loop_advance(loop, 3 * MS));
        EXPECT(misses == 1 ? SPINAL_OK : SPINAL_FAULTED, spinal_reader_read(reader));
    }
    OK(spinal_reader_get_fault(reader, &fault));
    CHECK(fault.cause == SPINAL_CAUSE_DEADLINE);
    spinal_reader_free(reader);
    spinal_writer_free(writer);
    spinal_loop_free(loop);
    spinal_guards_free(guards);
}

static void with_a_feed(void) {
    const DLTensor input = VECTOR(((float[]){3, 3, 3}), SPINAL_FLOAT32, 3), output = VECTOR(target, SPINAL_FLOAT32, 3);
    spinal_instance *robot = new_probe(probe);
    spinal_loop *loop, *feed;
    spinal_writer *writer;
    spinal_reader *reader;
    PREPARED(spinal_loop_options, options);
    options.flags = SPINAL_LOOP_MANUAL_CLOCK;
    OK(spinal_instance_write(robot, POSITION, &input, 0));
    OK(spinal_loop_create(robot, &options, &loop));
    options.period_ns = 100 * MS;
    OK(spinal_loop_create(new_probe(probe), &options, &feed));
    OK(spinal_loop_add_feed(loop, feed, &(spinal_link){.output = PICKED, .input = GAIN}, 1));
    // The loop keeps its feed alive.
    spinal_loop_free(feed);
    EXPECT(SPINAL_NOT_FOUND, spinal_loop_get_feed(loop, 1, &feed, NULL));
    OK(spinal_loop_get_feed(loop, 0, &feed, NULL));
    OK(spinal_writer_create(feed, (size_t[]){POSITION}, 1, &writer));
    OK(spinal_writer_bind(writer, POSITION, &input, NULL));
    OK(spinal_reader_create(loop, &reader));
    OK(spinal_reader_bind(reader, TARGET, &output, NULL));

    allocator_calls = 0;
    OK(spinal_writer_commit(writer, SPINAL_NOW, NULL));
    OK(spinal_loop_advance(loop, MS));
    OK(spinal_reader_read(reader));
    CHECK(target[0] == 9 && allocator_calls == 0);
    spinal_reader_free(reader);
    spinal_writer_free(writer);
    spinal_loop_free(feed);
    spinal_loop_free(loop);
}

static void stop_at_the_third(void *loop, const spinal_reading *reading) {
    if (reading->sequence == 3) OK(spinal_loop_stop(*(spinal_loop **)loop));
}

static void on_this_thread_with_locked_memory(void) {
    const DLTensor input = VECTOR(((float[]){1, 2, 3}), SPINAL_FLOAT32, 3);
    spinal_instance *robot = new_probe(probe);
    spinal_loop *loop;
    PREPARED(spinal_loop_options, options);
    PREPARED(spinal_real_time_info, info);
    PREPARED(spinal_statistics, statistics);
    options.flags = SPINAL_LOOP_LOCK_MEMORY, options.on_release = stop_at_the_third, options.user_data = &loop;
    OK(spinal_instance_write(robot, POSITION, &input, 0));
    OK(spinal_loop_create(robot, &options, &loop));
    OK(spinal_loop_run(loop));
    OK(spinal_loop_get_statistics(loop, &statistics));
    CHECK(statistics.ticks == 3);
    OK(spinal_loop_get_real_time(loop, &info));
    CHECK(info.priority == SPINAL_SETTING_NOT_ASKED);

    // The report agrees with the kernel, whether or not this user may lock memory.
    char line[256];
    long locked_kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status) && sscanf(line, "VmLck: %ld", &locked_kib) != 1) {}
    fclose(status);
    CHECK(info.locked_memory == (locked_kib ? SPINAL_SETTING_APPLIED : SPINAL_SETTING_REFUSED));
    SAYS(info.explanation, locked_kib ? "" : "memlock");
    spinal_loop_free(loop);
}

int main(int argc, char **argv) {
    CHECK(argc == 4);
    OK(spinal_pipeline_load(argv[1], NULL, &probe));
    OK(spinal_pipeline_load(argv[2], NULL, &doubled));
    CHECK(allocator_calls > 10);
    on_its_own_thread(argv[3]);
    with_a_black_box(argv[3]);
    in_lock_step();
    each_guard_latches_with_its_own_cause();
    on_triggers();
    with_a_feed();
    on_this_thread_with_locked_memory();
    return 0;
}
