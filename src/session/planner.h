// Makes plans. Everything throws InputError.
#pragma once
#include "session/plan.h"

namespace kvsift {

/// The method, as far as it shows without a model.
Method CheckedMethod(const Compression& compression);
/// `skim` has no plan of its own. If that is the method, this leaves the one that reads its windows and its excerpts.
std::optional<SkimRules> TakeSkimRules(Compression& compression);

/// `may_read_files` is false for an expression that comes from a server's client. `ledger` is a service's.
Plan MakePlan(const Model& model, const Compression& compression, bool may_read_files = true,
              const Ledger* ledger = nullptr);

/// The same plan, with the ring of queries and the protected tail sized to a question.
Plan PlanForQuestion(Plan plan, size_t tokens);

/// For a fork under a budget that holds `entries` per head, its question's too. Evicting what the fork shares would
/// free nothing, so all those are to be pinned, and a long answer keeps its newest tokens in the room above.
Plan PlanForAnswer(Plan plan, size_t entries);

/// Cuts nothing, and gathers what all of `plans` need. They share their model, cache types and conventions.
Plan SharedPlan(std::span<const Plan> plans);

}  // namespace kvsift
