/* weir's C interface. It needs no CUDA header, and any thread may call any function. */
#ifndef WEIR_WEIR_H
#define WEIR_WEIR_H

#include <stddef.h>

#include <weir/version.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* It rises when functions or fields are added. Nothing is ever removed or changed. */
#define WEIR_ABI_VERSION 2

/* The same type as CUstream and cudaStream_t. Null is the legacy default stream, however the
 * caller was compiled; the per-thread one is cudaStreamPerThread. */
typedef struct CUstream_st* weir_stream;

/* In place of a stream: an allocation is ready at once for the CPU and every stream, and a free
 * promises that all work on the block has finished. */
#define WEIR_NO_STREAM ((weir_stream)(-1))

/* Later versions may add errors, so compare with WEIR_SUCCESS. */
typedef enum weir_status {
  WEIR_SUCCESS = 0,
  WEIR_ERROR_OUT_OF_MEMORY = 1,
  WEIR_ERROR_INVALID_ARGUMENT = 2,
  WEIR_ERROR_NOT_SUPPORTED = 3,
  WEIR_ERROR_CAPTURE = 4,
  WEIR_ERROR_DRIVER = 5,
  WEIR_ERROR_OTHER = 6
} weir_status;

/* A handle to a source of memory. */
typedef struct weir_resource weir_resource;

/* The fields of weir::Statistics. `limit` is SIZE_MAX if there is none. */
typedef struct weir_statistics {
  size_t live_bytes;
  size_t peak_live_bytes;
  size_t held_bytes;
  size_t peak_held_bytes;
  size_t limit;
  size_t pending_bytes;
  size_t pages_mapped;
  size_t views_built;
  size_t views_evicted;
  size_t handovers;
  size_t asleep_bytes;
  size_t spilled_bytes;
  size_t peak_spilled_bytes;
} weir_statistics;

/* The WEIR_ABI_VERSION of the library that was loaded. */
int weir_abi_version(void);
/* Why this thread's last failed call failed, or "". It is valid until the next one fails. */
const char* weir_last_error(void);
/* `handler` gets the errors of frees, on any thread. Null restores printing to stderr. */
weir_status weir_set_error_handler(void (*handler)(const char* message, void* context),
                                   void* context);

/* The number of GPUs; 0 without a usable driver. */
int weir_device_count(void);

/* Resources. A failed call leaves its result untouched. */

/* `spec` is text such as "device,limit=8GiB". */
weir_status weir_resource_create(const char* spec, weir_resource** result);
/* A new handle to the default resource of a GPU. */
weir_status weir_default_resource(int device, weir_resource** result);
/* Blocks of the old default are still freed to the old one. */
weir_status weir_set_default_resource(int device, const weir_resource* resource);
/* Ends a handle, which may be null. Free a resource's blocks before its last handle ends. */
void weir_resource_destroy(weir_resource* resource);
/* Its kind, such as "device". The text lasts as long as the handle. */
weir_status weir_resource_name(const weir_resource* resource, const char** result);

/* An `alignment` of 0 is 256. The result is null for 0 bytes. */
weir_status weir_allocate(const weir_resource* resource, size_t bytes, weir_stream stream,
                          size_t alignment, void** result);
/* Frees after the work queued on `stream` so far. */
void weir_deallocate(const weir_resource* resource, void* pointer, weir_stream stream);
/* The block will be reused only after what `stream` has been given by the time of the free. The
 * stream must be alive then, and the free must be one of this header's. `pointer` must be the very
 * one that the allocation returned; that is not checked. */
weir_status weir_use_on(void* pointer, weir_stream stream);

/* `size` is sizeof(weir_statistics), so that later versions can add fields at its end. Those that
 * the loaded library does not know are set to 0. */
weir_status weir_get_statistics(const weir_resource* resource, weir_statistics* result,
                                size_t size);
/* The most that one request could get now. */
weir_status weir_largest_request(const weir_resource* resource, size_t* result);
/* The bytes that were requested for the live block that starts at `pointer`, or 0 if the resource
 * has none there. It takes any pointer. */
weir_status weir_block_size(const weir_resource* resource, const void* pointer, size_t* result);
/* 1 if there is such a block, and else 0. */
weir_status weir_owns(const weir_resource* resource, const void* pointer, int* result);
/* Changes the limit, and trims a heap to it. Live blocks stay, even beyond it. SIZE_MAX is none. */
weir_status weir_set_limit(const weir_resource* resource, size_t limit);
/* Sets the peaks of the statistics to the present figures. */
weir_status weir_reset_peaks(const weir_resource* resource);
/* Gives idle memory back to the system, down to `keep` held bytes. */
weir_status weir_trim(const weir_resource* resource, size_t keep);
/* Waits for the whole device, then takes back what was freed but could not be fenced. No capture
 * may be open, on any thread. */
weir_status weir_reclaim(const weir_resource* resource);

/* Regions and sleep. They work as in C++. */

/* The fields of weir::RegionStatistics. */
typedef struct weir_region_statistics {
  size_t awake_bytes;
  size_t asleep_bytes;
  size_t held_bytes;
  size_t host_bytes;
} weir_region_statistics;

/* Until the matching pop, what this thread allocates from the default resources belongs to the
 * region. If `keep` is 0, a sleep drops its contents. */
weir_status weir_region_push(const char* name, int keep);
weir_status weir_region_pop(void);
/* With a `count` of 0, these two take every heap. If one fails, nothing is lost. */
weir_status weir_sleep(const char* const* regions, size_t count);
weir_status weir_wake(const char* const* regions, size_t count, int keep_host_copy);
/* `size` is sizeof(weir_region_statistics), as for weir_get_statistics. */
weir_status weir_get_region_statistics(const char* name, weir_region_statistics* result,
                                       size_t size);

/* Debugging. */

/* Names the owner of what this thread allocates until the matching pop, as weir::Scope does. */
weir_status weir_scope_push(const char* name);
weir_status weir_scope_pop(void);

/* These two cover every resource with check=true, and tell the error handler what they find.
 * The first looks at every block now, and gives the number of findings since its last call. The
 * second reports the live blocks, and gives their number. */
weir_status weir_check_memory(size_t* result);
weir_status weir_report_leaks(size_t* result);

/* Plugin entry points. They use each GPU's default resource, and return null for 0 bytes and on
 * failure. Hosts seldom ask why, so a failure other than out-of-memory also goes to the error
 * handler. Blocks are aligned as cudaMalloc's are, and frees follow stream order, as
 * cudaFreeAsync's do. That is not enough for PyTorch, which has a backend of its own. */

/* Like cudaMallocAsync. */
void* weir_malloc(size_t bytes, int device, weir_stream stream);
/* Like cudaFreeAsync. `bytes` may be 0 if it is not known. */
void weir_free(void* pointer, size_t bytes, int device, weir_stream stream);

/* Like cudaMalloc, on the current GPU. */
void* weir_malloc_sync(size_t bytes);
/* Like cudaFree: it waits for the block's whole GPU, so no capture may be open. For host or managed
 * memory, it waits for every GPU that these entry points have served. */
void weir_free_sync(void* pointer);

/* The same two, for hosts that pass a context and a GPU, as CuPy does. `context` is ignored. */
void* weir_malloc_sync_on(void* context, size_t bytes, int device);
void weir_free_sync_on(void* context, void* pointer, int device);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
