// The C side of benches/from_python.py: an instance of libspinal.so with bound tensors, and a loop that steps it.
#include <spinal.h>
#include <stddef.h>

// `buffers` are those of the inputs, and then those of the outputs.
spinal_instance *bound_instance(const char *path, void **buffers) {
    spinal_pipeline *pipeline;
    spinal_instance *instance;
    spinal_pipeline_info info;
    spinal_port_info port;
    spinal_pipeline_info_init(&info, sizeof info);
    spinal_port_info_init(&port, sizeof port);
    if (spinal_pipeline_load(path, NULL, &pipeline) || spinal_instance_create(pipeline, &instance)) return NULL;
    spinal_pipeline_get_info(pipeline, &info);
    for (size_t index = 0; index < info.input_count; index++) {
        spinal_pipeline_get_input(pipeline, index, &port);
        const DLTensor tensor = spinal_tensor(*buffers++, port.dtype, port.ndim, port.shape);
        if (spinal_instance_bind_input(instance, 0, index, &tensor, NULL)) return NULL;
    }
    for (size_t index = 0; index < info.output_count; index++) {
        spinal_pipeline_get_output(pipeline, index, &port);
        const DLTensor tensor = spinal_tensor(*buffers++, port.dtype, port.ndim, port.shape);
        if (spinal_instance_bind_output(instance, 0, index, &tensor, NULL)) return NULL;
    }
    spinal_pipeline_free(pipeline);
    return instance;
}

spinal_status steps(spinal_instance *instance, int count) {
    spinal_status status = SPINAL_OK;
    while (count-- && status == SPINAL_OK) status = spinal_instance_step(instance);
    return status;
}
