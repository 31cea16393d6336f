// inspection PIPELINE: prints its fingerprint and its description, and checks what the doctor says.
#include "test.h"

int main(int argc, char **argv) {
    CHECK(argc == 2);
    char untouched, *json = &untouched;
    PREPARED(spinal_load_options, options);
    EXPECT(SPINAL_IO_ERROR, spinal_inspect("absent", NULL, &json));
    SAYS(spinal_last_error(), "absent");
    options.engine = 99;
    EXPECT(SPINAL_INVALID_ARGUMENT, spinal_inspect(argv[1], &options, &json));
    CHECK(json == &untouched);

    spinal_pipeline *pipeline;
    PREPARED(spinal_pipeline_info, info);
    OK(spinal_pipeline_load(argv[1], NULL, &pipeline));
    OK(spinal_pipeline_get_info(pipeline, &info));
    options.engine = SPINAL_ENGINE_AUTO;
    options.flags = SPINAL_LOAD_PORTABLE;
    OK(spinal_inspect(argv[1], &options, &json));
    SAYS(json, info.fingerprint);
    printf("%s\n%s", info.fingerprint, json);
    free(json);
    spinal_pipeline_free(pipeline);

    OK(spinal_doctor("no/such/library", &json));
    SAYS(json, "\"name\": \"preemption\"");
    SAYS(json, "no/such/library");
    free(json);
    return 0;
}
