#include "service/checkpoint.h"

#include <algorithm>
#include <utility>

namespace kvsift {

Checkpoint::Checkpoint(Scope scope, std::string text, const Sequence& sequence)
    : scope_(std::move(scope)),
      text_(std::move(text)),
      stats_(sequence.Stats()),
      has_logits_(!sequence.logits.empty()) {
  Index(sequence.plan->engine().vocabulary(), sequence.cache.tokens(), sequence.cache.images(), sequence.RewindLimit());
}

Checkpoint::Checkpoint(Scope scope, std::string text, const CacheFile& file, const Model& model)
    : scope_(std::move(scope)), text_(std::move(text)), stats_(file.info().stats), has_logits_(file.has_logits()) {
  const SavedText saved = file.Text(model);
  Index(model.engine().vocabulary(), saved.tokens, saved.images, file.rewind_limit());
}

void Checkpoint::Index(const Vocabulary& vocabulary, std::span<const Token> tokens, const ImageParts& images,
                       size_t rewind_limit) {
  text_.shrink_to_fit();
  if (stats_.exact && !scope_.is_by_tokens) exact_ids_.emplace(tokens.begin(), tokens.end());
  const Transcript rest = scope_.Spell(vocabulary, tokens.subspan(rewind_limit), images);
  const size_t size = rest.text().size();
  for (size_t count = text_.ends_with(rest.text()) ? 0 : rest.tokens(); count <= rest.tokens(); ++count)
    ends_.push_back(static_cast<uint32_t>(text_.size() - (size - rest.Offset(count))));
}

size_t Checkpoint::SharedBytes(const Transcript& prompt) const {
  const size_t bytes = std::ranges::mismatch(text_, prompt.text()).in1 - text_.begin();
  if (!exact_ids_) return bytes;
  return std::min(bytes, prompt.Offset(std::ranges::mismatch(*exact_ids_, prompt.ids()).in1 - exact_ids_->begin()));
}

Reach Checkpoint::ReachIn(const Transcript& wanted) const {
  for (auto end = std::ranges::upper_bound(ends_, SharedBytes(wanted)); end != ends_.begin();) {
    const size_t dropped = ends_.end() - end--;
    // Only the next pass could give the prediction that a whole prompt needs.
    const bool is_whole = *end == wanted.text().size();
    if (is_whole ? dropped > 0 || !has_logits_ : stats_.saw_question) continue;
    if (wanted.IsBoundary(*end)) return {wanted.TokensWithin(*end), tokens() - dropped};
  }
  return {};
}

bool Checkpoint::Precedes(const Checkpoint& later) const {
  return scope_.id == later.scope_.id && later.text_.starts_with(text_);
}

bool Checkpoint::Covers(const Checkpoint& earlier) const {
  if (!earlier.Precedes(*this) || ends_.front() > earlier.ends_.front()) return false;
  const bool is_same = text_.size() == earlier.text_.size();
  return !earlier.has_logits_ || (is_same && has_logits_) || ends_.front() < earlier.text_.size();
}

}  // namespace kvsift
