#pragma once
#include "service/checkpoint_cache.h"
#include "service/request_checker.h"

namespace kvsift {

/// Where a request's windows wait: in the service's store if it has one for them, and else among its checkpoints.
std::unique_ptr<WindowCaches> WindowCachesFor(const CheckedRequest& request, const Sequence& empty,
                                              CheckpointCache& checkpoints);

}  // namespace kvsift
