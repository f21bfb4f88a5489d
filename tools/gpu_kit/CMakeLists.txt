# Builds ggml's CUDA backend alone, for the kit's program to load.
cmake_minimum_required(VERSION 3.18)
project(kvsift_cuda C CXX)

set(CMAKE_BUILD_TYPE Release)
# llama.cpp turns CUDA graphs on, where ggml alone would not.
foreach(option BUILD_SHARED_LIBS GGML_BACKEND_DL GGML_CUDA GGML_CUDA_GRAPHS)
  set(${option} ON CACHE BOOL "")
endforeach()
foreach(option GGML_CPU GGML_NATIVE GGML_CCACHE GGML_ALL_WARNINGS GGML_CUDA_NCCL)
  set(${option} OFF CACHE BOOL "")
endforeach()
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_subdirectory(ggml EXCLUDE_FROM_ALL)
# Some toolkits leave this header out.
target_include_directories(ggml-cuda SYSTEM PRIVATE nvml)

# Under the name that the program's own copy has, the backend shares that copy instead of loading this one.
get_target_property(version ggml-base VERSION)
set_target_properties(ggml-base PROPERTIES OUTPUT_NAME kvsift-ggml-base SOVERSION ${version})
