#include "cache/sparse/sparse_tile.h"

#include <array>
#include <cmath>
#include <limits>

namespace kvsift {
namespace {

constexpr size_t kGatheredPages = 64;

/// The same rows go on to entries that all lie before theirs.
AttendJob Earlier(const AttendJob& near, const PagedHead& entries) {
  AttendJob job = near;
  job.head = entries;
  job.own_head = &near.head;
  job.entry_begin = 0;
  job.entry_end = entries.size;
  job.rules.sees_ahead = job.resumes = true;
  return job;
}

size_t ChoiceFloats(size_t entries) { return RoundUp(entries / kPageEntries / sizeof(float) + 1, kWidestVector); }

size_t FloatsPerMean(const PagedHead& means) { return RoundUp(means.size, kPageEntries); }

}  // namespace

size_t SparseScratchFloats(const PagedHead& head, const PagedHead& means) {
  const PageLayout& layout = head.layout;
  return ChoiceFloats(head.size) + 2 * FloatsPerMean(means) + kMaxJobRows * StateStride(layout) +
         std::max({AttendScratchFloats(layout), AttendScratchFloats(means.layout),
                   MassScratchFloats(means.layout, means.size)});
}

void ChoosePages(const AttendJob& near, const PagedHead& means, float threshold, std::span<uint8_t> chosen,
                 float* scratch, float* states) {
  std::ranges::fill(chosen, 1);
  AttendJob job = Earlier(near, {means.layout, means.pages, std::min(means.size, chosen.size())});
  if (job.entry_end == 0) return;
  const std::span biases(scratch, job.entry_end);
  const std::span mass(scratch + FloatsPerMean(means), job.entry_end);
  float* own = scratch + 2 * FloatsPerMean(means);
  scratch = own + kMaxJobRows * StateStride(near.head.layout);
  std::ranges::fill(biases, std::log2(float{kPageEntries}));
  biases[0] = 0;
  job.rules.biases = biases.data();
  std::ranges::fill(mass, 0.0F);
  std::copy_n(states, job.rows() * StateStride(near.head.layout), own);
  AttendWithMass(job, nullptr, scratch, own, mass.data());
  const float least = threshold * static_cast<float>(job.rows());
  for (size_t page = 0; page < mass.size(); ++page) {
    chosen[page] = page == 0 || page + kNearPages >= chosen.size() || mass[page] >= least ? 1 : 0;
    if (chosen[page] != 0) biases[page] = -std::numeric_limits<float>::infinity();
  }
  Attend(job, scratch, states);
}

void AttendToChosen(const AttendJob& near, const PagedHead& entries, std::span<const uint8_t> chosen, float* scratch,
                    float* states) {
  std::array<std::byte*, kGatheredPages> pages{};
  PagedHead gathered{entries.layout, pages.data(), 0, entries.rope};
  for (size_t first = 0; first < entries.size; first += kPageEntries) {
    if (chosen[first / kPageEntries] != 0) {
      pages[gathered.size / kPageEntries] = entries.page(first);
      gathered.size += std::min(kPageEntries, entries.size - first);
    }
    if (gathered.size < kGatheredPages * kPageEntries && first + kPageEntries < entries.size) continue;
    if (gathered.size > 0) Attend(Earlier(near, gathered), scratch, states);
    gathered.size = 0;
  }
}

void AttendSparsely(AttendJob job, const PagedHead& means, float threshold, float* scratch, float* states) {
  const std::span chosen(reinterpret_cast<uint8_t*>(scratch), (job.first_visible - 1) / kPageEntries);
  scratch += ChoiceFloats(job.head.size);
  job.entry_begin = chosen.size() * kPageEntries;
  Attend(job, scratch, states);
  ChoosePages(job, means, threshold, chosen, scratch, states);
  AttendToChosen(job, {job.head.layout, job.head.pages, job.entry_begin, job.head.rope}, chosen, scratch, states);
}

}  // namespace kvsift
