# Debian packages, made by `cpack`. dpkg-shlibdeps finds what is linked, and the lists below name
# what is opened at run time.
#
# Accepted warnings of lintian: the libraries and their development files have no packages or
# multiarch folders of their own, the MPI module has no version, and CPack's scripts call ldconfig.

set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_CONTACT "The Portfire authors <portfire@example.invalid>"
    CACHE STRING "The packages' maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "compiler and runtime for exported PyTorch programs")
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/debian/policy.cmake)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ
    GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# CPack would make this file, but with a warning about the MPI module, which has no version.
configure_file(cmake/debian/shlibs.in debian/shlibs @ONLY)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_LIST_DIR}/debian/triggers)
set(CPACK_DEBIAN_MAIN_PACKAGE_CONTROL_EXTRA ${CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA}
    ${PROJECT_BINARY_DIR}/debian/shlibs)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_COMPONENTS_ALL main)
set(CPACK_DEBIAN_MAIN_PACKAGE_NAME portfire)
set(CPACK_DEBIAN_MAIN_DESCRIPTION
    "Portfire compiles a program saved by torch.export into OpenCL or HIP kernels,
and runs it. It needs neither Python nor libtorch.

This package has the command, the libraries and their headers.")
# Not Depends: a machine with ROCm needs no OpenCL.
set(CPACK_DEBIAN_MAIN_PACKAGE_RECOMMENDS
    "ocl-icd-libopencl1 | libopencl1, pocl-opencl-icd | opencl-icd")
set(suggested
    "hip-runtime-amd | libamdhip64-5" clang-19 lld-19 rocm-device-libs # AMD GPUs
    libclblast1 # --matmul library
    libdeflate-dev libxxhash-dev) # the static libraries

# A package of its own, so that the main one does not depend on Open MPI.
if(TARGET portfire-mpi)
  list(APPEND CPACK_COMPONENTS_ALL mpi)
  list(APPEND suggested portfire-mpi)
  set(CPACK_DEBIAN_MPI_PACKAGE_NAME portfire-mpi)
  set(CPACK_DEBIAN_MPI_DESCRIPTION
      "This package has the module that runs a program across the ranks of an MPI job.")
  set(CPACK_DEBIAN_MPI_PACKAGE_DEPENDS "portfire (= ${PROJECT_VERSION}), openmpi-bin")
endif()
list(JOIN suggested ", " CPACK_DEBIAN_MAIN_PACKAGE_SUGGESTS)

include(CPack)
