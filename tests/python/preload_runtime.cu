// A program of the runtime API that knows nothing of weir. With an argument, it writes past a
// block.

#include <cstdio>
#include <cstdlib>
#include <vector>

#define REQUIRE(condition)                              \
  if (!(condition)) {                                   \
    std::printf("line %d: %s\n", __LINE__, #condition); \
    std::exit(1);                                       \
  }
#define CHECK(call) REQUIRE((call) == cudaSuccess)

constexpr std::size_t mib = 1 << 20;

__global__ void count_up(unsigned* words, std::size_t count) {
  const std::size_t index = blockIdx.x * std::size_t{blockDim.x} + threadIdx.x;
  if (index < count) words[index] = static_cast<unsigned>(index);
}

__global__ void read_texture(cudaTextureObject_t texture, int x, int y, unsigned* out) {
  *out = tex2D<unsigned>(texture, x, y);
}

void fill(unsigned* words, std::size_t bytes, cudaStream_t stream = nullptr) {
  count_up<<<(bytes / 4 + 255) / 256, 256, 0, stream>>>(words, bytes / 4);
}

void fill_and_check(unsigned* words, std::size_t bytes) {
  fill(words, bytes);
  std::vector<unsigned> copy(bytes / 4);
  CHECK(cudaMemcpy(copy.data(), words, bytes, cudaMemcpyDefault));
  for (std::size_t i = 0; i < copy.size(); ++i) REQUIRE(copy[i] == i);
}

std::size_t free_memory() {
  std::size_t free = 0;
  std::size_t total = 0;
  CHECK(cudaMemGetInfo(&free, &total));
  return free;
}

/// Under a limit, free memory tells whether an allocation came from the heap.
void allocate_in_each_way() {
  const std::size_t before = free_memory();
  unsigned* plain = nullptr;
  unsigned* ordered = nullptr;
  unsigned* pitched = nullptr;
  std::size_t pitch = 0;
  CHECK(cudaMalloc(&plain, 40 * mib));
  CHECK(cudaMallocAsync(&ordered, 8 * mib, nullptr));
  CHECK(cudaMallocPitch(&pitched, &pitch, 4000, 8192));
  REQUIRE(pitch == 4096 && before - free_memory() == 80 * mib);
  fill_and_check(ordered, 8 * mib);
  fill_and_check(pitched, 32 * mib);

  cudaResourceDesc image{};
  image.resType = cudaResourceTypePitch2D;
  image.res.pitch2D = {pitched, cudaCreateChannelDesc<unsigned>(), 1000, 8192, pitch};
  const cudaTextureDesc sampling{};
  cudaTextureObject_t texture = 0;
  CHECK(cudaCreateTextureObject(&texture, &image, &sampling, nullptr));
  read_texture<<<1, 1>>>(texture, 999, 8191, plain);
  unsigned word = 0;
  CHECK(cudaMemcpy(&word, plain, 4, cudaMemcpyDefault));
  REQUIRE(word == 8191 * 1024 + 999);
  CHECK(cudaDestroyTextureObject(texture));
  CHECK(cudaMemcpy2D(plain, 4000, pitched, pitch, 4000, 8192, cudaMemcpyDefault));
  CHECK(cudaMemcpy(&word, plain + 8191 * 1000, 4, cudaMemcpyDefault));
  REQUIRE(word == 8191 * 1024);

  CHECK(cudaFreeAsync(ordered, nullptr));
  CHECK(cudaFreeAsync(pitched, nullptr));
  CHECK(cudaFree(plain));
  REQUIRE(free_memory() == before);
  REQUIRE(cudaMalloc(&plain, before + 1) == cudaErrorMemoryAllocation);
  REQUIRE(cudaGetLastError() == cudaErrorMemoryAllocation);
}

void allocate_in_a_graph() {
  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t exec = nullptr;
  unsigned* older = nullptr;
  unsigned* words = nullptr;
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaMalloc(&older, mib));
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  CHECK(cudaMallocAsync(&words, mib, stream));
  fill(words, mib, stream);
  CHECK(cudaFreeAsync(words, stream));
  CHECK(cudaFree(older));
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&exec, graph));
  CHECK(cudaGraphLaunch(exec, stream));
  CHECK(cudaStreamSynchronize(stream));
}

int main(int argc, char**) {
  unsigned* words = nullptr;
  if (argc > 1) {
    CHECK(cudaMalloc(&words, 4000));
    fill(words, 4004);
    CHECK(cudaFree(words));
    return 0;
  }
  const std::size_t limit = free_memory();
  allocate_in_each_way();
  allocate_in_a_graph();
  for (int life = 0; life < 2; ++life) {
    CHECK(cudaMalloc(&words, limit));
    fill_and_check(words, 4 * mib);
    CHECK(cudaDeviceReset());
  }
  CHECK(cudaMalloc(&words, 4));
  fill(nullptr, 4);
  REQUIRE(cudaFree(words) == cudaErrorIllegalAddress);
  REQUIRE(cudaMalloc(&words, 4) == cudaErrorIllegalAddress);
}
