#include <spinal.h>
#include <stdio.h>

#ifdef HAS_NEIGHBOUR
int neighbour_catches_a_panic(void);
#endif

int main(int argc, char **argv) {
    spinal_pipeline *pipeline;
    if (argc != 2 || spinal_pipeline_load(argv[1], NULL, &pipeline) || spinal_pipeline_verify(pipeline, NULL, NULL)) {
        fprintf(stderr, "%s\n", spinal_last_error());
        return 1;
    }
    spinal_pipeline_free(pipeline);
#ifdef HAS_NEIGHBOUR
    if (!neighbour_catches_a_panic()) return 1;
#endif
    puts("ok");
    return 0;
}
