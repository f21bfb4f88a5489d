// Choosing a working set on the GPU, from a head that is staged there.
#pragma once
#include "cache/drafting/working_set.h"
#include "runtime/gpu/gpu_attention.h"
#include "runtime/gpu/gpu_rows.h"

namespace kvsift {

/// What all of a reader's heads choose by: a float for each row.
struct ChoiceTerms {
  ChoiceTerms(GpuGraph& graph, const Reader& reader, size_t rows);

  /// Added to the scores. They favour the protected entries, and rule out those that the reader did not have before.
  ggml_tensor* biases;
  /// A weight fades as it spreads. Added to its logarithm, these undo that, and then take it to a later row.
  ggml_tensor* unfaded;
  ggml_tensor* faded;
};

/// The tokens whose attention chooses, among a reader's own.
TokenRange VotersOf(const Reader& reader, size_t rows);

struct GpuChoice {
  const WorkingSet& working_set;
  TokenRange voters;  // Among the attention's tokens.
  const ChoiceTerms& terms;
  /// The rows that were chosen before, and their scores. Null if there are none.
  ggml_tensor* earlier_rows;
  ggml_tensor* earlier_scores;
  /// These get the chosen ones', and may be the same memory.
  ggml_tensor* rows;
  ggml_tensor* scores;
};

/// Copies the best rows of a staged head to the first columns of that head in `to`.
void ChooseOnGpu(GpuGraph& graph, GpuAttention& attention, const HeadsOnGpu& staged, const GpuChoice& choice,
                 const GpuRows& to);

}  // namespace kvsift
