# Halves the time that llama.cpp takes to compile.

# No time goes in these while a model runs. mtmd only builds graphs, which ggml computes.
foreach(target llama-common cpp-httplib mtmd)
  target_compile_options(${target} PRIVATE -O1)
endforeach()

# Compiles as one file the target's sources that match `pattern`, so that each does not compile the same templates again.
function(unite target group pattern)
  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${folder} OUTPUT_VARIABLE name)
    if(name MATCHES "^(${pattern})\\.cpp$" AND NOT name IN_LIST ARGN)
      set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${group}
                                                                                  SKIP_UNITY_BUILD_INCLUSION OFF)
    endif()
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # United sources define the same macros anew.
  target_compile_options(${target} PRIVATE -w)
endfunction()

# Private names clash across these groups, and at another commit they might within them.
execute_process(COMMAND git rev-parse HEAD WORKING_DIRECTORY ${LLAMA_SOURCE} OUTPUT_VARIABLE commit ERROR_QUIET)
if(commit MATCHES "^${LLAMA_PIN}")
  unite(llama core "llama.*" llama-kv-cache-dsv4.cpp)
  unite(llama models "models/.*" models/glm5-next.cpp models/modern-bert.cpp)
  unite(llama-common chat "chat.*|parsers/.*|peg-parser" chat-tts-norm.cpp)
  unite(llama-common jinja "jinja/.*")
  unite(llama-common arguments "arg|download|hf-cache|preset")
  unite(llama-common others "common|console|debug|fi.*|imatrix.*|json-.*|log|ngram.*|reasoning.*|sampling|speculative|trie")
  unite(mtmd core "mtmd(-audio|-image|-model|-subcontext|-graph)?")
  unite(mtmd models "models/.*")
endif()
