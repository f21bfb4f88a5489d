// A softmax that takes its logits a block at a time.
#if defined(KVSIFT_KERNELS_SOFTMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVSIFT_KERNELS_SOFTMAX_INL_H
#undef KVSIFT_KERNELS_SOFTMAX_INL_H
#else
#define KVSIFT_KERNELS_SOFTMAX_INL_H
#endif

#include <algorithm>
#include <limits>
#include <numbers>

#include "hwy/highway.h"
#include "kernels/attend.h"
#include "kernels/vector_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsift::HWY_NAMESPACE {

inline constexpr float kNoLogit = -std::numeric_limits<float>::infinity();
inline constexpr float kSlack = 8;

inline void CapLogits(float soft_cap, size_t count, float* logits) {
  const Floats d;
  const Vector one = hn::Set(d, 1);
  const Vector cap = hn::Set(d, soft_cap * std::numbers::log2e_v<float>);
  for (size_t j = 0; j < count; j += kLanes) {
    const Vector logit = LoadFloats(logits + j);
    const Vector fall = Exp2(hn::Mul(hn::Abs(logit), hn::Set(d, -2 / soft_cap)));
    StoreFloats(hn::CopySign(hn::Div(hn::Mul(cap, hn::Sub(one, fall)), hn::Add(one, fall)), logit), logits + j);
  }
}

struct StorePlain {
  HWY_INLINE void operator()(Vector first, Vector second, float* to) const {
    StoreFloats(first, to);
    StoreFloats(second, to + kLanes);
  }
};

class OnlineSoftmax {
 public:
  explicit OnlineSoftmax(const AttendJob& job)
      : job_(job),
        value_channels_(job.head.layout.value_stride()),
        has_rules_(job.rules.window > 0 || job.rules.soft_cap > 0 || job.rules.slopes != nullptr ||
                   job.entry_begin % kPageEntries > 0) {}

  /// One step of the online softmax. Turns a row's logits of the entries from `first` into weights relative to its
  /// highest logit so far, which may lag by kSlack. So it seldom rises, and most steps need nothing across the lanes.
  /// `store` takes two vectors of weights, and the place of their logits.
  template <typename Store>
  HWY_INLINE void Weigh(size_t row, size_t first, size_t visible, size_t padded, float* logits, float* state,
                        Store store) const {
    if (HWY_UNLIKELY(has_rules_)) visible = ApplyRules(row, first, visible, logits);
    const Floats d;
    if (HWY_UNLIKELY(visible < padded)) std::fill(logits + visible, logits + padded, visible == 0 ? 0 : kNoLogit);
    if (HWY_UNLIKELY(visible == 0)) return;
    float* totals = state + value_channels_;
    float& highest = totals[kWidestVector];
    Vector base = hn::Set(d, highest);
    Vector most = base;
    for (size_t j = 0; j < padded; j += 2 * kLanes)
      most = hn::Max(most, hn::Max(LoadFloats(logits + j), LoadFloats(logits + j + kLanes)));
    if (HWY_UNLIKELY(!hn::AllFalse(d, hn::Gt(most, hn::Set(d, highest + kSlack))))) {
      most = hn::MaxOfLanes(d, most);
      const Vector factor = Exp2(hn::Sub(base, most));
      for (size_t c = 0; c <= value_channels_; c += kLanes)
        StoreFloats(hn::Mul(LoadFloats(state + c), factor), state + c);
      base = most;
      highest = hn::GetLane(most);
    }
    Vector sum = LoadFloats(totals);
    for (size_t j = 0; j < padded; j += 2 * kLanes) {
      const Vector even = Exp2(hn::Sub(LoadFloats(logits + j), base));
      const Vector odd = Exp2(hn::Sub(LoadFloats(logits + j + kLanes), base));
      store(even, odd, logits + j);
      sum = hn::Add(sum, hn::Add(even, odd));
    }
    StoreFloats(sum, totals);
  }

  /// The same for some rows that each see the whole page from `first`. Most pages raise none's highest logit, and then
  /// the rows' exponentials overlap.
  HWY_INLINE void WeighPage(size_t first_row, size_t rows, size_t first, size_t logit_stride, float* logits,
                            size_t state_stride, float* states) const {
    const Floats d;
    constexpr size_t kVectors = kPageEntries / kLanes;
    auto rises = hn::FirstN(d, has_rules_ ? hn::Lanes(d) : 0);
    for (size_t row = 0; row < rows; ++row) {
      Vector most = LoadFloats(logits + row * logit_stride);
#pragma GCC unroll 8
      for (size_t v = 1; v < kVectors; ++v) most = hn::Max(most, LoadFloats(logits + row * logit_stride + v * kLanes));
      const float highest = states[row * state_stride + value_channels_ + kWidestVector];
      rises = hn::Or(rises, hn::Gt(most, hn::Set(d, highest + kSlack)));
    }
    if (HWY_UNLIKELY(!hn::AllFalse(d, rises))) {
      for (size_t row = 0; row < rows; ++row, logits += logit_stride, states += state_stride)
        Weigh(first_row + row, first, kPageEntries, kPageEntries, logits, states, StorePlain());
      return;
    }
    for (float* totals = states + value_channels_; rows > 0; --rows, logits += logit_stride, totals += state_stride) {
      const Vector base = hn::Set(d, totals[kWidestVector]);
      Vector weights[kVectors];
#pragma GCC unroll 8
      for (size_t v = 0; v < kVectors; ++v) weights[v] = Exp2(hn::Sub(LoadFloats(logits + v * kLanes), base));
      Vector sum = LoadFloats(totals);
#pragma GCC unroll 4
      for (size_t v = 0; v < kVectors; v += 2) {
        StorePlain()(weights[v], weights[v + 1], logits + v * kLanes);
        sum = hn::Add(sum, hn::Add(weights[v], weights[v + 1]));
      }
      StoreFloats(sum, totals);
    }
  }

 private:
  /// Returns `visible`, or 0 if the row's window starts after them all.
  HWY_NOINLINE size_t ApplyRules(size_t row, size_t first, size_t visible, float* logits) const {
    const size_t hidden = SaturatingSub(job_.first_seen(row), first);
    if (hidden >= visible) return 0;
    const AttentionRules& rules = job_.rules;
    if (rules.soft_cap > 0) CapLogits(rules.soft_cap, visible, logits);
    if (rules.slopes != nullptr) {
      const float slope = rules.slopes[row % job_.group] * std::numbers::log2e_v<float>;
      const int32_t position = job_.position(row);
      for (size_t page = 0; page < visible; page += kPageEntries) {
        const EntryTag* tags = &job_.head.tag(first + page);
        for (size_t j = 0; j < std::min(kPageEntries, visible - page); ++j)
          logits[page + j] -= slope * static_cast<float>(std::abs(position - tags[j].position));
      }
    }
    std::fill_n(logits, hidden, kNoLogit);
    return visible;
  }

  const AttendJob& job_;
  size_t value_channels_;
  bool has_rules_;
};

}  // namespace kvsift::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
