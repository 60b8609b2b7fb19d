// The one file to compile. Torch's headers take most of the time, so the sources share them.

#include "tutti/torch/backend.cpp"
#include "tutti/torch/calls.cpp"
#include "tutti/torch/engines.cpp"
#include "tutti/torch/errors.cpp"
#include "tutti/torch/groups.cpp"
#include "tutti/torch/issuer.cpp"
#include "tutti/torch/operation.cpp"
#include "tutti/torch/requests.cpp"
#include "tutti/torch/sparse.cpp"
#include "tutti/torch/staging.cpp"
#include "tutti/torch/streams.cpp"
#include "tutti/torch/work.cpp"
