# GCC cannot instrument for libFuzzer, and a second build with Clang would take as long as this one. So GCC's own
# coverage calls count in libFuzzer's table of extra counters.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX coverage.cc)
add_library(kvsift_fuzz_targets OBJECT EXCLUDE_FROM_ALL ${sources})
target_include_directories(kvsift_fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR}/src ..)
target_link_libraries(kvsift_fuzz_targets PUBLIC kvsift_server llama)
if(NOT KVSIFT_SANITIZE)
  return()  # The targets above are there for clang-tidy.
endif()

add_library(kvsift_coverage OBJECT coverage.cc)
target_compile_options(kvsift_coverage PRIVATE -O2 -fno-sanitize=all)
foreach(target kvsift kvsift_untuned kvsift_server)
  target_compile_options(${target} PRIVATE -fsanitize-coverage=trace-pc)
endforeach()
# libFuzzer has a function of that name, which only says that it is no longer supported.
target_link_options(kvsift INTERFACE LINKER:--wrap=__sanitizer_cov_trace_pc)
target_link_libraries(kvsift INTERFACE kvsift_coverage $<TARGET_OBJECTS:kvsift_coverage>)

file(GLOB runtime ${PROJECT_SOURCE_DIR}/build/lint/lib/clang/*/lib/linux/libclang_rt.fuzzer-${CMAKE_SYSTEM_PROCESSOR}.a)
add_executable(kvsift_fuzz)
target_link_libraries(kvsift_fuzz PRIVATE kvsift_fuzz_targets ${runtime})
