// Spinal runs LEAPP robot pipelines in a fixed-latency control loop. This header is C99 and C++11.
// SPDX-License-Identifier: Apache-2.0
//
// scripts/header writes it from src/ffi. Do not edit it.
//
// - A call that can fail returns a spinal_status. Out-parameters come last, and are written only on success.
// - A "set-up" call may allocate and block. When it fails, spinal_last_error() says why.
// - A "real-time" call never allocates, locks or enters the kernel, even when it fails. It leaves its message in the
//   object: spinal_instance_last_error(), spinal_writer_last_error() or spinal_reader_last_error().
// - A null pointer is an error unless the comment gives it a meaning. Freeing null does nothing.
// - Spinal copies strings, options and descriptors. It keeps a pointer only where the comment says so.
// - A struct that starts with `struct_size` may grow. Prepare it with its `_init`, also for a getter. Spinal reads and
//   writes no further than that size, and refuses fields that it does not know unless they are zero.
// - The library installs no signal handler, starts no thread unasked, never changes the environment and prints nothing.

#ifndef SPINAL_H
#define SPINAL_H

#include <stddef.h>
#include <stdint.h>

#define SPINAL_VERSION_MAJOR @MAJOR@
#define SPINAL_VERSION_MINOR @MINOR@
#define SPINAL_VERSION_PATCH @PATCH@

// The program's own dlpack.h is used if it was included first, or can be found. Otherwise the same layout follows.
#if !defined(DLPACK_DLPACK_H_) && !defined(SPINAL_OWN_DLPACK) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#elif __has_include(<dlpack.h>)
#include <dlpack.h>
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

#ifndef DLPACK_DLPACK_H_
typedef enum { kDLCPU = 1, kDLCUDA = 2, kDLCUDAHost = 3, kDLCUDAManaged = 13 } DLDeviceType;
typedef enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6 } DLDataTypeCode;

typedef struct {
    DLDeviceType device_type;
    int32_t device_id;
} DLDevice;

typedef struct {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
} DLDataType;

typedef struct {
    void *data;
    DLDevice device;
    int32_t ndim;
    DLDataType dtype;
    int64_t *shape;
    int64_t *strides;
    uint64_t byte_offset;
} DLTensor;
#endif

// A dlpack.h before 1.0 lacks these.
#ifndef DLPACK_MAJOR_VERSION
typedef struct {
    uint32_t major;
    uint32_t minor;
} DLPackVersion;

typedef struct DLManagedTensorVersioned {
    DLPackVersion version;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    DLTensor dl_tensor;
} DLManagedTensorVersioned;
#endif
