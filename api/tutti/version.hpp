#pragma once

#define TUTTI_VERSION "0.1.0"
// NOLINTBEGIN(modernize-macro-to-enum): they are for #if
#define TUTTI_VERSION_MAJOR 0
#define TUTTI_VERSION_MINOR 1
#define TUTTI_VERSION_PATCH 0
// NOLINTEND(modernize-macro-to-enum)
