#pragma once
#include <string>

#include "methods/model_facts.h"
#include "runtime/graph_survey.h"

namespace kvsift {

/// What methods may know of the model at `path`. The file is read again only if one asks for more than its shape.
ModelFacts GatherFacts(const GraphSurvey& survey, const std::string& architecture, const std::string& path);

}  // namespace kvsift
