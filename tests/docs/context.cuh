// What the manual's snippets take for granted. They are compiled, but never linked.
#pragma once

#include <gtest/gtest.h>
#include <thrust/device_vector.h>
#include <thrust/sort.h>
#include <weir/weir.h>

#include <cstdio>
#include <rmm/device_buffer.hpp>
#include <rmm/mr/per_device_resource.hpp>
#include <vector>

#include <weir/plugins/allocator.hpp>
#include <weir/plugins/cuda_mr.hpp>
#include <weir/plugins/dlpack.hpp>
#include <weir/plugins/thrust.hpp>
#include <weir/weir.hpp>

#include "support/support.hpp"

using namespace weir::literals;

namespace manual {

extern weir::Device gpu;
extern weir::Stream stream, other_stream, producer, consumer;
extern weir::Resource memory, pinned;
extern weir::Buffer buffer, table, state;
extern weir::GraphBuilder builder;
extern std::vector<weir::GraphBuilder> builders;
extern std::vector<float> input;
extern std::size_t bytes, count;
extern int blocks, threads, rows, columns, *keys;
extern cuda::stream_ref rmm_stream;
extern DLManagedTensor* theirs;
extern void *comm, *handle;
extern struct Cache { bool evict(std::size_t); } cache;

__global__ void scale(float*, std::size_t = 0);
__global__ void produce(float*);
__global__ void consume(float*);
weir::Buffer compute(const std::vector<float>&, const weir::Resource&, weir::StreamRef);
void send(std::span<const std::byte>);
std::vector<std::byte> receive();
void reply();
void await_reply();
void ncclCommRegister(void*, void*, std::size_t, void**);

namespace debugging_md {
extern weir::Buffer keys;
}

namespace testing_md {
using namespace weir::test;
extern void* memory;
void try_the_operation();
}  // namespace testing_md

}  // namespace manual
