# What `cmake --install` and `cpack` lay down. No file names the prefix, so the whole tree can be moved.

include(CMakePackageConfigHelpers)

install(TARGETS spinal spinal_static EXPORT spinal)
install(FILES include/spinal.h include/spinal.hpp TYPE INCLUDE)
install(PROGRAMS "${cargo_command}" TYPE BIN)
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/spinal")
install(DIRECTORY docs/ DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/spinal")
# The sources that users build against the install, and the pipelines that the manual names, at the same paths as in a
# checkout. The crate leaves out the optional ones.
set(shared_folder "${CMAKE_INSTALL_DATADIR}/spinal")
install(DIRECTORY examples-c ros2 ros2_control DESTINATION "${shared_folder}")
install(DIRECTORY examples-python DESTINATION "${shared_folder}" OPTIONAL PATTERN __pycache__ EXCLUDE)
foreach(pipeline deployments/unitree probe/plain quadruped tiny warp_robot)
    install(DIRECTORY tests/data/${pipeline}/ DESTINATION "${shared_folder}/tests/data/${pipeline}" OPTIONAL)
endforeach()
install(FILES tests/data/robot.yaml DESTINATION "${shared_folder}/tests/data" OPTIONAL)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/spinal")
install(EXPORT spinal NAMESPACE spinal:: FILE spinal-config.cmake DESTINATION "${package_folder}")
write_basic_package_version_file(spinal-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${PROJECT_BINARY_DIR}/spinal-config-version.cmake" DESTINATION "${package_folder}")

# `-lspinal` finds the shared library first, so the archive has a pkg-config name of its own.
file(RELATIVE_PATH pc_include "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(JOIN system_libraries " -l" pc_system_libraries)
function(install_pkg_config pc_name pc_libraries)
    configure_file(cmake/spinal.pc.in ${pc_name}.pc @ONLY)
    install(FILES "${PROJECT_BINARY_DIR}/${pc_name}.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endfunction()
install_pkg_config(spinal "-lspinal")
install_pkg_config(spinal-static "-l:libspinal.a -l${pc_system_libraries}")

if(PROJECT_IS_TOP_LEVEL)
    set(CPACK_GENERATOR TGZ)
    set(CPACK_PACKAGE_FILE_NAME "spinal-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
    set(CPACK_STRIP_FILES ON)
    include(CPack)
endif()
