cmake_minimum_required(VERSION 3.25)
if(SKBUILD)
  include(cmake/pip_toolchain.cmake)
endif()
project(kvsift VERSION 0.3.0 LANGUAGES CXX)

option(KVSIFT_BUILD_TESTS "Build the tests and the kernel benchmark" ${PROJECT_IS_TOP_LEVEL})
option(KVSIFT_BUILD_PYTHON "Build the Python package" OFF)
option(KVSIFT_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
option(KVSIFT_SANITIZE_THREADS "Build with the thread sanitizer" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
# In a unity build, GCC takes each coroutine that holds a lambda for one in a header.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
if(KVSIFT_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  # xxHash cannot force its inlining under -Og.
  add_compile_definitions(XXH_NO_INLINE_HINTS=1)
  add_link_options(-fsanitize=address,undefined)
elseif(KVSIFT_SANITIZE_THREADS)
  # The kernels share their data alike on every instruction set.
  add_compile_options(-fsanitize=thread)
  add_compile_definitions(XXH_NO_INLINE_HINTS=1 HWY_COMPILE_ONLY_STATIC)
  add_link_options(-fsanitize=thread)
endif()

include(cmake/llama/import.cmake)
set(CMAKE_INSTALL_RPATH ${KVSIFT_LLAMA}/bin)
find_package(hwy 1.2 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(CURL 7.87 REQUIRED)
find_package(Iconv REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(pugixml REQUIRED)
find_package(Threads REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)
find_path(ZIP_INCLUDE_DIR zip.h REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# In a unity build, a folder and those below it compile as one, which takes a quarter of the time.
function(unite_by_folder target root)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${root} OUTPUT_VARIABLE below)
    if(below MATCHES "^([a-z]+)/.*cc$")
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${CMAKE_MATCH_1})
    endif()
  endforeach()
endfunction()

# No time goes in these folders while a model runs, and they compile twice as fast untuned.
file(GLOB_RECURSE untuned CONFIGURE_DEPENDS src/api/*.cc src/chat/*.cc src/documents/*.cc src/eval/*.cc src/net/*.cc
     src/schema/*.cc src/service/*.cc src/skim/*.cc src/store/*.cc)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cc)
list(REMOVE_ITEM sources ${untuned})
add_library(kvsift_untuned OBJECT ${untuned})
target_compile_options(kvsift_untuned PRIVATE $<$<CONFIG:Release>:-O1>)
add_library(kvsift STATIC ${sources} $<TARGET_OBJECTS:kvsift_untuned>)
add_library(kvsift::kvsift ALIAS kvsift)
set(dependencies llama CURL::libcurl Eigen3::Eigen hwy::hwy Iconv::Iconv nlohmann_json::nlohmann_json OpenSSL::Crypto
                 pugixml::pugixml Threads::Threads ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY} ${ZIP_LIBRARY} ${CMAKE_DL_LIBS})

# The kernels hold arrays of vectors, which SVE and RVV cannot; those CPUs run NEON or the portable target.
# The other targets listed would compile to the same code as one that stays.
set(unused_targets HWY_ALL_SVE HWY_RVV HWY_NEON_BF16 HWY_SSSE3 HWY_AVX3_DL HWY_AVX3_ZEN4 HWY_AVX3_SPR HWY_AVX10_2)
list(JOIN unused_targets "|" unused_targets)
set(highway_definitions "HWY_DISABLED_TARGETS=(${unused_targets})")

foreach(target kvsift kvsift_untuned)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC include PRIVATE src)
  target_link_libraries(${target} PRIVATE ${dependencies})
  target_include_directories(${target} SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR}
                                                      ${XXHASH_INCLUDE_DIR} ${ZIP_INCLUDE_DIR})
  target_compile_definitions(${target} PRIVATE XXH_INLINE_ALL KVSIFT_VERSION="${PROJECT_VERSION}" ${highway_definitions})
  unite_by_folder(${target} ${PROJECT_SOURCE_DIR}/src)
endforeach()
# Highway includes each kernel file once per instruction set. Untuned, they would make the tests take an hour.
file(GLOB kernels CONFIGURE_DEPENDS src/kernels/*.cc)
set_source_files_properties(${kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS $<$<CONFIG:Debug>:-Og>)
if(KVSIFT_SANITIZE)
  # That one check would keep their vectors out of registers, and make the tests take three times as long.
  set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS
                              "-O2;-fno-sanitize-address-use-after-scope;-fno-sanitize-coverage=trace-pc")
endif()

add_subdirectory(apps)
include(cmake/install.cmake)
if(KVSIFT_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(KVSIFT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
