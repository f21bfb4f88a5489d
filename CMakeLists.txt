cmake_minimum_required(VERSION 3.25)
project(kvsift VERSION 0.1.0 LANGUAGES CXX)

option(KVSIFT_BUILD_TESTS "Build the tests and the kernel benchmark" ${PROJECT_IS_TOP_LEVEL})
option(KVSIFT_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(KVSIFT_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(llama REQUIRED)
find_package(hwy 1.2 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(CURL 7.85 REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(pugixml REQUIRED)
find_package(Threads REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# In a unity build a folder's sources compile as one, which takes a third of the time.
function(unite_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cc)
add_library(kvsift STATIC ${sources})
add_library(kvsift::kvsift ALIAS kvsift)
target_compile_features(kvsift PUBLIC cxx_std_20)
target_include_directories(kvsift PUBLIC include PRIVATE src)
target_link_libraries(kvsift PRIVATE llama CURL::libcurl Eigen3::Eigen hwy::hwy nlohmann_json::nlohmann_json
                                     OpenSSL::Crypto pugixml::pugixml Threads::Threads)
target_include_directories(kvsift SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_compile_definitions(kvsift PRIVATE XXH_INLINE_ALL KVSIFT_VERSION="${PROJECT_VERSION}")
unite_by_folder(kvsift)
# Highway includes each kernel file once per instruction set. Untuned, they would make the tests take an hour.
file(GLOB kernels CONFIGURE_DEPENDS src/kernels/*.cc)
set_source_files_properties(${kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS $<$<CONFIG:Debug>:-Og>)
if(KVSIFT_SANITIZE)
  # That one check would keep their vectors out of registers, and make the tests take three times as long.
  set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize-address-use-after-scope")
endif()

# The kernels hold arrays of vectors, which SVE and RVV cannot; those CPUs run NEON or the portable target.
# The other targets listed would compile to the same code as one that stays.
set(unused_targets HWY_ALL_SVE HWY_RVV HWY_NEON_BF16 HWY_SSSE3 HWY_AVX3_DL HWY_AVX3_ZEN4 HWY_AVX3_SPR HWY_AVX10_2)
list(JOIN unused_targets "|" unused_targets)
set(highway_definitions "HWY_DISABLED_TARGETS=(${unused_targets})")
target_compile_definitions(kvsift PRIVATE ${highway_definitions})

add_subdirectory(apps)
if(KVSIFT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
