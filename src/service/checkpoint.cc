#include "service/checkpoint.h"

#include <algorithm>
#include <utility>

#include "base/digest.h"
#include "base/strings.h"

namespace kvsift {

Scope::Scope(const Plan& plan, const std::string& owner, std::string pinning)
    : pins(plan.method.scorer ? std::move(pinning) : "") {
  id = Sha256(Cat(CacheIdentity(plan), '\n', pins, '\n', owner)).substr(0, kIdLength);
}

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

void Checkpoint::Index(const Vocabulary& vocabulary, const std::vector<Token>& tokens, const ImageParts& images,
                       size_t rewind_limit) {
  if (!scope_.is_only_chats()) tokens_ = tokens;
  text_.shrink_to_fit();
  std::string_view left = text_;
  ends_ = {static_cast<uint32_t>(left.size())};
  for (size_t count = tokens.size(); count > rewind_limit; --count) {
    const std::string bytes = Transcript::BytesOf(vocabulary, tokens[count - 1], images);
    if (!left.ends_with(bytes)) break;
    left.remove_suffix(bytes.size());
    ends_.push_back(static_cast<uint32_t>(left.size()));
  }
  std::ranges::reverse(ends_);
}

size_t Checkpoint::SharedBytes(const ServedPrompt& prompt) const {
  if (!prompt.is_exact) return std::ranges::mismatch(text_, prompt.transcript.text()).in1 - text_.begin();
  return prompt.transcript.Offset(std::ranges::mismatch(tokens_, prompt.tokens).in1 - tokens_.begin());
}

Reach Checkpoint::ReachIn(const ServedPrompt& prompt) const {
  const Transcript& wanted = prompt.transcript;
  for (auto end = std::ranges::upper_bound(ends_, SharedBytes(prompt)); end != ends_.begin();) {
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
