find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

# The tests run in the project's root and name their files from there, so checkouts can share their compiled code.
file(RELATIVE_PATH templates ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/upstream/models/templates)
set(in_root WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_custom_target(kvsift_tests)

# Each folder has a program and a label of its own, so that a change is tested without compiling the others.
function(add_tests part)
  set(target kvsift_${part}_tests)
  add_executable(${target} ${ARGN})
  add_dependencies(kvsift_tests ${target})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src .)
  target_link_libraries(${target} PRIVATE kvsift llama hwy::hwy GTest::gmock_main rapidcheck rapidcheck_gtest)
  target_compile_definitions(${target} PRIVATE ${highway_definitions} KVSIFT_TEMPLATES="${templates}")
  unite_by_folder(${target} ${CMAKE_CURRENT_SOURCE_DIR})
  # The tests' own code needs no tuning, and compiles faster without.
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  if(KVSIFT_SANITIZE OR KVSIFT_SANITIZE_THREADS)
    # A process takes long to start, and a case of a property ten times as long to run.
    set(cases $<IF:$<BOOL:${KVSIFT_SANITIZE}>,5,20>)
    foreach(shard 0 1)
      add_test(NAME ${part}_${shard} COMMAND ${target} --gtest_brief=1 ${in_root})
      set_tests_properties(${part}_${shard} PROPERTIES LABELS ${part} ENVIRONMENT
                           "RC_PARAMS=seed=1 max_success=${cases};GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=${shard}")
    endforeach()
  else()
    # A suite whose name starts with Slow runs under `make test-all` alone.
    set(usual DISCOVERY_MODE PRE_TEST ${in_root} PROPERTIES TIMEOUT 600 ENVIRONMENT)
    # So do these, which run for every method. `make test` takes the first cases of the property.
    set(property */EveryMethod.IsSoundAndRepeatable*)
    set(slow Slow*:${property}:*/EveryMethod.QuantisedPages*)
    gtest_discover_tests(${target} TEST_FILTER -${slow} ${usual} RC_PARAMS=seed=1 LABELS ${part})
    gtest_discover_tests(${target} TEST_FILTER ${slow} ${usual} RC_PARAMS=seed=1 LABELS slow)
    if(part STREQUAL session)
      gtest_discover_tests(${target} TEST_FILTER ${property} TEST_PREFIX Briefly/ ${usual}
                           "RC_PARAMS=seed=1 max_success=10" LABELS ${part})
    endif()
  endif()
endfunction()

if(KVSIFT_SANITIZE_THREADS)
  # These run attention on threads of their own. The sanitizer cannot see the barriers of ggml's, which is built without it.
  file(GLOB sources cache/token_cache_test.cc cache/batch_test.cc exact/full_attention_test.cc)
  add_tests(attention ${sources})
  return()
endif()

add_subdirectory(simulated_gpu)
foreach(part base cache chat documents eval exact gpu kernels methods service session skim store)
  file(GLOB sources CONFIGURE_DEPENDS ${part}/*_test.cc)
  if(APPLE)
    list(FILTER sources EXCLUDE REGEX /linux_)
  endif()
  add_tests(${part} ${sources})
endforeach()
target_sources(kvsift_session_tests PRIVATE support/allocations.cc)
target_link_libraries(kvsift_gpu_tests PRIVATE kvsift_simulated_gpu)
add_subdirectory(fuzz)

# The manual's example is compiled as it stands there.
set(manual ${PROJECT_SOURCE_DIR}/docs/extending.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${manual})
file(READ ${manual} page)
string(REGEX MATCH "```cpp\n([^`]*)```" example "${page}")
file(CONFIGURE OUTPUT manual_example.cc CONTENT "${CMAKE_MATCH_1}" @ONLY)
target_sources(kvsift_methods_tests PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/manual_example.cc)

# tests/install builds them; this shows them to clang-tidy.
file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/cpp/*.cc)
add_library(kvsift_examples OBJECT EXCLUDE_FROM_ALL ${examples})
target_include_directories(kvsift_examples PRIVATE ${PROJECT_SOURCE_DIR}/include)
set_target_properties(kvsift_examples PROPERTIES UNITY_BUILD OFF)

if(NOT KVSIFT_SANITIZE)
  # One process, since Mesa compiles each shader slowly. ggml takes a software device only by number.
  # With the matrix cores that Mesa emulates, stock llama.cpp itself gives NaN.
  add_test(NAME Vulkan COMMAND kvsift_gpu_tests --gtest_filter=Gpu*:Each/Gpu* ${in_root})
  set_property(TEST Vulkan PROPERTY ENVIRONMENT VK_DRIVER_FILES=${PROJECT_SOURCE_DIR}/build/vulkan-driver/share/vulkan/icd.d
                                             GGML_BACKEND_PATH=${PROJECT_SOURCE_DIR}/build/llama-vulkan/bin/libggml-vulkan.so
                                             GGML_VK_VISIBLE_DEVICES=0 GGML_VK_DISABLE_COOPMAT=1 GGML_VK_DISABLE_COOPMAT2=1)
  set_tests_properties(Vulkan PROPERTIES COST 100 LABELS slow)
endif()
