#include "runtime/gpu/row_format.h"

#include <array>

#include "kernels/entries.h"
#include "runtime/cache_types.h"

namespace kvsift {
namespace {

bool IsRoundedAgain(const PageLayout& layout) { return layout.is_latent && IsQuantized(layout.key_type); }

}  // namespace

void ToGpuRows(const PagedHead& head, size_t slot, size_t count, EntryRows rows) {
  const PageLayout& layout = head.layout;
  if (!IsRoundedAgain(layout)) return PagesToRows(head, slot, count, rows);
  std::array<float, kMaxHeadSize> key{};
  for (size_t row = 0; row < count; ++row) {
    ReadKey(head, slot + row, key.data());
    ggml_get_type_traits(TypeOf(layout.key_type))
        ->from_float_ref(key.data(), rows.From(layout, row).keys, static_cast<int64_t>(layout.key_size));
  }
}

void FromGpuRows(EntryRows rows, size_t count, const PagedHead& head, size_t slot) {
  const PageLayout& layout = head.layout;
  if (!IsRoundedAgain(layout)) return RowsToPages(rows, count, head, slot);
  std::array<float, kMaxHeadSize> key{};
  for (size_t row = 0; row < count; ++row) {
    ggml_get_type_traits(TypeOf(layout.key_type))
        ->to_float(rows.From(layout, row).keys, key.data(), static_cast<int64_t>(layout.key_size));
    WriteKey(head, slot + row, key.data());
  }
}

}  // namespace kvsift
