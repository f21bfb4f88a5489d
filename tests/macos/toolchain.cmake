# Compiles for Apple silicon on Linux, with Zig's Clang and its copy of the system's headers. Nothing is linked.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
cmake_path(SET build NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../../build)
set(CMAKE_CXX_COMPILER ${build}/zig/ziglang/zig c++ -target aarch64-macos.14.0)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
find_program(CMAKE_INSTALL_NAME_TOOL true)
set(CMAKE_RANLIB ${CMAKE_INSTALL_NAME_TOOL} CACHE FILEPATH "")
