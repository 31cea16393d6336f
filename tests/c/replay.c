// replay PIPELINE: reads each tick's inputs from stdin, and writes its outputs to stdout, as the ports' own bytes.
#include "test.h"

int main(int argc, char **argv) {
    static char bytes[1 << 20];
    spinal_pipeline *pipeline;
    spinal_instance *robot;
    PREPARED(spinal_pipeline_info, info);
    PREPARED(spinal_port_info, port);
    CHECK(argc == 2);
    OK(spinal_pipeline_load(argv[1], NULL, &pipeline));
    OK(spinal_pipeline_get_info(pipeline, &info));
    OK(spinal_instance_create(pipeline, &robot));
    for (;;) {
        for (size_t input = 0; input < info.input_count; input++) {
            OK(spinal_pipeline_get_input(pipeline, input, &port));
            if (fread(bytes, port.byte_count, 1, stdin) != 1) return 0;
            const DLTensor tensor = spinal_tensor(bytes, port.dtype, port.ndim, port.shape);
            OK(spinal_instance_write(robot, input, &tensor, 0));
        }
        OK(spinal_instance_step(robot));
        for (size_t output = 0; output < info.output_count; output++) {
            OK(spinal_pipeline_get_output(pipeline, output, &port));
            const DLTensor tensor = spinal_tensor(bytes, port.dtype, port.ndim, port.shape);
            OK(spinal_instance_read(robot, output, &tensor, 0));
            CHECK(fwrite(bytes, port.byte_count, 1, stdout) == 1);
        }
    }
}
