// ticks PIPELINE COUNT: no tick calls the allocator or the kernel, whether it is the first, fails, or is guarded.
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "counting.h"
#include "test.h"

enum { MOST_PORTS = 16, MOST_VALUES = 1 << 14 };
static double inputs[MOST_PORTS][MOST_VALUES], outputs[MOST_PORTS][MOST_VALUES];
static char snapshot[1 << 20];

static void every_real_time_call(spinal_instance *robot, const DLTensor *input, const DLTensor *output) {
    const DLTensor misshapen = VECTOR(inputs[0], SPINAL_FLOAT64, MOST_VALUES);
    spinal_operation operation;
    PREPARED(spinal_fault, fault);
    OK(spinal_instance_warm(robot));
    OK(spinal_instance_save(robot, snapshot, sizeof snapshot));
    OK(spinal_instance_write(robot, 0, input, SPINAL_CONVERT));
    OK(spinal_instance_submit(robot, 0, NULL, NULL, &operation));
    OK(spinal_instance_wait(robot, operation, 0));
    OK(spinal_instance_read(robot, 0, output, SPINAL_CONVERT));
    EXPECT(SPINAL_TENSOR_MISMATCH, spinal_instance_write(robot, 0, &misshapen, SPINAL_CONVERT));
    EXPECT(SPINAL_INVALID_ARGUMENT, spinal_instance_write(robot, 0, NULL, 0));
    EXPECT(SPINAL_INVALID_FILE, spinal_instance_restore(robot, snapshot, 8));
    inputs[0][0] = NAN;
    EXPECT(SPINAL_NON_FINITE, spinal_instance_step(robot));
    inputs[0][0] = 0;
    OK(spinal_instance_trip(robot));
    EXPECT(SPINAL_FAULTED, spinal_instance_step(robot));
    OK(spinal_instance_get_fault(robot, &fault));
    OK(spinal_instance_clear(robot));
    OK(spinal_instance_reset(robot));
    OK(spinal_instance_restore(robot, snapshot, sizeof snapshot));
    OK(spinal_instance_step(robot));
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    spinal_pipeline *pipeline;
    spinal_instance *robot;
    spinal_guards *guards;
    DLTensor input = {0}, output = {0};
    PREPARED(spinal_pipeline_info, info);
    PREPARED(spinal_port_info, port);
    PREPARED(spinal_mapping, doubles);
    doubles.flags = SPINAL_CONVERT;
    OK(spinal_pipeline_load(argv[1], NULL, &pipeline));
    OK(spinal_pipeline_get_info(pipeline, &info));
    OK(spinal_instance_create(pipeline, &robot));
    CHECK(info.is_real_time && info.input_count <= MOST_PORTS && info.output_count <= MOST_PORTS);
    for (size_t index = info.input_count; index--;) {
        OK(spinal_pipeline_get_input(pipeline, index, &port));
        input = spinal_tensor(inputs[index], SPINAL_FLOAT64, port.ndim, port.shape);
        OK(spinal_instance_bind_input(robot, 0, index, &input, &doubles));
    }
    for (size_t index = info.output_count; index--;) {
        OK(spinal_pipeline_get_output(pipeline, index, &port));
        output = spinal_tensor(outputs[index], SPINAL_FLOAT64, port.ndim, port.shape);
        OK(spinal_instance_bind_output(robot, 0, index, &output, &doubles));
    }
    const spinal_values small = {(double[]){0.01}, 1, NULL};
    OK(spinal_guards_create(pipeline, &guards));
    OK(spinal_guards_set_period(guards, MS));
    OK(spinal_guards_set_rate_limit(guards, 0, &small, SPINAL_ACTION_CLAMP));
    OK(spinal_guards_set_safe_values(guards, 0, &small));
    OK(spinal_instance_set_guards(robot, guards));
    // The count works.
    CHECK(allocator_calls > 10);

    allocator_calls = 0;
    for (long tick = atol(argv[2]); tick > 0; tick--) {
        inputs[0][0] = tick % 100 / 100.0;
        OK(spinal_instance_step(robot));
    }
    every_real_time_call(robot, &input, &output);
    CHECK(allocator_calls == 0);

    // In strict mode, any system call but read, write and exit kills the child.
    const pid_t child = fork();
    if (child == 0) {
        if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) != 0) _exit(77);
        every_real_time_call(robot, &input, &output);
        syscall(SYS_exit, 0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) % 77 == 0);
    puts(WEXITSTATUS(status) ? "system calls were not checked" : "no system call");
    return 0;
}
