# Sets `result` to a pattern for the one CPU variant that ggml would load on this machine, by running ggml's own scores.
# Unlike -march=native, the variant is the very code that a portable build runs here, and it declines a lesser CPU.
function(find_native_cpu result)
  set(pattern ".*")
  set(best 0)
  foreach(backend IN LISTS GGML_AVAILABLE_BACKENDS)
    if(CMAKE_CROSSCOMPILING OR NOT TARGET ${backend}-feats)
      continue()
    endif()
    get_target_property(source ${backend}-feats SOURCES)
    get_target_property(definitions ${backend}-feats COMPILE_DEFINITIONS)
    list(TRANSFORM definitions PREPEND -D)
    try_run(status compiled SOURCES ${LLAMA_SOURCE}/ggml/src/${source}
            SOURCE_FROM_CONTENT score.cc [[#include <cstdio>
                                           extern "C" int ggml_backend_score();
                                           int main() { std::printf("%d", ggml_backend_score()); }]]
            COMPILE_DEFINITIONS ${definitions} -I${LLAMA_SOURCE}/ggml/src -I${LLAMA_SOURCE}/ggml/include
            NO_CACHE COMPILE_OUTPUT_VARIABLE log RUN_OUTPUT_VARIABLE score)
    if(NOT compiled OR NOT status EQUAL 0)
      message(FATAL_ERROR "Cannot tell whether ${backend} suits this CPU. `make PORTABLE=1` builds every variant.\n${log}")
    elseif(score GREATER best)
      set(best ${score})
      string(REGEX REPLACE "^ggml-cpu-(.*)" "\\1$" pattern ${backend})
    endif()
  endforeach()
  message(STATUS "CPU variants to build: ${pattern}")
  set(${result} ${pattern} PARENT_SCOPE)
endfunction()
