// threads PROBE: of two threads that step one instance, the second gets SPINAL_BUSY, and no tick is lost or torn.
#include <pthread.h>

#include "test.h"

static spinal_instance *robot;
static int was_busy;

static void *step_until_busy(void *good_ticks) {
    while (!__atomic_load_n(&was_busy, __ATOMIC_RELAXED)) {
        const spinal_status status = spinal_instance_step(robot);
        CHECK(status == SPINAL_OK || status == SPINAL_BUSY);
        if (status == SPINAL_BUSY) __atomic_store_n(&was_busy, 1, __ATOMIC_RELAXED);
        *(long *)good_ticks += status == SPINAL_OK;
    }
    return NULL;
}

int main(int argc, char **argv) {
    float values[3] = {1, 1, 1};
    const DLTensor tensor = VECTOR(values, SPINAL_FLOAT32, 3);
    long ours = 0, theirs = 0;
    spinal_pipeline *pipeline;
    pthread_t thread;
    CHECK(argc == 2);
    OK(spinal_pipeline_load(argv[1], NULL, &pipeline));
    robot = new_probe(pipeline);
    OK(spinal_instance_write(robot, POSITION, &tensor, 0));
    CHECK(!pthread_create(&thread, NULL, step_until_busy, &theirs));
    step_until_busy(&ours);
    CHECK(!pthread_join(thread, NULL));
    OK(spinal_instance_step(robot));
    OK(spinal_instance_read(robot, TOTAL, &tensor, 0));
    CHECK(values[0] == ours + theirs);
    return 0;
}
