#pragma once
#include "llama.h"
#include "runtime/graph_survey.h"
#include "runtime/thread_team.h"

namespace kvsift {

/// For a model with windows. llama.cpp tells neither which layers have one nor of what kind, so this reads their masks,
/// in passes that compute nothing else, and completes the survey's shapes. Returns false for a mask of an unknown kind.
bool ProbeMasks(llama_model& model, const ThreadTeam& team, GraphSurvey& survey);

}  // namespace kvsift
