// GCC reads this before each file of the library. Depending on what it inlines, and so on which
// files share a batch, it takes the unused half of InlinedVector's union for uninitialised.
// Abseil's other containers include that header too, so only coming first can exempt it.
#pragma once

// These stay under the warning.
#include <algorithm>
#include <memory>
#include <utility>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#include <absl/container/inlined_vector.h>
#pragma GCC diagnostic pop
