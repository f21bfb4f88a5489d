add_library(kvsift_simulated_gpu SHARED backend.cc cuda_rules.cc devices.cc memory.cc streams.cc)
target_include_directories(kvsift_simulated_gpu INTERFACE .)
target_link_libraries(kvsift_simulated_gpu PRIVATE llama)
add_dependencies(kvsift_tests kvsift_simulated_gpu)
