# Builds an unmodified llama.cpp as kvsift needs it. Every build of kvsift then links to this folder.
cmake_minimum_required(VERSION 3.25)
include(version.cmake)
require_tested_llama(${LLAMA_SOURCE})
project(kvsift_llama C CXX)

set(LLAMA_CPUS native CACHE STRING "A pattern for the names of ggml's CPU variants to build, or native for this CPU's")
option(LLAMA_STOCK "Compile as upstream does, and add llama-server, for a baseline" OFF)

# Defaults, which -D overrides. Of the CPU variants that are built, ggml loads the best that the CPU can run.
set(CMAKE_BUILD_TYPE Release)
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)
foreach(option BUILD_SHARED_LIBS GGML_BACKEND_DL GGML_CPU_ALL_VARIANTS LLAMA_BUILD_COMMON LLAMA_BUILD_TOOLS)
  set(${option} ON CACHE BOOL "")
endforeach()
set(LLAMA_BUILD_SERVER ${LLAMA_STOCK} CACHE BOOL "")
# llama-server must download nothing. Video would start other programs.
foreach(option GGML_NATIVE GGML_CCACHE LLAMA_ALL_WARNINGS LLAMA_USE_PREBUILT_UI LLAMA_SUBPROCESS MTMD_VIDEO)
  set(${option} OFF CACHE BOOL "")
endforeach()
# BLAS would take large batches alone, and round them in its own way. ggml loads any backend that lies beside it.
set(GGML_BLAS OFF CACHE BOOL "" FORCE)
file(REMOVE ${PROJECT_BINARY_DIR}/bin/libggml-blas.so)
# On a Mac, ggml adds Metal and Accelerate by itself. Its libraries are installed as they are, so they look beside themselves.
if(APPLE)
  set(CMAKE_BUILD_RPATH @loader_path)
endif()
# ggml only ever adds to this list.
unset(GGML_AVAILABLE_BACKENDS CACHE)
add_subdirectory(${LLAMA_SOURCE} upstream EXCLUDE_FROM_ALL)

# Its copy of cpp-httplib must not meet a program's. Apple's linker sees to that unasked.
target_link_options(llama-common PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-Bsymbolic>)
# It too must run on the system's libstdc++.
target_sources(llama-common PRIVATE ../../src/base/old_runtime.cc)
if(TARGET ggml-cuda)
  file(GLOB nvml ${CMAKE_CURRENT_LIST_DIR}/../../build/nvml/targets/*/include)
  target_include_directories(ggml-cuda SYSTEM PRIVATE ${nvml})
endif()
if(NOT LLAMA_STOCK)
  include(compile_faster.cmake)
  if(LINUX)
    target_sources(llama-common PRIVATE own_localtime.cc)
  endif()
endif()
add_executable(test-llama-archs EXCLUDE_FROM_ALL ${LLAMA_SOURCE}/tests/test-llama-archs.cpp)
target_link_libraries(test-llama-archs PRIVATE llama-common)
target_compile_options(test-llama-archs PRIVATE -O1)
set_target_properties(test-llama-archs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# The tests read its chat templates.
file(CREATE_LINK ${LLAMA_SOURCE} ${PROJECT_BINARY_DIR}/source SYMBOLIC)
add_custom_target(libraries ALL)
add_dependencies(libraries llama llama-common mtmd)

set(backends)
if(GGML_BACKEND_DL)
  if(LLAMA_CPUS STREQUAL "native")
    include(native_cpu.cmake)
    find_native_cpu(LLAMA_CPUS)
  endif()
  file(CONFIGURE OUTPUT empty.c CONTENT "")
  foreach(backend IN LISTS GGML_AVAILABLE_BACKENDS)
    if(backend MATCHES "^ggml-cpu-" AND NOT backend MATCHES "^ggml-cpu-(${LLAMA_CPUS})")
      # ggml depends on every variant, so an unwanted one is built empty, and out of its sight.
      set_target_properties(${backend} PROPERTIES SOURCES ${PROJECT_BINARY_DIR}/empty.c LINK_LIBRARIES ""
                                                  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/unused)
      file(REMOVE ${PROJECT_BINARY_DIR}/bin/lib${backend}.so)
    else()
      list(APPEND backends $<TARGET_FILE:${backend}>)
    endif()
  endforeach()
endif()
file(GENERATE OUTPUT built.cmake CONTENT "
set(LLAMA_SOURCE [[${LLAMA_SOURCE}]])
set(LLAMA_LIBRARIES [[$<TARGET_SONAME_FILE:llama-common>;$<TARGET_SONAME_FILE:mtmd>;$<TARGET_SONAME_FILE:llama>;\
$<TARGET_SONAME_FILE:ggml>;$<TARGET_SONAME_FILE:ggml-base>]])
set(LLAMA_BACKENDS [[${backends}]])
")
