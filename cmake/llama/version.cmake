# The hook depends on how llama.cpp lays out its graphs, and `common` has no stable interface.
set(LLAMA_TESTED_FROM 1.0.0)
set(LLAMA_TESTED_BELOW 1.1.0)
file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/../../env/llama.txt LLAMA_PIN)

function(refuse_llama fault)
  message(FATAL_ERROR "${fault} kvsift needs the source of llama.cpp from ${LLAMA_TESTED_FROM} to below "
                      "${LLAMA_TESTED_BELOW}. Run `git checkout ${LLAMA_PIN}` in your checkout and name it with "
                      "`make LLAMA_SOURCE=FOLDER`, or run `make` alone, which fetches that commit.")
endfunction()

function(require_tested_llama source)
  if(NOT EXISTS ${source}/include/llama.h OR NOT EXISTS ${source}/CMakeLists.txt)
    refuse_llama("${source} is not a checkout of llama.cpp.")
  endif()
  file(STRINGS ${source}/CMakeLists.txt lines REGEX "^set\\(LLAMA_VERSION_(MAJOR|MINOR|PATCH) ")
  string(REGEX MATCHALL "[0-9]+" version "${lines}")
  list(JOIN version . version)
  if(NOT version)
    refuse_llama("The llama.cpp in ${source} is older than ${LLAMA_TESTED_FROM}.")
  elseif(version VERSION_LESS LLAMA_TESTED_FROM OR version VERSION_GREATER_EQUAL LLAMA_TESTED_BELOW)
    refuse_llama("The llama.cpp in ${source} is version ${version}.")
  endif()
endfunction()
