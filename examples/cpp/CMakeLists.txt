# Builds against an installed kvsift: cmake -S examples/cpp -B out -DCMAKE_PREFIX_PATH=PREFIX && cmake --build out
cmake_minimum_required(VERSION 3.25)
project(kvsift_examples LANGUAGES CXX)

find_package(kvsift 0.1 REQUIRED)
add_executable(ask ask.cc)
target_link_libraries(ask PRIVATE kvsift::kvsift)

add_executable(scorer scorer.cc)
target_link_libraries(scorer PRIVATE kvsift::kvsift)
