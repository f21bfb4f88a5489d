find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

if(KVSIFT_SANITIZE_THREADS)
  # These run attention on threads of their own. The sanitizer cannot see the barriers of ggml's, which is built without it.
  file(GLOB sources CONFIGURE_DEPENDS cache/token_cache_test.cc cache/batch_test.cc exact/exact_pass_test.cc)
else()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  list(FILTER sources EXCLUDE REGEX "/tests/fuzz/")
  add_subdirectory(fuzz)
endif()

# The manual's example is compiled as it stands there.
set(manual ${PROJECT_SOURCE_DIR}/docs/extending.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${manual})
file(READ ${manual} page)
string(REGEX MATCH "```cpp\n([^`]*)```" example "${page}")
file(CONFIGURE OUTPUT manual_example.cc CONTENT "${CMAKE_MATCH_1}" @ONLY)

add_executable(kvsift_tests ${sources} ${CMAKE_CURRENT_BINARY_DIR}/manual_example.cc)
target_include_directories(kvsift_tests PRIVATE ${PROJECT_SOURCE_DIR}/src .)
target_link_libraries(kvsift_tests PRIVATE kvsift llama hwy::hwy GTest::gmock_main rapidcheck rapidcheck_gtest)
# The tests run in the project's root and name their files from there, so checkouts can share their compiled code.
file(RELATIVE_PATH templates ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/upstream/models/templates)
set(in_root WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
target_compile_definitions(kvsift_tests PRIVATE ${highway_definitions} KVSIFT_TEMPLATES="${templates}")
unite_by_folder(kvsift_tests)
# The tests' own code needs no tuning, and compiles faster without.
target_compile_options(kvsift_tests PRIVATE $<$<CONFIG:Release>:-O1>)

# tests/install builds them; this shows them to clang-tidy.
file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/cpp/*.cc)
add_library(kvsift_examples OBJECT EXCLUDE_FROM_ALL ${examples})
target_include_directories(kvsift_examples PRIVATE ${PROJECT_SOURCE_DIR}/include)
set_target_properties(kvsift_examples PROPERTIES UNITY_BUILD OFF)

if(KVSIFT_SANITIZE)
  # A process takes long to start, and a case of a property ten times as long to run.
  set(shards 7)
  foreach(shard RANGE 1 ${shards})
    math(EXPR index "${shard} - 1")
    add_test(NAME shard_${shard} COMMAND kvsift_tests --gtest_brief=1 --gtest_filter=-Gpu* ${in_root})
    set_property(TEST shard_${shard} PROPERTY ENVIRONMENT "RC_PARAMS=seed=1 max_success=5" GTEST_TOTAL_SHARDS=${shards}
                                                          GTEST_SHARD_INDEX=${index})
  endforeach()
elseif(KVSIFT_SANITIZE_THREADS)
  add_test(NAME attention COMMAND kvsift_tests --gtest_brief=1 ${in_root})
  set_property(TEST attention PROPERTY ENVIRONMENT "RC_PARAMS=seed=1 max_success=20")
else()
  include(GoogleTest)
  gtest_discover_tests(kvsift_tests DISCOVERY_MODE PRE_TEST TEST_FILTER -Gpu* ${in_root}
                       PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1" TIMEOUT 600)
  # One process, since Mesa compiles each shader slowly. ggml takes a software device only by number.
  # With the matrix cores that Mesa emulates, stock llama.cpp itself gives NaN.
  add_test(NAME Gpu COMMAND kvsift_tests --gtest_filter=Gpu* ${in_root})
  set_property(TEST Gpu PROPERTY ENVIRONMENT VK_DRIVER_FILES=${PROJECT_SOURCE_DIR}/build/services/share/vulkan/icd.d
                                             GGML_BACKEND_PATH=${PROJECT_SOURCE_DIR}/build/llama-vulkan/bin/libggml-vulkan.so
                                             GGML_VK_VISIBLE_DEVICES=0 GGML_VK_DISABLE_COOPMAT=1 GGML_VK_DISABLE_COOPMAT2=1)
  set_property(TEST Gpu PROPERTY COST 100)
endif()
