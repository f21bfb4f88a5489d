#include "runtime/thread_team.h"

#include <atomic>
#include <exception>

#include "ggml-cpu.h"
#include "kvsift/error.h"
#include "runtime/backend.h"

namespace kvsift {
namespace {

using TeamJob = std::function<void(size_t, size_t)>;

void RunTeamJob(ggml_tensor* /*node*/, int thread, int threads, void* job) {
  (**static_cast<const TeamJob**>(job))(thread, threads);
}

}  // namespace

ThreadTeam::ThreadTeam(size_t threads)
    : size_(threads),
      pool_(nullptr, CpuFunction<decltype(ggml_threadpool_free)>("ggml_threadpool_free")),
      backend_(ggml_backend_dev_init(CpuDevice(), nullptr)) {
  ggml_threadpool_params params = ggml_threadpool_params_default(static_cast<int>(threads));
  pool_.reset(CpuFunction<decltype(ggml_threadpool_new)>("ggml_threadpool_new")(&params));
  if (!pool_ || !backend_) throw Error("cannot start ggml's threads.");
  CpuFunction<decltype(ggml_backend_cpu_set_n_threads)>("ggml_backend_set_n_threads")(backend_.get(), params.n_threads);
  CpuFunction<decltype(ggml_backend_cpu_set_threadpool)>("ggml_backend_cpu_set_threadpool")(backend_.get(), pool());
}

void ThreadTeam::Compute(ggml_tensor node) const {
  const ggml_context_ptr context(ggml_init({ggml_graph_overhead_custom(1, false), nullptr, true}));
  ggml_cgraph* graph = ggml_new_graph_custom(context.get(), 1, false);
  node.flags |= GGML_TENSOR_FLAG_COMPUTE;
  ggml_graph_add_node(graph, &node);
  if (ggml_backend_graph_compute(backend_.get(), graph) != GGML_STATUS_SUCCESS) throw Error("ggml's threads failed.");
}

void ThreadTeam::Together(const TeamJob& job) const {
  const ggml_context_ptr context(ggml_init({ggml_tensor_overhead(), nullptr, true}));
  const TeamJob* address = &job;
  Compute(*ggml_custom_4d(context.get(), GGML_TYPE_F32, 1, 1, 1, 1, nullptr, 0, RunTeamJob, GGML_N_TASKS_MAX,
                          static_cast<void*>(&address)));
}

void ThreadTeam::For(size_t count, const std::function<void(size_t)>& job) const {
  std::atomic<size_t> next = 0;
  std::atomic_flag failed;
  std::exception_ptr failure = nullptr;
  const auto loop = [&](size_t /*thread*/, size_t /*threads*/) {
    try {
      for (size_t index = 0; !failed.test() && (index = next++) < count;) job(index);
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  };
  Together(std::ref(loop));
  if (failure) std::rethrow_exception(failure);
}

}  // namespace kvsift
