# Under pip, the compiler, llama.cpp and the libraries come from where `make` takes them. A wheel runs on any CPU.
execute_process(COMMAND make --silent --no-print-directory toolchain PORTABLE=1
                WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} OUTPUT_VARIABLE toolchain COMMAND_ERROR_IS_FATAL ANY)
if(toolchain MATCHES "compiler=([^\n]+)")
  set(CMAKE_CXX_COMPILER ${CMAKE_MATCH_1} CACHE FILEPATH "")
endif()
if(toolchain MATCHES "prefixes=([^\n]+)")
  list(PREPEND CMAKE_PREFIX_PATH ${CMAKE_MATCH_1})
endif()
if(toolchain MATCHES "llama=([^\n]+)")
  set(KVSIFT_LLAMA ${CMAKE_MATCH_1} CACHE PATH "")
endif()
