# Builds the kernels and their tests for 64-bit Arm, and runs them in QEMU as three CPUs.
cmake_minimum_required(VERSION 3.25)
project(kvsift_arm_tests C CXX)

set(CMAKE_CXX_STANDARD 20)
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)

file(GLOB kernels CONFIGURE_DEPENDS ${root}/src/kernels/*.cc ${root}/src/platform/linux/cpu_features.cc)
# Untuned, the tests' reference loops would take minutes in QEMU.
add_compile_options(-O2)
add_executable(kernel_tests ${kernels} ../kernels/kernels_test.cc ../kernels/quantized_attention_test.cc)
target_include_directories(kernel_tests PRIVATE ${root}/include ${root}/src ..)
target_include_directories(kernel_tests SYSTEM PRIVATE ${HIGHWAY}/include)
target_compile_definitions(kernel_tests PRIVATE HWY_COMPILE_ONLY_STATIC)
# Highway needs a newer runtime than the system's.
target_link_libraries(kernel_tests PRIVATE gmock_main ${HIGHWAY}/lib/libhwy.so ${HIGHWAY}/lib/libgcc_s.so.1
                                           ${HIGHWAY}/lib/libstdc++.so.6)

enable_testing()
function(run_as cpu target filter)
  add_test(NAME ${cpu} COMMAND qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu ${cpu} $<TARGET_FILE:kernel_tests>
                               --gtest_filter=${filter})
  set_property(TEST ${cpu} PROPERTY PASS_REGULAR_EXPRESSION "on ${target}\n.*PASSED")
  set_property(TEST ${cpu} PROPERTY FAIL_REGULAR_EXPRESSION FAILED)
endfunction()
run_as(cortex-a72 "NEON[A-Z_]*" *)
run_as(neoverse-n1 "NEON dot" *QuantizedAttention*)
run_as(max "NEON i8mm" *QuantizedAttention*)
