# The target `llama`: all of llama.cpp that kvsift links to, from a folder that this one's project has built.
include(${CMAKE_CURRENT_LIST_DIR}/version.cmake)
set(KVSIFT_LLAMA ${PROJECT_SOURCE_DIR}/build/llama CACHE PATH "Where cmake/llama was built")
if(NOT EXISTS ${KVSIFT_LLAMA}/built.cmake)
  message(FATAL_ERROR "${KVSIFT_LLAMA} holds no build of llama.cpp. Run `make llama` first.")
endif()
include(${KVSIFT_LLAMA}/built.cmake)
require_tested_llama(${LLAMA_SOURCE})

# Through this link the headers have one relative path in every checkout, so ccache can share what includes them.
file(CREATE_LINK ${LLAMA_SOURCE} ${PROJECT_BINARY_DIR}/upstream SYMBOLIC)
set(llama_headers include ggml/include ggml/src common tools/mtmd)
list(TRANSFORM llama_headers PREPEND ${PROJECT_BINARY_DIR}/upstream/)
add_library(llama INTERFACE IMPORTED)
target_include_directories(llama INTERFACE ${llama_headers})
target_link_libraries(llama INTERFACE ${LLAMA_LIBRARIES})
