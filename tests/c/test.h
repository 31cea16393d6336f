// What the C tests share.
#ifndef TEST_H
#define TEST_H

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <spinal.h>

#define MS INT64_C(1000000)

#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition); \
            exit(1); \
        } \
    } while (0)

#define EXPECT(wanted, call) \
    do { \
        const spinal_status got_ = (call); \
        if (got_ != (wanted)) { \
            fprintf(stderr, "%s:%d: %s gave %s (last set-up error: %s)\n", __FILE__, __LINE__, #call, \
                    spinal_status_name(got_), spinal_last_error()); \
            exit(1); \
        } \
    } while (0)

#define OK(call) EXPECT(SPINAL_OK, call)
#define SAYS(text, part) CHECK(strstr(text, part) || !fprintf(stderr, "the text is: %s\n", text))
#define VECTOR(data, dtype, length) spinal_tensor(data, dtype, 1, (const int64_t[]){length})
#define PREPARED(type, name) \
    type name; \
    OK(type##_init(&name, sizeof name))

// The ports of tests/data/probe.
enum { POSITION, GAIN, INDEX };
enum { TARGET, TOTAL, PICKED, CHUNK };

// An instance of a probe, with a gain of 1 and an index of 0.
static inline spinal_instance *new_probe(const spinal_pipeline *pipeline) {
    const DLTensor gain = VECTOR((float[]){1}, SPINAL_FLOAT32, 1), index = VECTOR((int64_t[]){0}, SPINAL_INT64, 1);
    spinal_instance *instance;
    OK(spinal_instance_create(pipeline, &instance));
    OK(spinal_instance_write(instance, GAIN, &gain, 0));
    OK(spinal_instance_write(instance, INDEX, &index, 0));
    return instance;
}

#endif
