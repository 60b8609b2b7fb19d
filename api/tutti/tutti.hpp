#pragma once

// IWYU pragma: begin_exports
#include "tutti/buffer.hpp"
#include "tutti/call_site.hpp"
#include "tutti/engine.hpp"
#include "tutti/error.hpp"
#include "tutti/graph.hpp"
#include "tutti/group.hpp"
#include "tutti/metrics.hpp"
#include "tutti/options.hpp"
#include "tutti/resizable.hpp"
#include "tutti/run.hpp"
#include "tutti/shield.hpp"
#include "tutti/version.hpp"
#include "tutti/work.hpp"
// IWYU pragma: end_exports
