#include "store/scope.h"

#include <random>

#include "base/digest.h"
#include "base/strings.h"
#include "store/cache_file.h"

namespace kvsift {

Scope::Scope(const Plan& plan, const std::string& owner, std::string pinning)
    : pins(plan.method.scorer ? std::move(pinning) : ""),
      is_by_tokens(plan.shape.has_full || !(pins.starts_with("chat") || pins.starts_with("text"))),
      is_approximate(plan.is_approximate) {
  const std::string all = Cat(CacheIdentity(plan), '\n', plan.engine().arithmetic(), '\n', pins, '\n', owner);
  id = (OwnerId(owner) + Sha256(all)).substr(0, kDigits);
}

std::string Scope::OwnerId(const std::string& owner) { return Sha256("kvsift\n" + owner).substr(0, kOwnerDigits); }

Transcript Scope::Spell(const Vocabulary& vocabulary, std::span<const Token> tokens, const ImageParts& images) const {
  return is_by_tokens ? Transcript(tokens, images) : Transcript(vocabulary, tokens, images);
}

std::string NewThread() {
  std::random_device random;
  return QuickDigest(Cat(random(), ' ', random()));
}

}  // namespace kvsift
