find_package(CLI11 2.5 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(kvsift_cli ${sources})
target_link_libraries(kvsift_cli PRIVATE kvsift::kvsift CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(kvsift_cli PROPERTIES OUTPUT_NAME kvsift RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
