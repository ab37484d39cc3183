// All the helpers that let one test run on the simulated driver and on a real one.
#pragma once

#include "support/contents.hpp"
#include "support/cuda.hpp"
#include "support/raw.hpp"
#include "support/scopes.hpp"
#include "support/stall.hpp"
