# Runs at installation, in place of bundle.cmake. A Mach-O file names the library of each symbol, and the installed
# ones look beside themselves already, so the copies need no change and keep their signatures.
cmake_policy(VERSION 3.25)

# The paths are relative to the installation's prefix.
function(bundle bundle licences)
  cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX OUTPUT_VARIABLE prefix)
  set(root $ENV{DESTDIR}${prefix})
  # Or an earlier installation's copies would be found.
  file(REMOVE_RECURSE ${root}/${bundle})
  file(MAKE_DIRECTORY ${root}/${bundle})
  list(TRANSFORM ARGN PREPEND ${root}/ OUTPUT_VARIABLE files)
  file(GET_RUNTIME_DEPENDENCIES MODULES ${files} ${BACKENDS} RESOLVED_DEPENDENCIES_VAR needed
       PRE_EXCLUDE_REGEXES "^/usr/lib/" "^/System/")
  set(paths)
  foreach(path IN LISTS needed BACKENDS)
    cmake_path(GET path FILENAME name)
    file(REAL_PATH ${path} path)
    file(COPY_FILE ${path} ${root}/${bundle}/${name})
    list(APPEND paths ${path})
    list(APPEND CMAKE_INSTALL_MANIFEST_FILES ${prefix}/${bundle}/${name})
  endforeach()
  install_licences_of_libraries(${prefix}/${licences} ${paths})
  return(PROPAGATE CMAKE_INSTALL_MANIFEST_FILES)
endfunction()
