// The shortest program: one tick of tests/data/tiny, whose path is the argument.
#include <stdio.h>

#include <spinal.h>

int main(int argc, char **argv) {
    float observation[4] = {0.1f, -0.2f, 0.3f, 0.0f}, action[1];
    DLTensor input = spinal_tensor(observation, SPINAL_FLOAT32, 1, (int64_t[]){4});
    DLTensor output = spinal_tensor(action, SPINAL_FLOAT32, 1, (int64_t[]){1});
    spinal_pipeline *pipeline = NULL;
    spinal_instance *robot = NULL;

    int failed = spinal_pipeline_load(argc > 1 ? argv[1] : "tests/data/tiny", NULL, &pipeline) ||
                 spinal_instance_create(pipeline, &robot) || spinal_instance_bind_input(robot, 0, 0, &input, NULL) ||
                 spinal_instance_bind_output(robot, 0, 0, &output, NULL) || spinal_instance_step(robot);
    if (failed) fprintf(stderr, "%s\n", robot ? spinal_instance_last_error(robot) : spinal_last_error());
    else printf("action: %f\n", action[0]);

    spinal_instance_free(robot);
    spinal_pipeline_free(pipeline);
    return failed;
}
