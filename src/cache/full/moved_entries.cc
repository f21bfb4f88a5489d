#include "cache/full/moved_entries.h"

#include "kernels/rotate.h"

namespace kvsift {

void CopyMoved(const TokenCache& from, TokenRange tokens, TokenCache& to) {
  const auto move = static_cast<int32_t>(to.tokens_seen()) - static_cast<int32_t>(tokens.end);
  const size_t tail = to.full().tail_size();
  const Slots slots = SlotsIn({tail - tokens.size(), tail});
  for (const HeadId id : to.shape().ids) {
    const PageLayout layout = to.shape().layout(id.layer);
    Rewrite keys{EntryPart::kKey, slots, {tokens.size(), layout.key_size}};
    Rewrite values{EntryPart::kValue, slots, {tokens.size(), layout.value_size}};
    size_t token = tokens.begin;
    from.full().ForEachPage(id, tokens, [&](std::byte* page) {
      const PagedHead head{layout, &page, kPageEntries};
      for (const size_t end = std::min(RoundUp(token + 1, kPageEntries), tokens.end); token < end; ++token) {
        float* key = keys.rows[token - tokens.begin].data();
        ReadKey(head, token % kPageEntries, key);
        RotateKey(to.shape().ropes[id.layer], move, key);
        ReadValue(head, token % kPageEntries, values.rows[token - tokens.begin].data());
      }
    });
    // Latent values are a part of the keys.
    if (!layout.is_latent) to.full().tail(id.layer).Write(id.head, values);
    to.full().tail(id.layer).Write(id.head, keys);
  }
}

}  // namespace kvsift
