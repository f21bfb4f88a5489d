// The other tests count on the simulated GPU to notice these faults.
#include <gtest/gtest.h>

#include "ggml-cpp.h"
#include "runtime/backend.h"
#include "runtime/gpu/buffers.h"
#include "simulated_gpu.h"

namespace kvsift {
namespace {

class SimulatedFault : public testing::Test {
 protected:
  static constexpr size_t kBytes = 1 << 16;

  static ggml_backend_dev_t Started() {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    setenv("GGML_NO_BACKTRACE", "1", 1);
    CpuDevice();
    simulated::Register();
    return ggml_backend_dev_by_name("Simulated0");
  }

  void Upload() { ggml_backend_tensor_set_async(first_.get(), &bytes_, BaseOf(pinned_), 0, kBytes); }
  void Download() { ggml_backend_tensor_get_async(second_.get(), &bytes_, BaseOf(pinned_) + kBytes, 0, kBytes); }

  ggml_backend_dev_t device_ = Started();
  ggml_backend_buffer_ptr buffer_{ggml_backend_buft_alloc_buffer(ggml_backend_dev_buffer_type(device_), kBytes)};
  ggml_backend_buffer_ptr pinned_ = PinnedBuffer(device_, 2 * kBytes);
  ggml_backend_ptr first_{ggml_backend_dev_init(device_, nullptr)};
  ggml_backend_ptr second_{ggml_backend_dev_init(device_, nullptr)};
  ggml_tensor bytes_ = BytesIn(buffer_, 0, kBytes);
};

TEST_F(SimulatedFault, TheHostCannotTouchItsMemory) { EXPECT_DEATH(*static_cast<volatile char*>(bytes_.data) = 0, ""); }

TEST_F(SimulatedFault, AnotherStreamMustWaitForTheEvent) {
  *BaseOf(pinned_) = std::byte{7};
  Upload();
  EXPECT_DEATH(Download(), "touched before its event");
  const ggml_backend_event_ptr event(ggml_backend_event_new(device_));
  ggml_backend_event_record(event.get(), first_.get());
  ggml_backend_event_wait(second_.get(), event.get());
  Download();
  EXPECT_NE(BaseOf(pinned_)[kBytes], std::byte{7});
  ggml_backend_synchronize(second_.get());
  EXPECT_EQ(BaseOf(pinned_)[kBytes], std::byte{7});
}

TEST_F(SimulatedFault, AnUploadsSourceMustStay) {
  Upload();
  EXPECT_DEATH((*BaseOf(pinned_) ^= std::byte{1}, ggml_backend_synchronize(first_.get())), "changed before its upload");
}

TEST_F(SimulatedFault, OneMaskCannotServeSeveralSequences) {
  const ggml_context_ptr context(ggml_init({1 << 20, nullptr, true}));
  const auto tensor = [&](ggml_type type, int64_t channels, int64_t rows, int64_t sequences) {
    return ggml_new_tensor_4d(context.get(), type, channels, rows, 1, sequences);
  };
  ggml_tensor* keys = tensor(GGML_TYPE_F16, 64, 32, 2);
  ggml_tensor* sums = ggml_flash_attn_ext(context.get(), tensor(GGML_TYPE_F32, 64, 1, 2), keys, keys,
                                          tensor(GGML_TYPE_F16, 32, 1, 1), 1, 0, 0);
  ggml_cgraph* graph = ggml_new_graph(context.get());
  ggml_build_forward_expand(graph, sums);
  const ggml_backend_buffer_ptr memory(ggml_backend_alloc_ctx_tensors(context.get(), first_.get()));
  EXPECT_TRUE(ggml_backend_supports_op(first_.get(), sums));
  EXPECT_DEATH(ggml_backend_graph_compute(first_.get(), graph), "a mask for each sequence");
}

}  // namespace
}  // namespace kvsift
