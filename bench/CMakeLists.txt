find_package(benchmark REQUIRED)

add_executable(kvsift_kernel_bench attention_bench.cc)
target_include_directories(kvsift_kernel_bench PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(kvsift_kernel_bench PRIVATE kvsift llama hwy::hwy benchmark::benchmark)

add_executable(kvsift_method_bench method_bench.cc)
target_include_directories(kvsift_method_bench PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(kvsift_method_bench PRIVATE kvsift llama hwy::hwy)
target_compile_definitions(kvsift_kernel_bench PRIVATE ${highway_definitions})

add_executable(kvsift_exact_bench exact_bench.cc decoding_rows.cc)
target_include_directories(kvsift_exact_bench PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(kvsift_exact_bench PRIVATE kvsift llama hwy::hwy)

add_executable(kvsift_gpu_bench gpu_bench.cc)
target_include_directories(kvsift_gpu_bench PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(kvsift_gpu_bench PRIVATE kvsift kvsift_simulated_gpu llama hwy::hwy)
