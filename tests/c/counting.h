// Replaces the allocator with one that counts each thread's calls, frees included.
#include <errno.h>
#include <stddef.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t), __libc_free(void *);

static __thread volatile long allocator_calls;

void *malloc(size_t size) { return allocator_calls++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return allocator_calls++, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return allocator_calls++, __libc_realloc(old, size); }
void *memalign(size_t alignment, size_t size) { return allocator_calls++, __libc_memalign(alignment, size); }
void *aligned_alloc(size_t alignment, size_t size) { return memalign(alignment, size); }
int posix_memalign(void **out, size_t alignment, size_t size) {
    return (*out = memalign(alignment, size)) ? 0 : ENOMEM;
}
void free(void *old) { allocator_calls += old != NULL, __libc_free(old); }
