/* Loads weir as a plugin, as a host that was never linked to it does. */

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdio.h>
#include <weir/weir.h>

enum { bytes = 1 << 20 };

/* Declares name_, a pointer to the function of that name in the library. */
#define LOAD(name)                           \
  __typeof__(name)* name##_ = NULL;          \
  *(void**)&name##_ = dlsym(library, #name); \
  if (name##_ == NULL) return fail(dlerror())

static int fail(const char* why) {
  fprintf(stderr, "%s\n", why);
  return 1;
}

int main(void) {
  void* library = dlopen("libweir.so.0", RTLD_NOW);
  if (library == NULL) return fail(dlerror());
  LOAD(weir_abi_version);
  LOAD(weir_last_error);
  LOAD(weir_malloc);
  LOAD(weir_free);
  if (weir_abi_version_() < WEIR_ABI_VERSION) return fail("this weir is too old");

  cudaStream_t stream = NULL;
  int gpus = 0;
  if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) {
    puts("This example needs a GPU.");
    return 77;
  }
  if (cudaStreamCreate(&stream) != cudaSuccess) return fail("cannot make a stream");

  static unsigned char result[bytes];
  void* block = weir_malloc_(bytes, 0, stream);
  if (block == NULL) return fail(weir_last_error_());
  cudaMemsetAsync(block, 42, bytes, stream);
  cudaMemcpyAsync(result, block, bytes, cudaMemcpyDefault, stream);
  weir_free_(block, bytes, 0, stream);
  if (cudaStreamSynchronize(stream) != cudaSuccess) return fail("the copy failed");
  for (size_t i = 0; i < bytes; ++i) {
    if (result[i] != 42) return fail("the contents are wrong");
  }

  if (weir_malloc_((size_t)1 << 50, 0, stream) != NULL) return fail("a petabyte was allocated");
  printf("1 MiB was written and read back. A petabyte gives: %s\n", weir_last_error_());
  return cudaStreamDestroy(stream) == cudaSuccess ? 0 : 1;
}
