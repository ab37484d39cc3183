#include "support/scopes.hpp"

namespace weir::test {
namespace {

CUcontext context_of(CUstream stream) {
  if (stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) {
    CUcontext current = current_context();
    return current != nullptr ? current : primary_context();
  }
  CUcontext context = nullptr;
  check(cuda().stream_get_ctx(stream, &context));
  return context;
}

}  // namespace

Unobserved::Unobserved() : previous_(is_simulated() && sim().set_unobserved(true)) {}

Unobserved::~Unobserved() {
  if (is_simulated()) sim().set_unobserved(previous_);
}

CUcontext primary_context(int device) {
  const Unobserved unobserved;
  CUcontext context = nullptr;
  check(cuda().primary_ctx_retain(&context, device));
  return context;
}

CUcontext current_context() {
  const Unobserved unobserved;
  CUcontext context = nullptr;
  check(cuda().ctx_get_current(&context));
  return context;
}

ContextScope::ContextScope(CUcontext context) {
  const Unobserved unobserved;
  check(cuda().ctx_push(context));
}

ContextScope::~ContextScope() {
  const Unobserved unobserved;
  CUcontext popped = nullptr;
  cuda().ctx_pop(&popped);
}

RelaxedScope::RelaxedScope() {
  const Unobserved unobserved;
  check(cuda().exchange_capture_mode(&mode_));
}

RelaxedScope::~RelaxedScope() {
  const Unobserved unobserved;
  cuda().exchange_capture_mode(&mode_);
}

HelperScope::HelperScope(CUstream stream) : context_(context_of(stream)) {}

}  // namespace weir::test
